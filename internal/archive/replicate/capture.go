package replicate

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"torpor/internal/archive"
	"torpor/internal/base/fault"
	"torpor/internal/sandbox"
)

// reach says how much to copy of a sandbox that has a guest. One that was chosen as a sleeper may have woken
// by the time of its capture.
type reach int

const (
	onlySleepers reach = iota
	liveFiles
	// pausedMemory is liveFiles, with the memory of a sandbox that is paused.
	pausedMemory
)

// source is one instant of a sandbox or snapshot. Its files stay readable whatever becomes of it.
type source struct {
	// Record is as the manifest will have it. A pause that has its memory is stored as a hibernation.
	archive.Record
	at time.Time
	// digest and files are the values for the ArchiveEntry.
	digest, files string
	// live means that the sandbox had a guest.
	live bool
	// disk is nil when the archive already has these files.
	disk   *os.File
	memory map[string]*os.File
}

func (s *source) close() {
	for _, file := range s.memory {
		file.Close()
	}
	s.disk.Close()
}

// capture opens the files that from's record has now. It opens none if they are beyond the reach.
func (r *Replicator) capture(ctx context.Context, from *source, extent reach) (err error) {
	if err := fault.Point("archive.capture"); err != nil {
		return err
	}
	from.at = time.Now().UTC()
	if snap := from.Snapshot; snap != nil {
		// A snapshot's files never change. If it is deleted while they are opened, commit notices.
		if from.disk, err = os.Open(r.Disks.Path(snap.Saved.Disk)); err != nil {
			return err
		}
		return r.openMemory(from)
	}
	open := func(sb sandbox.Sandbox, disk *os.File, version string) error {
		from.Sandbox, from.disk, from.live = &sb, disk, sb.State.Live()
		from.digest, from.files = from.Digest(), version
		if !from.live {
			from.files = sb.FilesID()
		} else if sb.Saved.Memory != "" {
			sb = sb.WithoutGuest(sandbox.Hibernated, sb.Cause)
		}
		return errors.Join(r.openMemory(from), fault.Point("archive.captured"))
	}
	sb := *from.Sandbox
	if extent == pausedMemory && sb.NeedsCopyOfPause() {
		err := r.host.CapturePause(ctx, sb.ID, open)
		if from.disk != nil || ctx.Err() != nil {
			return err
		} else if err != nil {
			r.awake.update(sb.ID, func(a *awake) { a.unsavedPause = sb.StateSince })
			told := sandbox.Explain(r.Log.With("id", sb.ID), "a paused sandbox's memory could not be saved", err)
			r.vault.Report(ctx, from.Record, sandbox.Event{Error: told.Message, Detail: "the memory of this pause is not copied"})
		}
	}
	return r.host.Capture(ctx, sb.ID, extent != onlySleepers, open)
}

func (r *Replicator) openMemory(from *source) error {
	name := from.Facts().Saved.Memory
	if name == "" {
		return nil
	}
	entries, err := os.ReadDir(r.Data.Memory(name))
	if errors.Is(err, fs.ErrNotExist) || (err == nil && len(entries) == 0) {
		// The memory image is lost, which the next wake will report. The disk must still be archived.
		from.Record = from.Portable()
		from.DropMemory()
		return nil
	}
	from.memory = map[string]*os.File{}
	for _, entry := range entries {
		if from.memory[entry.Name()], err = os.Open(filepath.Join(r.Data.Memory(name), entry.Name())); err != nil {
			break
		}
	}
	return err
}
