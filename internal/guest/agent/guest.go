// Package agent is the agent that runs as PID 1 in every sandbox. It starts every process, reaps
// orphans, and serves the protocol of api/proto and internal/guest/wire to the server.
//
// It holds no secrets, assumes nothing about the image around it, and has no timer that runs
// while the sandbox is idle.
package agent

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"

	"connectrpc.com/connect"

	"torpor/internal/guest/wire"
	"torpor/internal/guest/wire/agentpb"
	"torpor/internal/guest/wire/filesystempb"
	"torpor/internal/guest/wire/processpb"
	"torpor/internal/sandbox"
)

const (
	maxRequestBytes = 32 << 20
	// Every thread costs the host memory, and the agent mostly waits.
	maxThreads = 2
)

// harmfulSignals would end or stop a Go program. Its runtime catches and drops the others by itself, and
// asking for each of those too would slow every boot.
var harmfulSignals = []os.Signal{
	syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGILL, syscall.SIGTRAP, syscall.SIGABRT, syscall.SIGBUS, syscall.SIGFPE,
	syscall.SIGSEGV, syscall.SIGPIPE, syscall.SIGTERM, syscall.SIGSTKFLT, syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU, syscall.SIGSYS,
}

// agent serves torpor.agent.v1.Agent, and holds what the other services share.
type agent struct {
	settings atomic.Pointer[settings]
	commands *commandTable
	watchers *watcherTable
	conns    connSet
	tethers  tetherTable
	forwards forwardTable
	cpu      cpuMeter

	// configuring guards the fields below.
	configuring sync.Mutex
	mounts      map[string]*agentpb.Mount
	trusted     trusted
}

// Run serves until the sandbox ends. It returns only if it cannot.
func Run() error {
	if os.Getpid() != 1 {
		return errors.New("this program runs only as the first process of a sandbox: start `torpor serve` instead")
	}
	runtime.GOMAXPROCS(min(runtime.NumCPU(), maxThreads))
	syscall.Umask(0o022)
	// The signals are caught, since children would inherit an ignored signal. Nobody reads the channel.
	signal.Notify(make(chan os.Signal, 1), harmfulSignals...)

	if err := pinSystemFiles(); err != nil {
		return err
	}

	commands := newCommandTable()
	a := &agent{commands: commands, watchers: newWatcherTable(), mounts: map[string]*agentpb.Mount{}}
	a.settings.Store(&settings{})
	commands.startReaping()
	commands.startReportingKills()

	config := net.ListenConfig{KeepAlive: -1}
	socket, socketErr := config.Listen(context.Background(), "unix", wire.AgentSocket)
	port, portErr := config.Listen(context.Background(), "tcp4", ":"+strconv.Itoa(sandbox.AgentPort))
	if err := errors.Join(socketErr, portErr); err != nil {
		return fmt.Errorf("listen: %w", err)
	}
	server := &http.Server{ // its one client is the server, and a timeout would need a timer
		Handler:     a.routes(),
		ConnContext: a.conns.add,
		ConnState:   a.conns.forgetClosed,
	}
	// During a cluster's upgrade, an older worker, which reaches agents only by TCP, may wake this guest.
	go func() { _ = server.Serve(serverOnly{port}) }()
	return fmt.Errorf("serve: %w", server.Serve(socket))
}

func (a *agent) routes() http.Handler {
	options := connect.WithHandlerOptions(
		connect.WithReadMaxBytes(maxRequestBytes),
		connect.WithCompression("gzip", nil, nil),
		connect.WithInterceptors(newRetryCache().intercept()),
	)
	mux := http.NewServeMux()
	mux.Handle(agentpb.NewAgentHandler(a, options))
	mux.Handle(processpb.NewProcessHandler(processService{commands: a.commands, settings: &a.settings}, options))
	mux.Handle(filesystempb.NewFilesystemHandler(fileService{agent: a}, options))
	mux.Handle("GET "+wire.FilesRoute, plainRoute(a.download))
	mux.Handle("PUT "+wire.FilesRoute, plainRoute(a.upload))
	mux.Handle("GET "+wire.PortsRoute+"{port}", plainRoute(a.tunnel))
	return mux
}
