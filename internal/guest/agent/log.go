package agent

import (
	"context"
	"maps"
	"slices"
	"sort"
	"sync"
	"time"

	"connectrpc.com/connect"

	"torpor/internal/guest/wire/agentpb"
)

const (
	logBytes = 1 << 20
	// logChunks bounds a log whose command switches streams at every byte.
	logChunks  = 8192
	chunkBytes = 32 << 10
	readBytes  = 128 << 10

	// The wait for a reader is counted in ticks, not read from a clock. A clock runs on while the sandbox
	// is paused, and would make every reader look stalled after the thaw.
	stallTick = 100 * time.Millisecond
	// loneStallTicks is how many ticks a full log waits for a reader that confirms nothing.
	loneStallTicks = 100
	// sharedStallTicks is the shorter wait that applies while another reader has read everything.
	sharedStallTicks = 5
)

// outputLog keeps the newest output of one command. A byte leaves it only when it is full and
// every reader has confirmed that byte, or stalled.
type outputLog struct {
	mu      sync.Mutex
	changed signaller
	chunks  []chunk
	// The log holds the bytes from start up to end. Each byte before the offset delivered has gone to some reader.
	start, end, delivered int64
	// readers holds the offset that each reader has confirmed.
	readers map[string]int64
	// owner, if set, is a reader that never counts as stalled.
	owner string
	exit  *agentpb.Exit
}

type chunk struct {
	stream agentpb.Stream
	offset int64
	data   []byte
}

func (c chunk) end() int64 { return c.offset + int64(len(c.data)) }

// signaller wakes all who wait for a change. The lock of the struct that contains it guards it.
type signaller struct{ next chan struct{} }

func (s *signaller) wait() <-chan struct{} {
	if s.next == nil {
		s.next = make(chan struct{})
	}
	return s.next
}

func (s *signaller) notify() {
	if s.next != nil {
		close(s.next)
		s.next = nil
	}
}

func newOutputLog() *outputLog { return &outputLog{readers: map[string]int64{}} }

// write adds data, and then waits for slow readers until the log is within its bounds.
func (l *outputLog) write(stream agentpb.Stream, data []byte) {
	l.note(stream, data)
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.end-l.start > logBytes || len(l.chunks) > logChunks {
		if oldest := l.chunks[0].end(); l.anyReader(func(offset int64) bool { return offset < oldest }) {
			l.awaitReaders(oldest)
			continue
		}
		l.start = l.chunks[0].end()
		l.chunks[0] = chunk{}
		l.chunks = l.chunks[1:]
	}
}

// note adds data without waiting.
func (l *outputLog) note(stream agentpb.Stream, data []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.exit != nil || len(data) == 0 {
		return
	}
	if last := len(l.chunks) - 1; last >= 0 && l.chunks[last].stream == stream && len(l.chunks[last].data)+len(data) <= chunkBytes {
		l.chunks[last].data = append(l.chunks[last].data, data...)
	} else {
		l.chunks = append(l.chunks, chunk{stream: stream, offset: l.end, data: slices.Clone(data)})
	}
	l.end += int64(len(data))
	l.changed.notify()
}

func (l *outputLog) anyReader(at func(offset int64) bool) bool {
	for _, offset := range l.readers {
		if at(offset) {
			return true
		}
	}
	return false
}

// awaitReaders returns when no reader is behind the target, and drops those that take too long.
// It releases the lock while it waits.
func (l *outputLog) awaitReaders(target int64) {
	behind := func(offset int64) bool { return offset < target }
	ticker := time.NewTicker(stallTick)
	defer ticker.Stop()
	for ticks := 0; l.anyReader(behind); {
		othersWait := ticks >= sharedStallTicks && l.anyReader(func(offset int64) bool { return offset == l.end })
		if ticks >= loneStallTicks || othersWait {
			maps.DeleteFunc(l.readers, func(reader string, offset int64) bool { return behind(offset) && reader != l.owner })
			if !l.anyReader(behind) {
				return
			}
			ticks = loneStallTicks
			ticker.Stop() // Only the owner is left to wait for, which may take long enough for the sandbox to sleep.
		}
		changed := l.changed.wait()
		l.mu.Unlock()
		select {
		case <-changed:
		case <-ticker.C:
			ticks++
		}
		l.mu.Lock()
	}
}

func (l *outputLog) finish(exit *agentpb.Exit) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.exit = exit
	l.changed.notify()
}

func (l *outputLog) result() *agentpb.Exit {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.exit
}

// attach adds a reader and returns its offset. A negative offset means the first byte that no reader has had.
func (l *outputLog) attach(reader string, offset int64) (int64, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if offset < 0 {
		offset = l.delivered
	}
	if err := l.check(offset); err != nil {
		return 0, err
	}
	if reader != "" {
		l.readers[reader] = offset
	}
	return offset, nil
}

func (l *outputLog) check(offset int64) error {
	if offset < 0 || offset > l.end {
		return failf(connect.CodeInvalidArgument, "offset %d lies outside the command's %d bytes of output", offset, l.end)
	}
	return nil
}

func (l *outputLog) detach(reader string, offset int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.delivered = max(l.delivered, min(offset, l.end))
	delete(l.readers, reader)
	l.changed.notify()
}

func (l *outputLog) setOwner(reader string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.owner = reader
}

func (l *outputLog) dropOwner() {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.readers, l.owner)
	l.owner = ""
	l.changed.notify()
}

func (l *outputLog) dropReaders() {
	l.mu.Lock()
	defer l.mu.Unlock()
	clear(l.readers)
	l.changed.notify()
}

// read confirms all before offset, and waits for what follows it.
func (l *outputLog) read(ctx context.Context, reader string, offset int64) (*agentpb.ReadResponse, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.check(offset); err != nil {
		return nil, err
	}
	if reader != "" { // A reader without an id only peeks, so the log never waits for it.
		l.readers[reader], l.delivered = offset, max(l.delivered, offset)
		l.changed.notify()
	}
	for offset == l.end {
		if l.exit != nil {
			delete(l.readers, reader)
			return &agentpb.ReadResponse{Exit: l.exit}, nil
		}
		if err := await(ctx, &l.mu, &l.changed); err != nil {
			return nil, err
		}
	}
	response := &agentpb.ReadResponse{Missed: max(l.start-offset, 0)}
	first := sort.Search(len(l.chunks), func(i int) bool { return l.chunks[i].end() > offset })
	size := 0
	for _, c := range l.chunks[first:] {
		data := c.data[max(offset-c.offset, 0):]
		response.Chunks = append(response.Chunks, &agentpb.Chunk{Stream: c.stream, Data: data})
		size += len(data)
		if size >= readBytes {
			break
		}
	}
	return response, nil
}

// await releases mu until the next change, or the end of ctx.
func await(ctx context.Context, mu *sync.Mutex, changes *signaller) error {
	changed := changes.wait()
	mu.Unlock()
	defer mu.Lock()
	select {
	case <-changed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// logUse says how much a log holds, and how much that is still wanted.
type logUse struct {
	bytes  int64
	wanted int
}

const (
	wantedByNobody = iota
	wantedOnReconnect
	wantedByReader
)

func (l *outputLog) use() logUse {
	l.mu.Lock()
	defer l.mu.Unlock()
	use := logUse{bytes: l.end - l.start, wanted: wantedByNobody}
	switch {
	case len(l.readers) > 0:
		use.wanted = wantedByReader
	case l.delivered < l.end:
		use.wanted = wantedOnReconnect
	}
	return use
}

// discard frees the output of a command that has ended. Readers are told what they missed.
func (l *outputLog) discard() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.chunks, l.start = nil, l.end
}
