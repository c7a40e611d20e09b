package server

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"regexp"
	"strings"
	"time"

	"torpor/internal/cluster"
	"torpor/internal/cluster/fleet"
	"torpor/internal/cluster/peer"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

const (
	// quietTime lets load balancers learn that a worker is stopping, before its port closes.
	quietTime    = 3 * time.Second
	leaveTimeout = 10 * time.Second

	maxKeepFreePercent = 50
)

// The variables that hold a cluster's secrets, which flags would show to all.
const (
	DatabaseVariable    = "TORPOR_DATABASE_URL"
	OperatorKeyVariable = "TORPOR_OPERATOR_KEY"
)

var operatorKeyPattern = regexp.MustCompile(`^e2b_[0-9a-f]{40}$`)

// ClusterConfig holds the flags of a worker.
type ClusterConfig struct {
	// Database is empty on one machine.
	Database     string
	OperatorKey  string
	PeerListen   string
	Worker       cluster.Config
	DrainTimeout time.Duration
	// DrainArchiveTimeout is how long past DrainTimeout a worker goes on trying to archive what it has.
	DrainArchiveTimeout time.Duration
	// RegionDomains replace Domain for the sandboxes of some regions.
	RegionDomains map[string]string
	// DataSlots makes Data a directory of data directories, of which the worker takes a free one.
	DataSlots bool
	// KeepFreePercent is the share of the disk that the server treats as used by others.
	KeepFreePercent int
}

func (c Config) validateCluster() error {
	if c.KeepFreePercent < 0 || c.KeepFreePercent > maxKeepFreePercent {
		return fmt.Errorf("--keep-free-percent must be from 0 to %d", maxKeepFreePercent)
	}
	if c.Database == "" {
		return nil
	}
	switch {
	case !strings.HasPrefix(c.Archive.URL, "s3://"):
		return errors.New("a cluster moves sandboxes through its archive: give every worker the same --archive s3://BUCKET/PREFIX")
	case !operatorKeyPattern.MatchString(c.OperatorKey):
		return fmt.Errorf("a cluster needs %s, the same on every worker: make one with `echo e2b_$(openssl rand -hex 20)`", OperatorKeyVariable)
	case c.DrainTimeout < 0 || c.DrainArchiveTimeout < 0:
		return errors.New("--drain-timeout and --drain-archive-timeout need an end")
	}
	for region, domain := range c.RegionDomains {
		if region == "" || (sandbox.Where{Region: region}).Validate() != nil || !domainPattern.MatchString(domain) {
			return fmt.Errorf("--region-domain %.70q=%.260q: write it in lower case with no scheme, like eu=eu.sandboxes.example.com", region, domain)
		}
	}
	return c.Worker.Validate()
}

// openStore opens the cluster's database, or else the data directory's own.
func (s *server) openStore(ctx context.Context) (*store.Store, error) {
	if s.config.Database == "" {
		if err := s.data.RefuseWorker(); err != nil {
			return nil, err
		}
		return store.Open(ctx, s.data.Database())
	}
	id, err := s.data.WorkerID(sandbox.NewID("w"))
	if err != nil {
		return nil, err
	}
	// A worker that started beside its database, or during an outage, waits rather than crash-loops.
	for waited := false; ; waited = true {
		records, err := store.OpenPostgres(ctx, s.config.Database, id)
		if sandbox.KindOf(err) != sandbox.Unavailable || ctx.Err() != nil {
			return records, err
		}
		if !waited {
			s.log.Warn("waiting for the database", "error", err)
		}
		time.Sleep(time.Second)
	}
}

// joinCluster comes before all that may write to the store or start a guest.
func (s *server) joinCluster(ctx context.Context) (err error) {
	if s.config.Database == "" {
		s.workers = cluster.Alone{}
		return nil
	}
	config := net.ListenConfig{Control: limitUnsent}
	config.SetMultipathTCP(false)
	if s.peerListener, err = config.Listen(ctx, "tcp", s.config.PeerListen); err != nil {
		return fmt.Errorf("--peer-listen: %w", err)
	}
	s.onClose(func() error { _ = s.peerListener.Close(); return nil })
	watchdog, err := cluster.StartWatchdog(s.cgroups, s.config.Output)
	if err != nil {
		return err
	}
	s.onClose(watchdog.Close)
	s.member, err = cluster.Join(ctx, cluster.Options{
		Config: s.config.Worker, Version: s.config.Version, CPU: s.binaries.CPU, Store: s.store, Brake: watchdog, Log: s.log, Failed: s.failed,
	})
	if err != nil {
		return fmt.Errorf("join the cluster: %w", err)
	}
	s.onClose(func() error {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaveTimeout)
		defer cancel()
		return s.member.Leave(ctx)
	})
	s.workers = s.member
	secret, err := s.member.Secret(ctx, "peers")
	if err != nil {
		return err
	}
	if s.peers, err = peer.New(s.member, secret, s.log); err != nil {
		return err
	}
	s.runUntilClose(ctx, func(ctx context.Context) { s.member.RideOutFailovers(ctx, s.peers.AskPromise) })
	return nil
}

func (s *server) newTender(context.Context) error {
	if s.member != nil {
		s.tender = fleet.NewTender(fleet.TenderOptions{
			Member: s.member, Store: s.store, Manager: s.manager, Disk: s.reserve, Memory: s.memory, Publish: s.replicator.Publish, Log: s.log,
		})
		s.member.Attach(s.tender)
	}
	return nil
}

// servePeers wraps every route, so it comes after them.
func (s *server) servePeers(ctx context.Context) error {
	if s.member == nil {
		return nil
	}
	s.peerHTTP = s.newHTTPServer(s.peers.ForWorkers(s.handler, s.manager, s.replicator.Sync))
	s.handler = s.peers.ForClients(s.handler)
	go func() { s.fail(s.peerHTTP.Serve(s.peers.Listener(s.peerListener))) }()
	s.member.Enter(ctx, store.Ready)
	return nil
}

// drain leaves a worker with nothing that the cluster lacks, and no request in flight. What it
// cannot hand over is hibernated by the shutdown that follows.
func (s *server) drain(ctx context.Context) {
	if s.member == nil {
		return
	}
	s.log.Info("handing over every sandbox")
	deadline := time.Now().Add(s.config.DrainTimeout)
	ctx, cancel := context.WithDeadline(context.WithoutCancel(ctx), deadline.Add(s.config.DrainArchiveTimeout))
	defer cancel()
	s.member.Enter(ctx, store.Draining)
	if err := s.tender.HandOver(ctx, deadline); err != nil {
		s.log.Error("the drain was cut short", "error", err)
	}
	s.log.Info("waiting for builds, open requests and streams to end")
	patient, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	s.templates.AwaitBuilds(patient)
	s.peers.AwaitQuiet(patient, quietTime)

	// Snapshots and volumes remain, and whatever those last requests made. The disk may go with the pod.
	for reported := false; ctx.Err() == nil; reported = true {
		err := errors.Join(s.tender.HandOver(ctx, time.Now()), s.replicator.Sync(ctx), s.volumes.AwaitAllUploads(ctx))
		// Waiting cures neither a takeover of the archive nor damage to it.
		if kind := sandbox.KindOf(err); err == nil || kind == sandbox.Conflict || kind == sandbox.Damaged {
			s.handedOver = err == nil && s.tender.HasCleared(ctx)
			return
		} else if !reported {
			s.log.Warn("waiting to archive all that this worker has", "error", err)
		}
		time.Sleep(time.Second)
	}
}

func (s *server) closePorts() {
	for _, port := range []*http.Server{s.http, s.peerHTTP} {
		if port != nil {
			_ = port.Close()
		}
	}
}
