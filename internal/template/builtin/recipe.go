// Package builtin makes the layers of the templates that come with Torpor.
//
// A recipe is part of the program, so it runs on the host's kernel, in a chroot, with the host's
// resolver, proxies and certificate authorities. None of those stay in the layer.
package builtin

import (
	"crypto/sha256"
	"embed"
	"fmt"
	"io/fs"
	"runtime"
	"slices"

	"torpor/internal/sandbox"
)

const (
	// Base is the name of the default template.
	Base = "base"

	slimName = "slim"
)

// Recipe says how a built-in template is made. Each adds one layer to its parent's.
type Recipe struct {
	Name string
	// Parent is another recipe's name. Only slim has none.
	Parent string
	// Packages come from Debian, without their recommendations.
	Packages []string
	// Files are shown to Script in the directory $FILES, with mode 0644.
	Files fs.FS
	// Script runs as root under `bash -euo pipefail`, after Packages are installed.
	// $HOME, /tmp, /run and /var/log are thrown away.
	Script string

	// The fields below do not shape the layer, so changing them rebuilds nothing.

	// Env is added to the parent's.
	Env       map[string]string
	Resources sandbox.Resources
	// Start, if set, runs as root in a sandbox, which is saved as the template once Ready succeeds.
	Start, Ready string
}

var (
	//go:embed scripts
	scripts embed.FS
	//go:embed slim
	slimFiles embed.FS
	//go:embed docker
	dockerFiles embed.FS
)

// All returns the recipes, parents first.
func All() []Recipe {
	return []Recipe{
		slim(),
		base(),
		{Name: "agent", Parent: Base},
		docker(),
		codeInterpreter(),
	}
}

// Find returns the recipe of that name.
func Find(name string) (Recipe, bool) {
	all := All()
	if i := slices.IndexFunc(all, func(r Recipe) bool { return r.Name == name }); i >= 0 {
		return all[i], true
	}
	return Recipe{}, false
}

func slim() Recipe {
	files, _ := fs.Sub(slimFiles, slimName) // fails only for a malformed name
	return Recipe{
		Name: slimName,
		Packages: []string{
			"ca-certificates", "curl", "git", "iproute2", "jq", "less", "nano", "ncurses-term", "netbase",
			"openssh-client", "procps", "python-is-python3", "python3", "python3-pip", "python3-venv",
			"ripgrep", "sudo", "tzdata-legacy", "unzip", "wget", "xz-utils",
		},
		Files:  files,
		Script: script("slim.sh"),
		Env:    map[string]string{"LANG": "C.UTF-8"},
	}
}

func base() Recipe {
	return Recipe{
		Name:     Base,
		Parent:   slimName,
		Packages: []string{"g++", "gcc", "libc6-dev", "make", "patch", "pkgconf", "python3-dev", "rsync"},
		Script:   script("base.sh"),
		Env: map[string]string{
			// conda-forge's OpenSSL has its own roots, so Node is told of the system's too.
			"NODE_EXTRA_CA_CERTS": "/etc/ssl/certs/ca-certificates.crt",
			"NODE_OPTIONS":        "--require=/usr/local/lib/torpor-random.cjs",
		},
	}
}

func docker() Recipe {
	files, _ := fs.Sub(dockerFiles, "docker") // fails only for a malformed name
	return Recipe{
		Name:     "docker",
		Parent:   Base,
		Packages: []string{"docker-buildx", "docker-cli", "docker-compose", "docker.io", "mount"},
		Files:    files,
		Script:   script("docker.sh"),
		Start:    "/etc/torpor/boot.d/50-docker",
		Ready:    "docker version",
	}
}

func script(name string) string {
	text, _ := scripts.ReadFile("scripts/" + name) // embedded, and every name is tested
	return string(text)
}

// Key changes with anything that shapes the layer, which includes the very layers beneath it.
func (r Recipe) Key(lower []string) (string, error) {
	sum := sha256.New()
	_, _ = fmt.Fprintf(sum, "%q %q %q %q\n", runtime.GOARCH, lower, r.Packages, r.Script)
	if r.Parent == "" {
		_, _ = fmt.Fprintf(sum, "%q %q\n", script("debian.sh"), GuestFiles())
	}
	if r.Files != nil {
		err := fs.WalkDir(r.Files, ".", func(path string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			data, err := fs.ReadFile(r.Files, path)
			_, _ = fmt.Fprintf(sum, "%q %q\n", path, data)
			return err
		})
		if err != nil {
			return "", fmt.Errorf("read recipe: %w", err)
		}
	}
	return fmt.Sprintf("%x", sum.Sum(nil)[:8]), nil
}

// GuestFiles returns, by path, the files that every template needs in order to work as a sandbox.
func GuestFiles() map[string]string {
	return map[string]string{
		"etc/hostname":    sandbox.GuestHostname + "\n",
		"etc/hosts":       "127.0.0.1\tlocalhost\n127.0.1.1\t" + sandbox.GuestHostname + "\n::1\tlocalhost ip6-localhost ip6-loopback\n",
		"etc/resolv.conf": "nameserver " + sandbox.GatewayAddress + "\n",
		"tmp/.keep":       "gVisor would put an empty /tmp in memory. This file keeps it on the disk.\n",
	}
}
