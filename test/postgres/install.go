package postgres

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
)

const nobody = 65534

// installation is where `make test-deps` put the programs, and who runs the server.
type installation struct {
	bin      string
	uid, gid int
}

func findInstallation() (installation, error) {
	checkout, err := findCheckout()
	if err != nil {
		return installation{}, err
	}
	cache := cmp.Or(os.Getenv("TORPOR_CACHE"), filepath.Join(checkout, ".cache"))
	found := installation{uid: os.Geteuid(), gid: os.Getegid()}
	if found.bin, err = filepath.EvalSymlinks(filepath.Join(cache, "tools", "postgres")); err != nil {
		return found, fmt.Errorf("%w: run `make test-deps` first", err)
	}
	// The cache may lie in a home directory that only the checkout's owner can enter.
	var owner syscall.Stat_t
	if found.uid == 0 && syscall.Stat(checkout, &owner) == nil {
		found.uid, found.gid = int(owner.Uid), int(owner.Gid)
	}
	return found, nil
}

func findCheckout() (string, error) {
	dir, err := os.Getwd()
	for ; err == nil && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "engine", "go.mod")); err == nil {
			return dir, nil
		}
	}
	return "", cmp.Or(err, errors.New("the working directory is not in a checkout"))
}

func (i installation) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(i.bin, program), args...)
	cmd.Dir, cmd.Env = "/", []string{"PATH=" + os.Getenv("PATH"), "LC_ALL=C", "TZ=UTC"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGQUIT}
	return cmd
}

// unprivileged is command for the programs that refuse to run as root. In a user namespace they
// have no capabilities, and the owner's files under another name.
func (i installation) unprivileged(program string, args ...string) *exec.Cmd {
	cmd := i.command(program, args...)
	if os.Geteuid() == 0 {
		cmd.SysProcAttr.Cloneflags = syscall.CLONE_NEWUSER | syscall.CLONE_NEWIPC
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{ContainerID: nobody, HostID: i.uid, Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{ContainerID: nobody, HostID: i.gid, Size: 1}}
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody, NoSetGroups: true}
	}
	return cmd
}
