package lifecycle

import (
	"context"
	"errors"
	"os"
	"testing"
	"time"

	"torpor/internal/base/units"
	"torpor/internal/sandbox"
)

func (m *fakeMachine) OpenDiskClone() (*os.File, string, error) { return nil, "", nil }
func (m *fakeMachine) FilesVersion() string                     { return "" }

func (m *fakeMachine) Snapshot(ctx, work context.Context, to sandbox.Saved, _, resume func() error) (int64, error) {
	bytes, err := m.Hibernate(ctx, work, to.Memory)
	return bytes, errors.Join(err, resume())
}

// copyPause plays the archive, and reports whether it was given a memory image.
func (w *world) copyPause(id string) (copied bool, err error) {
	err = w.Capturer().CapturePause(w.ctx, id, func(sb sandbox.Sandbox, _ *os.File, _ string) error {
		copied = sb.Saved.Memory != ""
		return w.Capturer().SetArchived(w.ctx, id, sb.Owner.Fence, sandbox.Archive{At: time.Now(), Revision: sb.Revision, Files: sb.FilesID()})
	})
	return copied, err
}

var onlyPauses = sandbox.Policy{AutoPause: time.Second, HibernateAfter: units.Never}

func TestTheCopyOfAPauseCountsUntilTheGuestRunsOn(t *testing.T) {
	for name, runOn := range map[string]func(w *world, id string){
		"a request": func(w *world, id string) { w.use(id) },
		"a job":     func(*world, string) { time.Sleep(2 * time.Minute) },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				id, p := w.create(onlyPauses, sandbox.Timeout{})
				p.setTimer(2 * time.Minute)
				w.after(5*time.Second, id, sandbox.Paused)
				_, err := w.copyPause(id)
				w.must(err)
				if !p.machine.Load().frozen.Load() || !w.after(10*time.Second, id, sandbox.Paused).HasCopyOfPause() {
					w.t.Fatal("it is not frozen, or the copy does not count")
				}
				runOn(w, id)
				if w.after(5*time.Second, id, sandbox.Paused).HasCopyOfPause() {
					w.t.Error("the copy still counts")
				}
			})
		})
	}
}

func TestARequestAbandonsTheSaveOfAPause(t *testing.T) {
	inWorld(t, func(w *world) {
		id, _ := w.create(onlyPauses, sandbox.Timeout{})
		w.after(5*time.Second, id, sandbox.Paused)
		abandoned := make(chan bool)
		go func() {
			copied, err := w.copyPause(id)
			abandoned <- !copied && err == nil
		}()
		time.Sleep(saveTime / 2)
		asked := time.Now()
		w.use(id)
		if waited := time.Since(asked); waited > 0 || !<-abandoned {
			w.t.Errorf("the request waited %v, or the save went on", waited)
		}
	})
}
