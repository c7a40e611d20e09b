package agent

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"connectrpc.com/connect"
	"golang.org/x/sys/unix"

	"torpor/internal/guest/wire/agentpb"
	"torpor/internal/guest/wire/filesystempb"
)

const (
	maxEvents     = 16384
	eventsPerRead = 64 // a read must fit one message even if every entry has long paths and metadata

	watchMask = unix.IN_CREATE | unix.IN_MODIFY | unix.IN_ATTRIB | unix.IN_DELETE | unix.IN_MOVED_FROM | unix.IN_MOVED_TO |
		unix.IN_DELETE_SELF | unix.IN_MOVE_SELF | unix.IN_ONLYDIR | unix.IN_EXCL_UNLINK

	created = filesystempb.EventType_EVENT_TYPE_CREATE
	written = filesystempb.EventType_EVENT_TYPE_WRITE
	removed = filesystempb.EventType_EVENT_TYPE_REMOVE
	renamed = filesystempb.EventType_EVENT_TYPE_RENAME
	chmoded = filesystempb.EventType_EVENT_TYPE_CHMOD
)

// watcher logs the changes in one directory. It reads inotify itself, where a library would hide
// two things that it needs: the cookie that pairs the halves of a rename, and a way to be sure that
// every change so far has been seen.
type watcher struct {
	root                    string
	recursive, includeEntry bool
	inotify                 *os.File

	mu      sync.Mutex
	changed signaller
	// dirs holds the path of each watch, relative to root.
	dirs map[int]string
	// uploads holds, by cookie, the old names of uploads that are being renamed into place.
	uploads map[uint32]string
	// events begins at the offset start.
	events []*filesystempb.FilesystemEvent
	start  int64
	// polled is the offset that GetWatcherEvents has reached.
	polled  int64
	waiting int
	closed  bool
	buffer  [16 << 10]byte
}

func newWatcher(root string, request *filesystempb.CreateWatcherRequest) (*watcher, error) {
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("start inotify: %w", err)
	}
	w := &watcher{
		root: root, recursive: request.GetRecursive(), includeEntry: request.GetIncludeEntry(),
		inotify: os.NewFile(uintptr(fd), "inotify"), dirs: map[int]string{}, uploads: map[uint32]string{},
	}
	raw, err := w.inotify.SyscallConn()
	if err == nil {
		err = w.add(".", false)
	}
	if err != nil {
		return nil, errors.Join(err, w.inotify.Close())
	}
	go func() {
		// The function is called each time the file becomes readable, until it is closed.
		_ = raw.Read(func(uintptr) bool {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.collect()
			return false
		})
	}()
	return w, nil
}

// add watches a directory, and those beneath it if the watcher is recursive. A directory that has
// just been made may have been filled before the watch began, so its contents are announced.
func (w *watcher) add(dir string, announce bool) error {
	path := filepath.Join(w.root, dir)
	if err := withFD(w.inotify, func(fd int) error {
		watch, err := unix.InotifyAddWatch(fd, path, watchMask)
		if err == nil {
			w.dirs[watch] = dir
		}
		return err
	}); err != nil || !w.recursive {
		return err
	}
	children, _ := os.ReadDir(path) // it may be gone again
	for _, child := range children {
		name := filepath.Join(dir, child.Name())
		if announce && !strings.HasPrefix(child.Name(), partialPrefix) {
			w.emit(name, created)
			if child.Type().IsRegular() {
				w.emit(name, written)
			}
		}
		if child.IsDir() {
			if err := w.add(name, announce); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
	}
	return nil
}

// forget stops watching a directory that has moved away.
func (w *watcher) forget(dir string) {
	for watch, path := range w.dirs {
		if path == dir || strings.HasPrefix(path, dir+"/") {
			delete(w.dirs, watch)
			_ = withFD(w.inotify, func(fd int) error {
				_, err := unix.InotifyRmWatch(fd, uint32(watch))
				return err
			})
		}
	}
}

// collect logs all that inotify holds.
func (w *watcher) collect() {
	for {
		n := readNow(w.inotify, w.buffer[:])
		if n <= 0 {
			return
		}
		for rest := w.buffer[:n]; len(rest) >= unix.SizeofInotifyEvent; {
			word := func(i int) uint32 { return binary.NativeEndian.Uint32(rest[4*i:]) }
			end := unix.SizeofInotifyEvent + int(word(3))
			w.handle(int(word(0)), word(1), word(2), unix.ByteSliceToString(rest[unix.SizeofInotifyEvent:end]))
			rest = rest[end:]
		}
	}
}

func (w *watcher) handle(watch int, mask, cookie uint32, base string) {
	dir, known := w.dirs[watch]
	name, isSubdir := filepath.Join(dir, base), w.recursive && mask&unix.IN_ISDIR != 0
	switch {
	case mask&unix.IN_Q_OVERFLOW != 0:
		w.start, w.events = w.start+int64(len(w.events))+1, nil
		w.changed.notify()
	case mask&unix.IN_IGNORED != 0:
		delete(w.dirs, watch)
	case !known, base == "" && dir != ".": // a subdirectory's parent reports on it
	case strings.HasPrefix(base, partialPrefix):
		if mask&unix.IN_MOVED_FROM != 0 {
			w.uploads[cookie] = base
		}
	case mask&unix.IN_MOVED_TO != 0 && w.uploads[cookie] != "":
		// An upload looks like the plain write that the client asked for.
		if !strings.HasPrefix(w.uploads[cookie], replacingPrefix) {
			w.emit(name, created)
		}
		w.emit(name, written)
		delete(w.uploads, cookie)
	case mask&(unix.IN_CREATE|unix.IN_MOVED_TO) != 0:
		w.emit(name, created)
		if isSubdir {
			_ = w.add(name, mask&unix.IN_CREATE != 0) // it may be gone again
		}
	case mask&unix.IN_MODIFY != 0:
		w.emit(name, written)
	case mask&unix.IN_ATTRIB != 0:
		w.emit(name, chmoded)
	case mask&(unix.IN_DELETE|unix.IN_DELETE_SELF) != 0:
		w.emit(name, removed)
	case mask&(unix.IN_MOVED_FROM|unix.IN_MOVE_SELF) != 0:
		w.emit(name, renamed)
		if isSubdir && base != "" {
			w.forget(name)
		}
	}
}

func (w *watcher) emit(name string, kind filesystempb.EventType) {
	event := &filesystempb.FilesystemEvent{Name: validText(name), Type: kind}
	if w.includeEntry && kind != removed && kind != renamed {
		event.Entry, _ = describe(readAccounts(), filepath.Join(w.root, name)) // it may be gone again
	}
	w.events = append(w.events, event)
	w.dropBefore(w.end() - maxEvents)
	w.changed.notify()
}

func (w *watcher) end() int64 { return w.start + int64(len(w.events)) }

func (w *watcher) dropBefore(offset int64) {
	if count := min(offset, w.end()) - w.start; count > 0 {
		clear(w.events[:count])
		w.events, w.start = w.events[count:], w.start+count
	}
}

// read confirms the events before offset, and waits for those that follow.
func (w *watcher) read(ctx context.Context, offset int64) (*agentpb.ReadEventsResponse, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.dropBefore(offset)
	w.waiting++
	defer func() { w.waiting-- }()
	for offset >= w.end() {
		if w.closed {
			return nil, failf(connect.CodeNotFound, "the watcher was removed")
		}
		if err := await(ctx, &w.mu, &w.changed); err != nil {
			return nil, err
		}
	}
	return &agentpb.ReadEventsResponse{Missed: w.start - offset, Events: slices.Clone(w.events[:min(len(w.events), eventsPerRead)])}, nil
}

// poll returns every change since the last poll. If events were lost it fails once, and then goes on.
func (w *watcher) poll() ([]*filesystempb.FilesystemEvent, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.collect()
	if missed := w.start - w.polled; missed > 0 {
		w.polled = w.start
		return nil, failf(connect.CodeResourceExhausted, "the watcher missed %d or more events because they were not fetched in time", missed)
	}
	events := w.events
	w.start, w.polled, w.events = w.end(), w.end(), nil
	return events, nil
}

func (w *watcher) awaited() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.waiting > 0
}

func (w *watcher) close() {
	_ = w.inotify.Close()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.closed = true
	w.changed.notify()
}
