package wire

import (
	"fmt"
	"syscall"

	"torpor/internal/guest/wire/agentpb"
	"torpor/internal/guest/wire/processpb"
)

// StartEvent begins one of E2B's command streams.
func StartEvent(pid uint32) *processpb.ProcessEvent {
	return &processpb.ProcessEvent{Event: &processpb.ProcessEvent_Start{Start: &processpb.ProcessEvent_StartEvent{Pid: pid}}}
}

// DataEvent carries a command's output.
func DataEvent(stream agentpb.Stream, output []byte) *processpb.ProcessEvent {
	data := &processpb.ProcessEvent_DataEvent{}
	switch stream {
	case agentpb.Stream_STREAM_TERMINAL:
		data.Output = &processpb.ProcessEvent_DataEvent_Pty{Pty: output}
	case agentpb.Stream_STREAM_STDERR:
		data.Output = &processpb.ProcessEvent_DataEvent_Stderr{Stderr: output}
	default:
		data.Output = &processpb.ProcessEvent_DataEvent_Stdout{Stdout: output}
	}
	return &processpb.ProcessEvent{Event: &processpb.ProcessEvent_Data{Data: data}}
}

// EndEvent ends the stream. code is -1 after a signal.
func EndEvent(code int, status string) *processpb.ProcessEvent {
	end := &processpb.ProcessEvent_EndEvent{ExitCode: int32(code), Exited: code >= 0, Status: status}
	if code != 0 {
		end.Error = &status
	}
	return &processpb.ProcessEvent{Event: &processpb.ProcessEvent_End{End: end}}
}

// ExitStatus uses the words of os/exec, which E2B's clients match.
func ExitStatus(code int, signal syscall.Signal) string {
	if signal != 0 {
		return "signal: " + signal.String()
	}
	return fmt.Sprintf("exit status %d", code)
}
