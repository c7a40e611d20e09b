package builtin

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"syscall"

	"torpor/internal/host/proxy"
	"torpor/internal/sandbox"
)

// make builds the recipe's layer as work/root. lowerDirs are the layers beneath it, lowest first.
func (r Recipe) make(ctx context.Context, work string, lowerDirs []string, outbound proxy.Outbound, output io.Writer) error {
	env := []string{"WORK=" + work}
	if outbound.Upstream != nil {
		// apt knows SOCKS only by the name under which the proxy looks up hosts.
		address := strings.Replace(outbound.Upstream.String(), "socks5://", "socks5h://", 1)
		env = append(env, "http_proxy="+address, "https_proxy="+address)
	}
	if err := r.stage(ctx, work, outbound.Authorities); err != nil {
		return fmt.Errorf("stage recipe: %w", err)
	}
	if r.Parent == "" {
		if err := r.installDebian(ctx, work, env, output); err != nil {
			return err
		}
	}
	// Short relative links keep the data directory's name, whatever is in it, out of mount options.
	lower := make([]string, len(lowerDirs))
	for i, dir := range lowerDirs {
		link := "lower" + strconv.Itoa(i)
		lower[len(lower)-1-i] = link
		if err := os.Symlink(dir, filepath.Join(work, link)); err != nil {
			return err
		}
	}
	return runIsolated(ctx, "enter.sh", nil, append(env, "LOWER="+strings.Join(lower, ":")), output)
}

func (r Recipe) installDebian(ctx context.Context, work string, env []string, output io.Writer) error {
	if _, err := exec.LookPath("mmdebstrap"); err != nil {
		return sandbox.Errorf(sandbox.Unavailable, "the built-in templates are built with mmdebstrap, which is not installed: "+
			"run `apt-get install mmdebstrap`, or fill a directory with `torpor template cache DIR` on a host that has it "+
			"and start with `--template-cache DIR`")
	}
	if err := os.WriteFile(filepath.Join(work, "debian.asc"), []byte(script("debian-13-keys.asc")), 0o644); err != nil {
		return err
	}
	if err := runIsolated(ctx, "debian.sh", r.Packages, env, output); err != nil {
		return err
	}
	for path, text := range GuestFiles() {
		path = filepath.Join(work, "root", path)
		// The host's resolv.conf may have been copied as a link.
		if err := errors.Join(os.RemoveAll(path), writeReadable(path, []byte(text))); err != nil {
			return err
		}
	}
	return nil
}

// stage lays out what the scripts read: the recipe, and the host's ways of reaching the network.
func (r Recipe) stage(ctx context.Context, work, authorities string) error {
	for _, name := range []string{"root", "host", "files"} {
		dir := filepath.Join(work, name)
		if err := errors.Join(os.Mkdir(dir, 0o700), os.Chmod(dir, 0o755)); err != nil {
			return err
		}
	}
	if r.Files != nil {
		if err := os.CopyFS(filepath.Join(work, "files"), r.Files); err != nil {
			return err
		}
	}
	recipe := "chmod -R u=rwX,go=rX \"$FILES\"\n"
	if r.Parent != "" && len(r.Packages) > 0 {
		recipe += "apt-get update\napt-get install --yes --no-install-recommends -o Dpkg::Use-Pty=0 " +
			"-o Dpkg::Options::=--force-unsafe-io " + strings.Join(r.Packages, " ") + "\n"
	}
	for name, data := range map[string][]byte{
		"recipe.sh":   []byte(recipe + r.Script),
		"apt.conf":    hostAptSettings(ctx),
		"resolv.conf": firstFile("/etc/resolv.conf"),
		"hosts":       firstFile("/etc/hosts"),
		"ca.crt": append([]byte(authorities), firstFile(os.Getenv("SSL_CERT_FILE"), "/etc/ssl/certs/ca-certificates.crt",
			"/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem")...),
	} {
		if err := writeReadable(filepath.Join(work, "host", name), data); err != nil {
			return err
		}
	}
	return nil
}

// writeReadable writes a file that every user in the chroot can read, whatever the umask.
func writeReadable(path string, data []byte) error {
	const mode fs.FileMode = 0o644
	return errors.Join(os.WriteFile(path, data, mode), os.Chmod(path, mode))
}

func firstFile(paths ...string) []byte {
	for _, path := range paths {
		if data, err := os.ReadFile(path); err == nil {
			return data
		}
	}
	return nil
}

var aptNetworkSetting = regexp.MustCompile(`(?im)^Acquire::(Check-Valid-Until|Check-Date|ForceIPv[46]|https?::Proxy(::\S+)?) ".+";$`)

// hostAptSettings returns how the host's apt, if it has one, reaches and trusts its mirror.
func hostAptSettings(ctx context.Context) []byte {
	dump, _ := exec.CommandContext(ctx, "apt-config", "dump").Output()
	settings := append(aptNetworkSetting.FindAll(dump, -1), []byte(`Acquire::Retries "3";`+"\n"))
	return bytes.Join(settings, []byte("\n"))
}

// inheritedEnv names all that a recipe sees of the server's environment.
var inheritedEnv = []string{
	"http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "PIP_INDEX_URL", "NPM_CONFIG_REGISTRY",
}

// runIsolated runs a script in mount and PID namespaces of its own, so that its mounts and
// processes end with it, and it with the server.
func runIsolated(ctx context.Context, name string, args, env []string, output io.Writer) error {
	cmd := exec.CommandContext(ctx, "/bin/sh", append([]string{"-euc", "umask 022\n" + script(name), name}, args...)...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH") + ":/usr/sbin:/sbin", "LC_ALL=C.UTF-8"}
	for _, variable := range inheritedEnv {
		if value, ok := os.LookupEnv(variable); ok {
			cmd.Env = append(cmd.Env, variable+"="+value)
		}
	}
	cmd.Env = append(cmd.Env, env...)
	cmd.Stdout, cmd.Stderr = output, output
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWPID, Unshareflags: syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL, Setsid: true,
	}
	// Pdeathsig fires when the thread that started the child ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := cmd.Run(); err != nil {
		return errors.Join(context.Cause(ctx), err)
	}
	return nil
}
