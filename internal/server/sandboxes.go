package server

import (
	"context"
	"errors"
	"sync"

	"torpor/internal/cluster/fleet"
	"torpor/internal/host/machine"
	"torpor/internal/host/statefiles"
	"torpor/internal/host/warm"
	"torpor/internal/lifecycle"
	"torpor/internal/relay"
	"torpor/internal/sandbox"
	"torpor/internal/thread"
	"torpor/internal/volume"
)

func (s *server) openVolumes(ctx context.Context) (err error) {
	s.volumes, err = volume.Open(ctx, volume.Options{
		Store: s.store, Disks: s.disks, Reserve: s.reserve, Dir: s.data, Log: s.log,
		HoldStorage: s.quotas.HoldStorage, Deleted: s.archive().Deleted, Archive: s.config.Archive.URL, Leads: s.workers.Leads,
	})
	if err == nil {
		s.onClose(s.volumes.Close)
	}
	return err
}

func (s *server) newManager(context.Context) error {
	var others lifecycle.Fleet = lifecycle.Solo{}
	maxGuests := 0
	if s.member != nil {
		// The replicator is made from the manager, and so comes later.
		publish := func(ctx context.Context, id string) error { return s.replicator.Publish(ctx, id) }
		others, maxGuests = fleet.New(s.member, s.peers, s.store, s.vault, publish), s.config.Worker.MaxSandboxes
	}
	files := statefiles.New(s.store, s.disks, s.data, s.log)
	s.machines = &machine.Host{
		Data: s.data, Disks: s.disks, Reserve: s.reserve, Cgroups: s.cgroups, Network: s.network, Volumes: s.volumes, Keys: s.sealing, Log: s.log, NoSpin: s.config.NoSpin,
	}
	s.pool = warm.New(warm.Options{
		Host: s.machines, Files: files, Disk: s.reserve, Memory: s.memory, Worker: others, Log: s.log,
		Resolve: s.templates.Resolve, Binaries: s.binaries, Size: s.config.PoolSize,
	})
	s.manager = lifecycle.New(lifecycle.Options{
		Store: s.store, Files: files, Disk: s.reserve, Memory: s.memory, Machines: lifecycle.OnHost(s.machines, s.pool),
		Fleet: others, Archive: s.archive(), Templates: s.templates, Volumes: s.volumes, Quota: s.quotas, Keys: s.sealing,
		FinalSample: s.finals.Add, Log: s.log, Binaries: s.binaries, RetiredEngines: s.config.RetiredEngines,
		ExpiredRetention: s.config.ExpiredRetention, TimeoutGrace: s.config.TimeoutGrace, MaxGuests: maxGuests,
	})
	return nil
}

func (s *server) openThreads(context.Context) error {
	s.relay = relay.New(s.manager, s.crowd.Post)
	s.threads = thread.New(s.store, s.manager, s.relay, s.log)
	s.onClose(func() error { s.threads.Close(); return nil })
	return nil
}

func (s *server) startSandboxes(ctx context.Context) error {
	life, stop := context.WithCancel(sandbox.AsSystem(context.WithoutCancel(ctx)))
	var pool sync.WaitGroup
	s.onClose(func() error {
		if s.http != nil {
			s.log.Info("hibernating every sandbox")
			// The port stays open until then, so that requests in flight can end.
			defer s.closePorts()
		}
		// The pool empties while the sandboxes hibernate, so that it does not delay them.
		stop()
		err := s.manager.Shutdown(ctx)
		pool.Wait()
		return errors.Join(err, s.machines.Close())
	})
	if err := s.manager.Start(ctx); err != nil {
		return err
	}
	pool.Go(func() { s.pool.Run(life) })
	if s.tender != nil {
		s.runUntilClose(ctx, s.tender.Run)
		s.runUntilClose(ctx, func(ctx context.Context) { s.quotas.KeepSpares(ctx, s.manager.Live) })
	}
	totals, err := s.store.StateTotals(ctx, "")
	for _, total := range totals {
		if total.State == sandbox.Hibernated {
			s.network.Expect(int(total.Sandboxes))
		}
	}
	return err
}
