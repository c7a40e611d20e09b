package agent

import (
	"cmp"
	"errors"
	"io"
	"math"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"connectrpc.com/connect"
	"golang.org/x/sys/unix"

	"torpor/internal/guest/wire/agentpb"
	"torpor/internal/guest/wire/processpb"
)

// maxPipeBytes is the most that a pipe can hold, and so the most that an exited process can have left in one.
const maxPipeBytes = 1 << 20

// command is a process that a client started, with all that descends from it.
type command struct {
	id, tag     string
	serial      uint64
	pid         int
	tree        tree
	log         *outputLog
	timeout     time.Duration
	unlisted    bool
	awaitOutput bool
	terminal    bool
	// config is dropped at the end, since a command line can be large.
	config atomic.Pointer[processpb.ProcessConfig]

	// childEnds are open only until the fork.
	childEnds []int
	outputs   []output
	// input is nil for a command without standard input. writing keeps each write in one piece.
	input   *os.File
	writing sync.Mutex

	// exited gets the status of the first process. cutOff is closed when the tree is killed.
	exited     chan syscall.WaitStatus
	cutOff     chan struct{}
	cutOffOnce sync.Once
	// over is set once the command has ended, though its last output may be yet to be logged.
	// ended is closed after that.
	over  atomic.Bool
	ended chan struct{}

	timedOut, killed, outOfMemory atomic.Bool
}

type output struct {
	file   *os.File
	stream agentpb.Stream
}

// supervise logs the command's output, and then its exit.
func (c *command) supervise() {
	var pumps sync.WaitGroup
	for _, out := range c.outputs {
		pumps.Go(func() { c.pump(out) })
	}
	drained := make(chan struct{})
	go func() {
		pumps.Wait()
		close(drained)
	}()
	stopTimer := func() bool { return true }
	if c.timeout > 0 {
		stopTimer = time.AfterFunc(c.timeout, func() { c.kill(&c.timedOut) }).Stop
	}

	status := <-c.exited
	if c.awaitOutput {
		select {
		case <-drained:
		case <-c.cutOff:
		}
	}
	stopTimer()
	c.over.Store(true)
	for _, out := range c.outputs {
		_ = out.file.SetReadDeadline(time.Now()) // This tells the stream's pump to finish, if it still runs.
	}
	<-drained
	_ = c.input.Close()

	exit := &agentpb.Exit{Code: int32(status.ExitStatus()), TimedOut: c.timedOut.Load(), Killed: c.killed.Load(), OutOfMemory: c.outOfMemory.Load()}
	if status.Signaled() {
		exit.Signal = int32(status.Signal())
	}
	if exit.GetTimedOut() || exit.GetKilled() {
		<-c.cutOff // A client that sees the exit may rely on the whole tree being gone.
	}
	c.log.finish(exit)
	c.config.Store(nil)
	close(c.ended)
}

var pumpBuffers = sync.Pool{New: func() any { return new([chunkBytes]byte) }}

// pump logs one stream until it is closed, or the command is over.
func (c *command) pump(out output) {
	buffer, _ := pumpBuffers.Get().(*[chunkBytes]byte)
	defer pumpBuffers.Put(buffer)
	for {
		n, err := out.file.Read(buffer[:])
		if n > 0 {
			c.log.write(out.stream, buffer[:n])
		}
		if errors.Is(err, os.ErrDeadlineExceeded) {
			break
		}
		if err != nil {
			if !c.terminal { // closing a terminal would hang up on a process that is merely slow to exit
				_ = out.file.Close()
			}
			return
		}
	}
	for total := 0; total < maxPipeBytes; {
		n := readNow(out.file, buffer[:])
		if n <= 0 {
			break
		}
		c.log.write(out.stream, buffer[:n])
		total += n
	}
	if c.terminal {
		return
	}
	// Children that live on must neither block nor die of SIGPIPE when they print.
	go func() {
		_ = out.file.SetReadDeadline(time.Time{})
		_, _ = io.Copy(io.Discard, struct{ io.Reader }{out.file})
		_ = out.file.Close()
	}()
}

// readNow reads what is there, and does not wait for more.
func readNow(file *os.File, buffer []byte) (n int) {
	_ = withFD(file, func(fd int) (err error) {
		for n, err = unix.Read(fd, buffer); errors.Is(err, unix.EINTR); {
			n, err = unix.Read(fd, buffer)
		}
		return err
	})
	return n
}

func withFD(file *os.File, use func(fd int) error) error {
	raw, err := file.SyscallConn()
	if err != nil {
		return err
	}
	var useErr error
	err = raw.Control(func(fd uintptr) { useErr = use(int(fd)) })
	return cmp.Or(err, useErr)
}

// kill ends the whole tree, and records why.
func (c *command) kill(reason *atomic.Bool) {
	reason.Store(true)
	c.tree.kill()
	c.over.Store(true)
	c.cutOffOnce.Do(func() { close(c.cutOff) })
}

// tell adds a line of the agent's own to the command's output.
func (c *command) tell(text string) {
	if c.terminal {
		c.log.note(agentpb.Stream_STREAM_TERMINAL, []byte("\r\ntorpor: "+text+"\r\n"))
	} else {
		c.log.note(agentpb.Stream_STREAM_STDERR, []byte("torpor: "+text+"\n"))
	}
}

func (c *command) write(data []byte) error {
	if c.input == nil {
		return failf(connect.CodeFailedPrecondition, "stdin is not enabled for process %d: start the command with stdin on", c.pid)
	}
	c.writing.Lock()
	defer c.writing.Unlock()
	if _, err := c.input.Write(data); err != nil {
		return failf(connect.CodeFailedPrecondition, "stdin of process %d is closed", c.pid)
	}
	return nil
}

func (c *command) closeInput() error {
	if c.terminal {
		return failf(connect.CodeFailedPrecondition, "the input of a terminal cannot be closed: send Ctrl-D (0x04) instead")
	}
	c.writing.Lock()
	defer c.writing.Unlock()
	_ = c.input.Close() // closing twice, or what was never open, is fine
	return nil
}

func (c *command) resize(size *processpb.PTY_Size) error {
	if !c.terminal {
		return failf(connect.CodeFailedPrecondition, "process %d has no terminal", c.pid)
	}
	window := &unix.Winsize{Col: uint16(min(size.GetCols(), math.MaxUint16)), Row: uint16(min(size.GetRows(), math.MaxUint16))}
	return withFD(c.input, func(fd int) error { return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, window) })
}
