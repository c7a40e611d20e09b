// Package bucketfs shows a place in S3 as a file system. The file system is s3fs, which keeps each file,
// folder and link as one ordinary object, with its mode and owner as metadata. One process for each mounted
// volume adds what s3fs lacks, on either side of it:
//
//	guest -> node (size limit, repeated uploads) -> s3fs -> gateway (credentials, late changes) -> bucket
//
// The process outlives the server, as guests do.
package bucketfs

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// Command is the hidden command of this program that calls Serve.
const Command = "volume-mount"

const (
	// statLifetime is how long s3fs believes what the bucket said of a name.
	statLifetime = 3 * time.Second
	nameLifetime = time.Second
)

// Serve runs the mount that Mount.Start describes in its argument, until it is killed or s3fs ends.
func Serve(argument string) error {
	var m Mount
	if err := json.Unmarshal([]byte(argument), &m); err != nil {
		return err
	}
	bucket, err := Open(m.Address)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0") //nolint:noctx // It ends with the process.
	if err != nil {
		return err
	}
	g := &gateway{bucket: bucket, accessKey: rand.Text(), changes: &changes{bucket: bucket, writer: rand.Text(), all: map[*change]bool{}}}
	g.given.all = map[*node]attributes{}
	if m.Own {
		g.folderObject = folderObject
	}
	failed := make(chan error, 2)
	go func() { failed <- (&http.Server{Handler: g, ReadHeaderTimeout: time.Minute}).Serve(listener) }()

	syscall.Umask(0) // The guest has applied its own.
	go func() {
		failed <- errors.Join(errors.New("s3fs has ended"), runBound(m.s3fsCommand(g, listener.Addr().String())))
	}()
	for !isFUSE(m.source()) {
		select {
		case err := <-failed:
			return err
		case <-time.After(pollInterval):
		}
	}
	if err := m.serveNodes(g); err != nil {
		return err
	}
	return <-failed
}

// runBound runs s3fs, and has the kernel kill it when the calling thread ends. That thread gets descriptors of its
// own. Otherwise, as this process died, it could be the one to close s3fs's files, and wait for an upload through
// the dead gateway.
func runBound(s3fs *exec.Cmd) error {
	runtime.LockOSThread()
	if err := unix.Unshare(unix.CLONE_FILES); err != nil {
		return err
	}
	s3fs.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return s3fs.Run()
}

func (m Mount) s3fsCommand(g *gateway, address string) *exec.Cmd {
	options := []string{
		"url=http://" + address, "use_path_request_style", "sigv4", "listobjectsv2", "retries=2", "enable_content_md5",
		// The gateway finds the folders that have no object.
		"notsup_compat_dir",
		fmt.Sprint("stat_cache_expire=", statLifetime.Seconds()), "enable_noobj_cache", "attr_timeout=0",
		"tmpdir=" + strings.NewReplacer(`\`, `\\`, ",", `\,`).Replace(m.Cache),
	}
	command := exec.Command(Program, "volume", m.source(), "-f", "-o", strings.Join(options, ",")) //nolint:noctx // It ends with this process.
	command.Env = []string{"PATH=" + os.Getenv("PATH"), "AWSACCESSKEYID=" + g.accessKey, "AWSSECRETACCESSKEY=unused"}
	command.Stdout, command.Stderr = os.Stderr, os.Stderr
	return command
}

func (m Mount) serveNodes(g *gateway) error {
	const confined = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOATIME
	if err := unix.Mount("", m.source(), "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_NOSYMFOLLOW|confined, ""); err != nil {
		return fmt.Errorf("confine s3fs: %w", err)
	}
	v := &volume{
		source: m.source(), statusFile: m.statusFile(), mountedAt: time.Now(), gateway: g, room: &room{limit: m.SizeBytes},
		handles: map[*node][]*handle{}, unsent: map[*node]string{},
	}
	if m.Own {
		v.room.bucket = g.bucket
	}
	flags := uintptr(confined)
	if g.bucket.readOnly {
		flags |= unix.MS_RDONLY
	}
	options := &fs.Options{
		EntryTimeout: new(nameLifetime), NullPermissions: true,
		MountOptions: fuse.MountOptions{
			Name: "torpor", FsName: "volume", AllowOther: true, DirectMountStrict: true, DirectMountFlags: flags,
			DisableXAttrs: true, DisableReadDirPlus: true, MaxWrite: 1 << 20,
		},
	}
	// fs.Mount would also open a file of the new mount. Killed just then, this process would wait for its own answer for ever.
	server, err := fuse.NewServer(fs.NewNodeFS(&node{volume: v}, options), m.Path(), &options.MountOptions)
	if err == nil {
		go server.Serve()
	}
	return err
}
