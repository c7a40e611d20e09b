package volume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"torpor/internal/host/bucketfs"
	"torpor/internal/sandbox"
)

const (
	maxMountPathLen = 1024
	mountFlags      = unix.MS_NOSUID | unix.MS_NODEV
	// The directory of a guest's volumes is in memory, so that writing there cannot fill the host.
	// It must be writable: gVisor makes its stand-ins for deleted files there.
	guestDirOptions = "mode=0755,size=256m,nr_inodes=65536"
)

var reservedPaths = []string{"/proc", "/sys", "/dev", sandbox.AgentDir, sandbox.ScratchDir, sandbox.VolumesDir}

// Resolve checks the mounts that a team asks for, fills in their volumes' ids and names, and keeps
// those from being deleted until release. A mount from a snapshot whose volume is gone takes the
// volume that now has its name.
func (s *Service) Resolve(ctx context.Context, team string, mounts []sandbox.Mount) (resolved []sandbox.Mount, release func(), err error) {
	var releases []func()
	release = func() {
		for _, release := range releases {
			release()
		}
	}
	actor := sandbox.Actor{Team: team}
	for _, mount := range mounts {
		v, done, err := s.findAndRetain(ctx, actor, cmp.Or(mount.VolumeID, mount.Name))
		if sandbox.KindOf(err) == sandbox.NotFound && mount.VolumeID != "" {
			v, done, err = s.findAndRetain(ctx, actor, mount.Name)
		}
		if err == nil {
			releases = append(releases, done)
			mount.VolumeID, mount.Name, mount.Path = v.ID, v.Name, path.Clean(mount.Path)
			err = checkMount(mount, resolved)
		}
		if err != nil {
			release()
			return nil, nil, err
		}
		resolved = append(resolved, mount)
	}
	return resolved, release, nil
}

func checkMount(mount sandbox.Mount, earlier []sandbox.Mount) error {
	overlaps := func(other string) bool {
		return strings.HasPrefix(mount.Path+"/", other+"/") || strings.HasPrefix(other, mount.Path+"/")
	}
	if !path.IsAbs(mount.Path) || mount.Path == "/" || len(mount.Path) > maxMountPathLen || strings.ContainsRune(mount.Path, 0) {
		return sandbox.Errorf(sandbox.Invalid, "cannot mount volume %s at %.80q: give an absolute path such as /data, of at most %d bytes",
			mount.Name, mount.Path, maxMountPathLen)
	}
	if slices.ContainsFunc(reservedPaths, overlaps) {
		return sandbox.Errorf(sandbox.Invalid, "cannot mount volume %s at %.80q: choose a path outside %s",
			mount.Name, mount.Path, strings.Join(reservedPaths, ", "))
	}
	for _, other := range earlier {
		if other.VolumeID == mount.VolumeID {
			return sandbox.Errorf(sandbox.Invalid, "volume %s is given twice: mount it once, and link to it", mount.Name)
		}
		if overlaps(other.Path) {
			return sandbox.Errorf(sandbox.Invalid, "volumes %s and %s overlap at %.80q: give each a path of its own",
				other.Name, mount.Name, mount.Path)
		}
	}
	return nil
}

// Attach makes dir ready to be a guest's sandbox.VolumesDir, with each volume at dir/ID. Every
// guest needs it, also one without volumes. dir must be under run/. The mounts outlive the server, until Detach.
func (s *Service) Attach(ctx context.Context, mounts []sandbox.Mount, dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if err := unix.Mount("torpor", dir, "tmpfs", mountFlags, guestDirOptions); err != nil {
		return fmt.Errorf("mount volumes: %w", err)
	}
	for _, mount := range mounts {
		if err := s.attach(ctx, mount, filepath.Join(dir, mount.VolumeID)); err != nil {
			return errors.Join(err, s.Detach(dir))
		}
	}
	return nil
}

func (s *Service) attach(ctx context.Context, mount sandbox.Mount, point string) error {
	v, release, err := s.findAndRetain(ctx, sandbox.Actor{System: true}, mount.VolumeID)
	if err != nil {
		return err
	}
	defer release()
	source, err := s.mount(ctx, v)
	if err != nil {
		return err
	}
	if err := os.Mkdir(point, 0o700); err != nil {
		return err
	}
	err = unix.Mount(source, point, "", unix.MS_BIND, "")
	if err == nil && mount.ReadOnly {
		// The host enforces this, so the guest's root cannot undo it.
		err = unix.Mount("", point, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY|unix.MS_NOATIME|mountFlags, "")
	}
	if err != nil {
		return fmt.Errorf("attach volume %s: %w", v.Name, err)
	}
	return nil
}

// Detach undoes Attach, by this server or an earlier one. It may be called again.
func (s *Service) Detach(dir string) error {
	defer s.tidySoon()
	if err := bucketfs.Detach(dir); err != nil {
		return fmt.Errorf("detach volumes: %w", err)
	}
	return nil
}
