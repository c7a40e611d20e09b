// Package wire holds what the server and the guest agent must agree on besides the messages in
// api/proto, whose generated code lies beneath it. Old agents live on in memory images, so only add to it.
package wire

import (
	"time"

	"connectrpc.com/connect"
)

// CodeNoSpace is the code by which the agent says that the sandbox's disk is full.
const CodeNoSpace = connect.CodeOutOfRange

// AgentSocket is the abstract Unix socket at which the agent listens. The engine knows this name, and
// lets only the server connect to it.
const AgentSocket = "@torpor-agent"

// SFTPArgument makes the agent's program serve SFTP on its standard streams.
const SFTPArgument = "sftp"

// Request headers.
const (
	// UserHeader names the user of a file call, query-escaped. Without it the default user acts.
	UserHeader = "Torpor-User"
	// RetryKeyHeader makes a call run once: a repeat with the same key gets the first one's answer.
	RetryKeyHeader = "Torpor-Retry-Key"
)

// Plain HTTP routes. A failure has a status of 400 or more and a Failure as its body.
const (
	// FilesRoute takes ?path. GET honours Range. PUT also takes ?mode in octal and ?metadata as a
	// form-encoded string, and answers with a filesystem.EntryInfo in binary form.
	FilesRoute = "/files"
	// PortsRoute is followed by a port. After a 101 the connection carries that port's bytes.
	PortsRoute = "/ports/"
)

// Failure has the shape of a Connect error.
type Failure struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

// ForkScriptTimeout is how long all of a sandbox's ForkScripts may take.
const ForkScriptTimeout = 30 * time.Second

// Directories of executables that run as root, in the order of their names.
const (
	BootScripts = "/etc/torpor/boot.d"
	ForkScripts = "/etc/torpor/fork.d"
)

// MaxEntries bounds the entries, events or processes in one answer.
const MaxEntries = 100_000

// MaxListBytes bounds an answer that is such a list.
const MaxListBytes = 16 << 20
