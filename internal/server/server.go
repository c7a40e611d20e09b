// Package server wires Torpor's parts together and serves them on one port.
package server

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"sync"

	"torpor/internal/archive"
	"torpor/internal/archive/replicate"
	"torpor/internal/base/seal"
	"torpor/internal/cluster"
	"torpor/internal/cluster/fleet"
	"torpor/internal/cluster/peer"
	"torpor/internal/connection"
	"torpor/internal/host/capacity"
	"torpor/internal/host/cgroup"
	"torpor/internal/host/datadir"
	"torpor/internal/host/disk"
	"torpor/internal/host/doctor"
	"torpor/internal/host/gvisor"
	"torpor/internal/host/machine"
	"torpor/internal/host/network"
	"torpor/internal/host/proxy"
	"torpor/internal/host/warm"
	"torpor/internal/lifecycle"
	"torpor/internal/meter"
	"torpor/internal/relay"
	"torpor/internal/sandbox"
	"torpor/internal/secret"
	"torpor/internal/store"
	"torpor/internal/team/auth"
	"torpor/internal/team/quota"
	"torpor/internal/template"
	"torpor/internal/thread"
	"torpor/internal/volume"
	"torpor/internal/webhook"
)

// server holds what one step of the start leaves for the next.
type server struct {
	config  Config
	log     *slog.Logger
	closers []func() error
	// handedOver means that a drain left nothing which the cluster lacks, and closeFailed that the stop has had an error.
	handedOver, closeFailed bool

	listener net.Listener
	// client holds the server's own URL and domain, and the operator's key.
	client   datadir.Client
	data     datadir.Dir
	binaries sandbox.Binaries
	store    *store.Store
	sealing  seal.Keys
	secrets  *secret.Service
	proxies  *proxy.Shared
	cgroups  *cgroup.Tree
	network  *network.Host
	disks    *disk.Store
	reserve  *capacity.Disk
	memory   *capacity.Memory
	crowd    *gvisor.CrowdNotice
	reach    network.Reach

	// workers is cluster.Alone on one machine, and the next four are nil there.
	workers      template.Cluster
	member       *cluster.Member
	peers        *peer.Peers
	tender       *fleet.Tender
	peerListener net.Listener
	// vault and replicator are nil unless the operator gave an archive.
	vault      *archive.Vault
	replicator *replicate.Replicator

	keys      *auth.Keys
	quotas    *quota.Guard
	volumes   *volume.Service
	templates *template.Service
	machines  *machine.Host
	pool      *warm.Pool
	manager   *lifecycle.Manager
	relay     *relay.Relay
	threads   *thread.Service
	finals    meter.Finals
	meter     *meter.Meter
	webhooks  *webhook.Service

	connections *connection.Recorder

	// handler is what the port serves.
	handler http.Handler
	// failed takes the error that ends the HTTP server.
	failed chan error
	// peerHTTP is nil on one machine.
	http, peerHTTP *http.Server
}

// Run serves until ctx ends, and then hibernates every sandbox.
func Run(ctx context.Context, config Config) (err error) {
	if err := config.validate(); err != nil {
		return err
	}
	if err := doctor.Preflight(config.Data); err != nil {
		return err
	}
	s := &server{config: config, log: slog.New(slog.NewTextHandler(config.Output, nil)), failed: make(chan error, 1)}
	defer func() {
		for _, closer := range slices.Backward(s.closers) {
			err = errors.Join(err, closer())
			s.closeFailed = err != nil
		}
	}()

	// Each step needs only those before it. Parts close in the reverse order, so those before
	// startSandboxes outlast the last hibernation.
	for _, step := range []func(context.Context) error{
		s.openData, s.openSecrets, s.openHost, s.joinCluster, s.openArchive, s.sealVariables,
		s.openKeys, s.openQuotas, s.openVolumes, s.openTemplates,
		s.newManager, s.newReplicator, s.newTender, s.openThreads, s.openMeter, s.openConnections, s.openWebhooks, s.retainEvents,
		s.startSandboxes, s.startTemplates, s.startArchive,
		s.route, s.servePeers, s.serve,
	} {
		if err := step(ctx); ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
	}
	select {
	case <-ctx.Done():
		s.drain(ctx)
		return nil
	case err := <-s.failed:
		return err
	}
}

// onClose adds to what is undone when the server stops, or fails to start.
func (s *server) onClose(closer func() error) { s.closers = append(s.closers, closer) }

// runUntilClose runs a part's loop in the background. Its context ends when that part's time to close comes.
func (s *server) runUntilClose(ctx context.Context, loop func(context.Context)) {
	life, stop := context.WithCancel(sandbox.AsSystem(context.WithoutCancel(ctx)))
	var running sync.WaitGroup
	running.Go(func() { loop(life) })
	s.onClose(func() error {
		stop()
		running.Wait()
		return nil
	})
}

// fail stops the server, unless an earlier error has.
func (s *server) fail(err error) {
	select {
	case s.failed <- err:
	default:
	}
}
