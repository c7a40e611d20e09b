// Package gvisor keeps builds of gVisor by digest, and drives each through its own runsc.
package gvisor

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"torpor/internal/base/durable"
	"torpor/internal/host/datadir"
	"torpor/internal/sandbox"
)

const digestLen = 16

var (
	engineFiles = []string{
		"runsc", "gvisor-bin/gvisor_sentry", "gvisor-bin/gvisor-sentry-prewarmer",
		"gvisor-bin/runsc-fd-parking", "gvisor-bin/gvisor-proc-umounter",
	}
	agentFiles = []string{filepath.Base(sandbox.AgentPath)}
)

// Libexec returns the directory that holds this build's engine and guest agent.
func Libexec() (string, error) {
	candidates := []string{os.Getenv("TORPOR_LIBEXEC")}
	if candidates[0] == "" {
		self, err := os.Executable()
		if err != nil {
			return "", err
		}
		candidates = []string{filepath.Join(self, "../libexec/torpor"), filepath.Join(self, "../../libexec/torpor")}
	}
	for _, dir := range candidates {
		if _, err := os.Stat(filepath.Join(dir, "engine", "runsc")); err == nil {
			return dir, nil
		}
	}
	return "", fmt.Errorf("no engine in %s: run `make build` or `make install`, or set TORPOR_LIBEXEC", candidates[len(candidates)-1])
}

// Install copies the engine and guest agent into the data directory, unless they are there. They
// stay after an upgrade, since a memory image restores only under the build that saved it.
func Install(data datadir.Dir, libexec string) (sandbox.Binaries, error) {
	engine, err := install(filepath.Join(libexec, "engine"), engineFiles, data.Engine)
	if err != nil {
		return sandbox.Binaries{}, fmt.Errorf("install engine: %w", err)
	}
	agent, err := install(libexec, agentFiles, data.Agent)
	if err != nil {
		return sandbox.Binaries{}, fmt.Errorf("install guest agent: %w", err)
	}
	return sandbox.Binaries{Engine: engine, Agent: agent, CPU: guestCPU()}, nil
}

func install(from string, names []string, place func(digest string) string) (string, error) {
	sum := sha256.New()
	for _, name := range names {
		_, _ = io.WriteString(sum, name+"\x00")
		if err := copyTo(sum, filepath.Join(from, name)); err != nil {
			return "", err
		}
	}
	digest := hex.EncodeToString(sum.Sum(nil))[:digestLen]
	if _, err := os.Stat(place(digest)); !errors.Is(err, fs.ErrNotExist) {
		return digest, err
	}
	partial := place(digest + ".partial")
	if err := os.RemoveAll(partial); err != nil {
		return "", err
	}
	for _, name := range names {
		if err := copyProgram(filepath.Join(partial, name), filepath.Join(from, name)); err != nil {
			return "", errors.Join(err, os.RemoveAll(partial))
		}
	}
	return digest, durable.Rename(partial, place(digest))
}

func copyProgram(to, from string) error {
	dir := filepath.Dir(to)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	file, err := os.Create(to)
	if err != nil {
		return err
	}
	return errors.Join(copyTo(file, from), file.Chmod(0o755), file.Sync(), file.Close(), os.Chmod(dir, 0o755), durable.Sync(dir))
}

func copyTo(w io.Writer, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	_, err = io.Copy(w, file)
	return errors.Join(err, file.Close())
}

// Collect removes the engines and agents that are neither current nor named.
func Collect(data datadir.Dir, current sandbox.Binaries, engines, agents map[string]bool) error {
	return errors.Join(collect(data.Engine(""), current.Engine, engines), collect(data.Agent(""), current.Agent, agents))
}

func collect(dir, current string, named map[string]bool) error {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if name := entry.Name(); name != current && !named[name] {
			// The directory is renamed first, so that a half-removed build is never taken for a whole one.
			doomed := filepath.Join(dir, sandbox.NewID("removed-"))
			err = errors.Join(err, os.Rename(filepath.Join(dir, name), doomed), os.RemoveAll(doomed))
		}
	}
	return err
}
