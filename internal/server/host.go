package server

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"syscall"

	"torpor/internal/host/capacity"
	"torpor/internal/host/cgroup"
	"torpor/internal/host/datadir"
	"torpor/internal/host/disk"
	"torpor/internal/host/gvisor"
	"torpor/internal/host/machine"
	"torpor/internal/host/network"
	"torpor/internal/lifecycle"
	"torpor/internal/sandbox"
)

// openData makes the checks that are most likely to fail before it changes anything.
func (s *server) openData(ctx context.Context) error {
	libexec, err := gvisor.Libexec()
	if err != nil {
		return err
	}
	// A second server usually has the first one's port too, and the directory is the better reason.
	if err := datadir.Check(s.config.Data); err != nil && !s.config.DataSlots {
		return err
	}
	if err := s.listen(ctx); err != nil {
		return err
	}
	open := datadir.Open
	if s.config.DataSlots {
		open = datadir.OpenSlot
	}
	data, unlock, err := open(s.config.Data)
	if err != nil {
		return err
	}
	s.onClose(func() error { unlock(); return nil })
	s.data = data
	if s.store, err = s.openStore(ctx); err != nil {
		return err
	}
	s.onClose(s.store.Close)
	if s.build, err = gvisor.Install(data, libexec); err != nil {
		return err
	}
	if slices.Contains(s.config.RetiredEngines, s.build.Engine) {
		return fmt.Errorf("engine %s cannot be retired, since it is this build's: install a newer Torpor first", s.build.Engine)
	}
	return nil
}

func (s *server) openHost(ctx context.Context) (err error) {
	s.host = &machine.Host{Data: s.data, NoSpin: s.config.NoSpin}
	var stat syscall.Stat_t
	if err := syscall.Stat(string(s.data), &stat); err != nil {
		return err
	}
	// Servers in different mount namespaces can have the same path.
	identity := sha256.Sum256(fmt.Append(nil, s.data, stat.Dev, stat.Ino))
	if s.host.Cgroups, err = cgroup.Open(fmt.Sprintf("torpor-%x", identity[:6])); err != nil {
		return err
	}
	s.onClose(s.host.Cgroups.Close)
	s.host.Network, err = network.Open(ctx, network.Options{Dir: s.data.Run("net"), Log: s.log, AllowPrivate: s.config.AllowPrivate, Resolvers: s.config.Resolvers})
	if err != nil {
		return err
	}
	s.onClose(s.host.Network.Close)
	if s.host.Disks, err = disk.Open(ctx, s.data); err != nil {
		return err
	}
	s.onClose(s.host.Disks.Close)
	s.reserve = capacity.NewDisk(s.host.Disks, s.host.Cgroups.Unflushed)
	return nil
}

func (s *server) newManager(context.Context) error {
	s.manager = lifecycle.New(lifecycle.Options{
		Store: s.store, Host: s.host, Reserve: s.reserve, Log: s.log, Build: s.build,
		RetiredEngines: s.config.RetiredEngines, ExpiredRetention: s.config.ExpiredRetention, PoolSize: s.config.PoolSize,
		TimeoutGrace: s.config.TimeoutGrace,
	})
	return nil
}

func (s *server) startSandboxes(ctx context.Context) error {
	s.onClose(func() error {
		if s.http != nil {
			s.log.Info("hibernating every sandbox")
			// The port stays open until then, so that requests in flight can end.
			defer s.closePorts()
		}
		return s.manager.Shutdown(ctx)
	})
	if err := s.manager.Start(ctx); err != nil {
		return err
	}
	totals, err := s.store.StateTotals(ctx, "")
	for _, total := range totals {
		if total.State == sandbox.Hibernated {
			s.host.Network.Expect(int(total.Sandboxes))
		}
	}
	return err
}
