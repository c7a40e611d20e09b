package agentclient

import (
	"context"
	"errors"
	"fmt"
	"syscall"

	"torpor/internal/guest/wire"
	"torpor/internal/guest/wire/agentpb"
)

// Cursor is one reader's place in a command's output. It belongs to no Client, so that it can be
// carried to the guest that a hibernated sandbox wakes as. It is not safe for concurrent use.
type Cursor struct {
	CommandID string
	PID       uint32
	Terminal  bool
	// Session is false if the agent is too old to know of sessions, and ran an ordinary command.
	Session bool
	// Offset counts the bytes, of all streams, that Next has returned or reported as missed.
	Offset int64

	readerID string
	fetched  []Event
}

// Stream says where a command wrote.
type Stream string

// A command with a terminal writes to that alone.
const (
	Stdout   Stream = "stdout"
	Stderr   Stream = "stderr"
	Terminal Stream = "terminal"
)

var streams = map[agentpb.Stream]Stream{
	agentpb.Stream_STREAM_STDOUT:   Stdout,
	agentpb.Stream_STREAM_STDERR:   Stderr,
	agentpb.Stream_STREAM_TERMINAL: Terminal,
}

// Event is one of three things: Data on a Stream, a gap of Missed bytes, or the Exit.
type Event struct {
	Stream Stream
	Data   []byte
	Missed int64
	Exit   *Exit
}

// MissedNotice tells a person of a gap in the output.
func MissedNotice(bytes int64) string {
	return fmt.Sprintf("\r\ntorpor: %d bytes of output were dropped here because nobody read them in time\r\n", bytes)
}

// Exit says how a command ended.
type Exit struct {
	// Code is -1 if Signal is set.
	Code     int
	Signal   syscall.Signal
	TimedOut bool
	// OutOfMemory says that the command failed after a process of it was killed for lack of memory.
	OutOfMemory bool
	// Killed says that a client sent SIGKILL.
	Killed bool
}

// ShellCode returns Code, or 128 plus the signal.
func (e Exit) ShellCode() int {
	if e.Signal != 0 {
		return 128 + int(e.Signal)
	}
	return e.Code
}

// String gives the status in words.
func (e Exit) String() string {
	status := wire.ExitStatus(e.Code, e.Signal)
	if e.OutOfMemory {
		status += " (out of memory)"
	}
	return status
}

func exitOf(reported *agentpb.Exit) *Exit {
	exit := &Exit{
		Code: int(reported.GetCode() & 0xff), Signal: syscall.Signal(reported.GetSignal() & 0x7f),
		TimedOut: reported.GetTimedOut(), Killed: reported.GetKilled(),
	}
	if exit.Signal != 0 {
		exit.Code = -1
	}
	exit.OutOfMemory = reported.GetOutOfMemory() && exit.Code != 0
	return exit
}

// Next waits for the event at the cursor, and moves past it. After an error the cursor is where it was.
func (c *Client) Next(ctx context.Context, cursor *Cursor) (Event, error) {
	if len(cursor.fetched) == 0 {
		if err := c.fetch(ctx, cursor); err != nil {
			return Event{}, err
		}
	}
	event := cursor.fetched[0]
	cursor.fetched = cursor.fetched[1:]
	cursor.Offset += event.Missed + int64(len(event.Data))
	return event, nil
}

var errEmptyRead = errors.New("empty answer to a read")

func (c *Client) fetch(ctx context.Context, cursor *Cursor) error {
	response, err := c.rpc.Read(ctx, &agentpb.ReadRequest{CommandId: cursor.CommandID, ReaderId: cursor.readerID, Offset: cursor.Offset})
	if err != nil {
		return err
	}
	var events []Event
	if missed := response.GetMissed(); missed > 0 {
		events = append(events, Event{Missed: missed})
	}
	for _, chunk := range response.GetChunks() {
		if stream, ok := streams[chunk.GetStream()]; ok && len(chunk.GetData()) > 0 {
			events = append(events, Event{Stream: stream, Data: chunk.GetData()})
		}
	}
	if response.GetExit() != nil {
		events = append(events, Event{Exit: exitOf(response.GetExit())})
	}
	if len(events) == 0 { // asking again would let a guest keep the server spinning
		return unreachable(errEmptyRead)
	}
	cursor.fetched = events
	return nil
}

// Detach lets a command run on without waiting for this cursor. What lies beyond the cursor is
// kept for the next reader.
func (c *Client) Detach(ctx context.Context, cursor *Cursor) error {
	_, err := c.rpc.Detach(ctx, &agentpb.DetachRequest{CommandId: cursor.CommandID, ReaderId: cursor.readerID, Offset: cursor.Offset})
	return err
}
