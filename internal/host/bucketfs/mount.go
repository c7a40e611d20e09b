package bucketfs

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"torpor/internal/sandbox"
)

// Program is the file system's executable.
const Program = "s3fs"

const (
	startTimeout = 30 * time.Second
	pollInterval = 10 * time.Millisecond
)

// Mount is the server's hold on the process that calls Serve.
type Mount struct {
	Address string
	// Dir holds the mount points, and Cache the files that are open.
	Dir, Cache string
	SizeBytes  int64
	// Own says that the place is Torpor's alone. SizeBytes then limits all its objects, and otherwise those yet to be uploaded.
	Own bool
}

// Path is where the volume's files are.
func (m Mount) Path() string       { return filepath.Join(m.Dir, "bucket") }
func (m Mount) source() string     { return filepath.Join(m.Dir, "s3fs") }
func (m Mount) pidFile() string    { return filepath.Join(m.Dir, "pid") }
func (m Mount) logFile() string    { return filepath.Join(m.Cache, "log") }
func (m Mount) statusFile() string { return filepath.Join(m.Dir, "status") }

func isFUSE(point string) bool {
	var stat unix.Statfs_t
	return unix.Statfs(point, &stat) == nil && stat.Type == unix.FUSE_SUPER_MAGIC
}

// Mounted is false once the process has died. It does not wait for the bucket.
func (m Mount) Mounted() bool {
	var dir, point unix.Stat_t
	return unix.Stat(m.Dir, &dir) == nil && unix.Stat(m.Path(), &point) == nil && dir.Dev != point.Dev && m.running()
}

// Start starts the process, or starts it again if it has died.
func (m Mount) Start() error {
	if _, err := Version(); err != nil {
		return err
	}
	if err := errors.Join(m.Stop(), os.Mkdir(m.Path(), 0o700), os.Mkdir(m.source(), 0o700)); err != nil {
		return err
	}
	exited, err := m.launch()
	if err != nil {
		return err
	}
	for deadline := time.After(startTimeout); !m.Mounted(); {
		select {
		case <-time.After(pollInterval):
			continue
		case <-deadline:
		case <-exited:
		}
		log, _ := os.ReadFile(m.logFile())
		text := strings.Join(strings.Fields(string(log)), " ")
		text = strings.ToValidUTF8(text[max(0, len(text)-300):], "")
		return errors.Join(sandbox.Errorf(sandbox.Unavailable, "cannot mount the volume's bucket: %v", errors.New(text)), m.Stop())
	}
	return nil
}

func (m Mount) launch() (exited chan struct{}, err error) {
	argument, err := json.Marshal(m)
	if err != nil {
		return nil, err
	}
	log, err := os.Create(m.logFile())
	if err != nil {
		return nil, err
	}
	defer log.Close()
	command := exec.Command("/proc/self/exe", Command, string(argument)) //nolint:noctx // It outlives the server.
	command.Dir, command.Stderr, command.SysProcAttr = "/", log, &syscall.SysProcAttr{Setsid: true}
	if err := command.Start(); err != nil {
		return nil, fmt.Errorf("start the volume's mount: %w", err)
	}
	exited = make(chan struct{})
	go func() {
		_ = command.Wait() // The log says why it ended.
		close(exited)
	}()
	if err := os.WriteFile(m.pidFile(), []byte(strconv.Itoa(command.Process.Pid)), 0o600); err != nil {
		return nil, errors.Join(err, command.Process.Kill())
	}
	return exited, nil
}

// Stop ends the process, and so discards what it has not uploaded.
func (m Mount) Stop() error {
	for _, pid := range m.processes() {
		_ = syscall.Kill(-pid, syscall.SIGKILL) // The process leads a group, with s3fs in it.
	}
	// s3fs has files open in the cache until it has ended, which its mount then shows.
	for deadline := time.Now().Add(startTimeout); m.running() || isFUSE(m.source()); time.Sleep(pollInterval) {
		if time.Now().After(deadline) {
			return errors.New("the volume's mount does not end")
		}
	}
	for _, file := range []string{m.statusFile(), m.pidFile(), m.rclonePIDFile()} {
		if err := os.RemoveAll(file); err != nil {
			return err
		}
	}
	return errors.Join(Detach(m.Path()), Detach(m.source()))
}

// processes returns the mount's process if it runs, or the rclone that an earlier version started in its place.
func (m Mount) processes() (pids []int) {
	for _, file := range []string{m.pidFile(), m.rclonePIDFile()} {
		text, _ := os.ReadFile(file)
		if pid, err := strconv.Atoi(string(text)); err == nil {
			// Another process may have the id by now.
			if args, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)); bytes.Contains(args, []byte(filepath.Base(m.Dir))) {
				pids = append(pids, pid)
			}
		}
	}
	return pids
}

func (m Mount) running() bool { return len(m.processes()) > 0 }

// Status tells of the files that the bucket lacks.
func (m Mount) Status() (status Status) {
	if text, err := os.ReadFile(m.statusFile()); err == nil && json.Unmarshal(text, &status) == nil && status.Unsent && !m.running() {
		return Status{Problem: "its mount has died, and changes that had not reached the bucket are lost"}
	}
	status.Unsent = status.Unsent || len(m.rcloneFiles()) > 0
	return status
}

// Detach removes a mount point with all that is mounted at and beneath it. It may be called again.
func Detach(point string) error {
	err := unix.Unmount(point, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
	if err == nil || errors.Is(err, unix.EINVAL) {
		// This also detaches the copies that other mount namespaces have.
		err = os.Remove(point)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

var versionPattern = regexp.MustCompile(`V(\d+)\.(\d+)`)

// Version returns that of s3fs, or an error that names the cure if it is missing or too old.
func Version() (string, error) {
	printed, err := exec.Command(Program, "--version").Output() //nolint:noctx // It only prints.
	found := versionPattern.FindStringSubmatch(string(printed))
	if err != nil || found == nil {
		return "", sandbox.Errorf(sandbox.Unavailable, "volumes in S3 need s3fs on the server: install the package s3fs")
	}
	const oldestMinor = 90
	version := found[1] + "." + found[2]
	if minor, _ := strconv.Atoi(found[2]); found[1] == "1" && minor < oldestMinor {
		return "", sandbox.Errorf(sandbox.Unavailable, "volumes in S3 need s3fs 1.%d or later, and the server has %s: upgrade it", oldestMinor, version)
	}
	return version, nil
}
