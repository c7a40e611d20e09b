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
	"torpor/internal/host/memimage"
	"torpor/internal/host/network"
)

// openData makes the checks that are most likely to fail before it changes anything.
func (s *server) openData(ctx context.Context) error {
	libexec, err := gvisor.Libexec()
	if err != nil {
		return err
	}
	if s.reach, err = network.NewReach(s.config.AllowPrivate, s.config.Guard); err != nil {
		return err
	}
	if err := s.reach.CheckServices(); err != nil {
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
	s.onClose(func() error {
		// The next pod on this node may run in another slot, and could not evict what lies in this one.
		if s.config.DataSlots && s.handedOver && !s.closeFailed {
			s.log.Info("removing the files that were handed over")
			return data.Retire()
		}
		return nil
	})
	if s.store, err = s.openStore(ctx); err != nil {
		return err
	}
	s.onClose(s.store.Close)
	if s.binaries, err = gvisor.Install(data, libexec); err != nil {
		return err
	}
	if slices.Contains(s.config.RetiredEngines, s.binaries.Engine) {
		return fmt.Errorf("engine %s cannot be retired, since it is this build's: install a newer Torpor first", s.binaries.Engine)
	}
	return nil
}

func (s *server) openHost(ctx context.Context) (err error) {
	var stat syscall.Stat_t
	if err := syscall.Stat(string(s.data), &stat); err != nil {
		return err
	}
	// Servers in different mount namespaces can have the same path.
	identity := sha256.Sum256(fmt.Append(nil, s.data, stat.Dev, stat.Ino))
	if s.cgroups, err = cgroup.Open(fmt.Sprintf("torpor-%x", identity[:6])); err != nil {
		return err
	}
	s.onClose(s.cgroups.Close)
	s.network, err = network.Open(ctx, network.Options{
		Dir: s.data.Run("net"), Log: s.log, AllowPrivate: s.config.AllowPrivate, Guard: s.config.Guard,
		Resolvers: s.config.Resolvers, Proxies: s.proxies,
	})
	if err != nil {
		return err
	}
	s.onClose(s.network.Close)
	if s.disks, err = disk.Open(ctx, s.data); err != nil {
		return err
	}
	s.onClose(s.disks.Close)
	s.crowd = gvisor.NewCrowdNotice(s.data.Run("runsc"))
	s.reserve, s.memory = capacity.NewDisk(s.disks, s.cgroups.Unflushed), capacity.NewMemory(s.cgroups.Memory, s.crowd.Post)
	s.reserve.KeepFree(s.config.KeepFreePercent)
	s.reserve.Shed = func() bool { return memimage.ShedBases(s.data.Base("")) }
	return nil
}
