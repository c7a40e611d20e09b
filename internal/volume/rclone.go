package volume

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"torpor/internal/sandbox"
)

const (
	rcloneTimeout = 30 * time.Second
	// listingLifetime is how long a change that others make in the bucket may go unseen.
	listingLifetime = "10s"
	// writeBackDelay is how long after its last close a file's upload starts.
	writeBackDelay = "1s"
)

// rclone is the process that shows one bucket as a file system. It outlives the server, as guests do.
type rclone struct {
	address    string
	dir        string
	cache      string
	cacheBytes int64
}

func (r rclone) mountPoint() string { return filepath.Join(r.dir, "bucket") }
func (r rclone) pidFile() string    { return filepath.Join(r.dir, "rclone.pid") }
func (r rclone) logFile() string    { return filepath.Join(r.cache, "rclone.log") }

func rcloneCommand(ctx context.Context, address, verb string, args ...string) (*exec.Cmd, error) {
	bucket, err := parseBucket(address)
	if err != nil {
		return nil, err
	}
	program, err := exec.LookPath("rclone")
	if err != nil {
		return nil, sandbox.Errorf(sandbox.Unavailable, "volumes in S3 need rclone and FUSE on the server: install the packages rclone and fuse3")
	}
	command := exec.CommandContext(ctx, program, append([]string{verb, bucket.remote(), "--contimeout=10s", "--log-level=ERROR"}, args...)...)
	command.Env, command.Dir = bucket.environment(), "/"
	return command, nil
}

func runRclone(ctx context.Context, address, verb string) error {
	command, err := rcloneCommand(ctx, address, verb)
	if err == nil {
		_, err = output(command)
	}
	return err
}

// output tries once, and gives rclone's own words as the error.
func output(command *exec.Cmd) ([]byte, error) {
	var complaint bytes.Buffer
	command.Args, command.Stderr = append(command.Args, "--retries=1", "--low-level-retries=1"), &complaint
	printed, err := command.Output()
	if err != nil {
		return nil, errors.New(lastWords(complaint.Bytes(), err))
	}
	return printed, nil
}

func probeBucket(ctx context.Context, address string) error {
	ctx, cancel := context.WithTimeout(ctx, rcloneTimeout)
	defer cancel()
	err := runRclone(ctx, address, "lsf")
	if err != nil && sandbox.KindOf(err) == sandbox.Internal {
		return sandbox.Errorf(sandbox.Invalid, "cannot list %s: %v; check the address, and the AWS_ variables of the server", address, err)
	}
	return err
}

func lastWords(log []byte, fallback error) string {
	text := strings.Join(strings.Fields(string(log)), " ")
	if text == "" {
		return fallback.Error()
	}
	return strings.ToValidUTF8(text[max(0, len(text)-300):], "")
}

func (r rclone) mounted() bool {
	var stat unix.Statfs_t
	return unix.Statfs(r.mountPoint(), &stat) == nil && stat.Type == unix.FUSE_SUPER_MAGIC
}

// mount starts rclone, or starts it again if it has died.
func (r rclone) mount(ctx context.Context) error {
	if err := errors.Join(r.unmount(), os.Mkdir(r.mountPoint(), 0o700)); err != nil {
		return err
	}
	exited, err := r.start(context.WithoutCancel(ctx))
	if err != nil {
		return err
	}
	for deadline := time.After(rcloneTimeout); !r.mounted(); {
		select {
		case <-time.After(pollInterval / 5):
			continue
		case <-deadline:
		case <-exited:
		}
		log, _ := os.ReadFile(r.logFile())
		detail := fmt.Errorf("%s: %s", r.address, lastWords(log, os.ErrDeadlineExceeded))
		return errors.Join(sandbox.Errorf(sandbox.Unavailable, "cannot mount the volume's bucket: %v", detail), r.unmount())
	}
	return nil
}

func (r rclone) start(ctx context.Context) (exited chan struct{}, err error) {
	owner := strconv.Itoa(defaultOwner)
	command, err := rcloneCommand(ctx, r.address, "mount", r.mountPoint(),
		"--cache-dir", r.cache, "--vfs-cache-mode=writes", "--vfs-write-back", writeBackDelay, "--dir-cache-time", listingLifetime,
		// Half is left for the files that are being written.
		"--vfs-cache-max-size", fmt.Sprintf("%dB", r.cacheBytes/2), "--vfs-cache-poll-interval=5s",
		// Each open file would otherwise take 16 MiB of the host's memory, and each listed one a request.
		"--buffer-size=0", "--use-server-modtime",
		"--allow-other", "--uid", owner, "--gid", owner, "--umask=0", "--file-perms=0777", "--dir-perms=0777")
	if err != nil {
		return nil, err
	}
	log, err := os.Create(r.logFile())
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	command.Stderr, command.SysProcAttr = log, &syscall.SysProcAttr{Setsid: true}
	if err := command.Start(); err != nil {
		return nil, fmt.Errorf("start rclone: %w", err)
	}
	exited = make(chan struct{})
	go func() {
		_ = command.Wait() // rclone's log says why it ended.
		close(exited)
	}()
	if err := os.WriteFile(r.pidFile(), []byte(strconv.Itoa(command.Process.Pid)), 0o600); err != nil {
		return nil, errors.Join(err, command.Process.Kill())
	}
	return exited, nil
}

// unmount ends rclone. What it has not uploaded stays in the cache, and goes at the next mount.
func (r rclone) unmount() error {
	if err := detach(r.mountPoint()); err != nil {
		return err
	}
	process := r.process()
	if process == nil {
		return nil
	}
	defer func() { _ = process.Release() }()
	pid := process.Pid
	signal := unix.SIGTERM
	for deadline := time.Now().Add(time.Second); r.isRunningAs(pid); time.Sleep(pollInterval) {
		if time.Since(deadline) > rcloneTimeout {
			return fmt.Errorf("rclone (process %d) does not end", pid)
		} else if time.Now().After(deadline) {
			signal = unix.SIGKILL
		}
		_ = process.Signal(signal)
	}
	return os.Remove(r.pidFile())
}

// process is nil if rclone never started. The handle is to the process itself, so a signal cannot reach
// another that reuses its id.
func (r rclone) process() *os.Process {
	text, _ := os.ReadFile(r.pidFile())
	pid, err := strconv.Atoi(string(text))
	if err != nil {
		return nil
	}
	process, _ := os.FindProcess(pid) // It never fails on Linux.
	return process
}

// hangUp makes rclone forget its listings.
func (r rclone) hangUp() {
	if process := r.process(); process != nil {
		if r.isRunningAs(process.Pid) {
			_ = process.Signal(unix.SIGHUP)
		}
		_ = process.Release()
	}
}

func (r rclone) isRunningAs(pid int) bool {
	args, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	return bytes.Contains(args, []byte(r.mountPoint()))
}

// uploading reports whether the cache holds changes that the bucket lacks.
func (r rclone) uploading() bool {
	for range r.dirtyFiles() {
		return true
	}
	return false
}

// dirtyFiles yields the paths of those changes in the cache. rclone marks them in the records that it
// resumes uploads from.
func (r rclone) dirtyFiles() iter.Seq[string] {
	records := filepath.Join(r.cache, "vfsMeta")
	return func(yield func(string) bool) {
		_ = filepath.WalkDir(records, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || !entry.Type().IsRegular() {
				return nil // Records come and go during the walk.
			}
			text, err := os.ReadFile(path)
			var record struct{ Dirty bool }
			// A record that is being rewritten does not parse, and is in use.
			if err == nil && (json.Unmarshal(text, &record) != nil || record.Dirty) && !yield(strings.TrimPrefix(path, records+"/")) {
				return fs.SkipAll
			}
			return nil
		})
	}
}
