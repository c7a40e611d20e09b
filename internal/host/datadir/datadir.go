// Package datadir knows the layout of the data directory, and keeps a second server out of it.
package datadir

import "path/filepath"

// Default is used when neither --data nor TORPOR_DATA is given.
const Default = "/var/lib/torpor"

// Dir is the absolute path of a data directory.
type Dir string

// Join returns a path within the directory.
func (d Dir) Join(names ...string) string {
	return filepath.Join(append([]string{string(d)}, names...)...)
}

// Database is the SQLite file.
func (d Dir) Database() string { return d.Join("torpor.db") }

// Layer is one immutable overlay directory of a template.
func (d Dir) Layer(name string) string { return d.Join("layers", name) }

// Engine holds one build of gVisor.
func (d Dir) Engine(digest string) string { return d.Join("engines", digest) }

// Agent holds one build of the guest agent.
func (d Dir) Agent(digest string) string { return d.Join("agents", digest) }

// Memory holds one memory image: a flat directory of files that never change.
func (d Dir) Memory(name string) string { return d.Join("memory", name) }

// Base holds the packs of a live guest's last memory image.
func (d Dir) Base(instance string) string { return d.Join("bases", instance) }

// Run holds mounts, sockets and namespaces. Nothing in it outlives a reboot.
func (d Dir) Run(names ...string) string { return d.Join(append([]string{"run"}, names...)...) }
