package bucketfs

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Status is what a mount tells the server, through a file.
type Status struct {
	// Unsent says that some file has changes which the bucket lacks.
	Unsent bool
	// Problem is empty unless an upload has failed, and has not succeeded since.
	Problem string
}

// volume is what the nodes of one mount share.
type volume struct {
	// source is where s3fs is mounted.
	source     string
	statusFile string
	mountedAt  time.Time
	gateway    *gateway
	room       *room

	// mu is taken after a node's.
	mu      sync.Mutex
	handles map[*node][]*handle
	// unsent holds the files that the bucket lacks, each with the cause if its upload has failed.
	unsent   map[*node]string
	reported Status
}

func (v *volume) addHandle(h *handle) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.handles[h.node] = append(v.handles[h.node], h)
}

// removeHandle closes the handle's descriptor.
func (v *volume) removeHandle(h *handle) {
	v.mu.Lock()
	v.handles[h.node] = slices.DeleteFunc(v.handles[h.node], func(other *handle) bool { return other == h })
	if len(v.handles[h.node]) == 0 {
		delete(v.handles, h.node)
	}
	v.mu.Unlock()
	_ = syscall.Close(h.fd) // A draft has a descriptor of its own.
}

func (v *volume) isOpen(n *node) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return len(v.handles[n]) > 0
}

// duplicateHandle returns a new descriptor of an open file, one that can write if there is any.
func (v *volume) duplicateHandle(n *node) (int, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	open := v.handles[n]
	if len(open) == 0 {
		return -1, syscall.ENOENT
	}
	return duplicate(open[max(0, slices.IndexFunc(open, func(h *handle) bool { return h.writes }))].fd)
}

func duplicate(fd int) (int, error) {
	return unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0) //nolint:gosec // It is not negative.
}

func (v *volume) unsentFiles() []*node {
	v.mu.Lock()
	defer v.mu.Unlock()
	return slices.Collect(maps.Keys(v.unsent))
}

// upload is how a file's upload stands. The zero value is one that has not been tried.
type upload struct {
	done    bool
	failure error
}

func (v *volume) noteUpload(n *node, state upload) {
	v.mu.Lock()
	defer v.mu.Unlock()
	switch {
	case state.done:
		delete(v.unsent, n)
	case state.failure != nil:
		_, cause := v.gateway.lastFailure()
		v.unsent[n] = fmt.Sprintf("%.200q has not reached the bucket: %s", "/"+n.name(), cmp.Or(cause, state.failure.Error()))
	default:
		v.unsent[n] = ""
	}
	status := Status{Unsent: len(v.unsent) > 0}
	for _, problem := range v.unsent {
		status.Problem = max(status.Problem, problem)
	}
	if status != v.reported && v.report(status) == nil {
		v.reported = status
	}
}

func (v *volume) report(status Status) error {
	text, err := json.Marshal(status)
	if err != nil {
		return err
	}
	if err := os.WriteFile(v.statusFile+".new", text, 0o600); err != nil {
		return err
	}
	return os.Rename(v.statusFile+".new", v.statusFile)
}
