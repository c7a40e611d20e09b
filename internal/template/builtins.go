package template

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sys/unix"

	"torpor/internal/base/durable"
	"torpor/internal/sandbox"
	"torpor/internal/template/build"
	"torpor/internal/template/builtin"
	"torpor/internal/template/layer"
)

// builtinJob brings one built-in template up to date. It runs once in a server's life, unless it
// fails and leaves nothing to use. So workers of two versions replace each other's build only at a start.
type builtinJob struct {
	done chan struct{}
	err  error
}

// EnsureDefault returns once sandboxes can be made from the default template.
func (s *Service) EnsureDefault(ctx context.Context, progress io.Writer) error {
	return s.ensureBuiltin(ctx, s.options.Default, progress)
}

// ensureBuiltin waits only if there is no build at all. One that an older Torpor made stays in
// use while it is being replaced, and for good on a host that cannot replace it.
func (s *Service) ensureBuiltin(ctx context.Context, name string, progress io.Writer) error {
	if s.madeBuiltin(name) {
		return nil
	}
	b, built, err := s.builtinBuild(ctx, name)
	if err != nil {
		return err
	}
	usable := built && s.layers.Has(b.Image.Layers...)
	if usable {
		progress = nil
	}
	job, err := s.startBuiltin(name, progress)
	if err != nil || usable {
		return err
	}
	select {
	case <-job.done:
		return job.err
	case <-ctx.Done():
		return errors.Join(sandbox.Errorf(sandbox.Unavailable,
			"the built-in template %s is being built, which happens once and takes a few minutes: try again then", name), ctx.Err())
	}
}

func (s *Service) madeBuiltin(name string) bool {
	s.mu.Lock()
	job := s.builtins[name]
	s.mu.Unlock()
	if job == nil {
		return false
	}
	select {
	case <-job.done:
		return job.err == nil
	default:
		return false
	}
}

func (s *Service) builtinBuild(ctx context.Context, name string) (b Build, built bool, err error) {
	t, err := s.byID(ctx, name)
	b, built = t.Tagged(DefaultTag)
	return b, built, err
}

// usableBuiltin returns the template's build if its recipe begins with wanted, and its layers are
// here or could be fetched. Otherwise the build is zero.
func (s *Service) usableBuiltin(ctx context.Context, name, wanted string) (Build, error) {
	b, built, err := s.builtinBuild(ctx, name)
	if err != nil || !built || !strings.HasPrefix(b.Recipe, wanted) {
		return Build{}, err
	}
	// What the archive has lost can be built again.
	if err := s.fetch(ctx, b); err != nil && sandbox.KindOf(err) != sandbox.Damaged {
		return Build{}, err
	}
	if !s.layers.Has(b.Image.Layers...) {
		return Build{}, nil
	}
	return b, nil
}

func (s *Service) startBuiltin(name string, progress io.Writer) (*builtinJob, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if job := s.builtins[name]; job != nil {
		return job, nil
	}
	if progress == nil {
		progress = logWriter{s.options.Log.With("template", name)}
	}
	job := &builtinJob{done: make(chan struct{})}
	err := s.spawn(func() {
		defer close(job.done)
		if job.err = s.makeBuiltin(s.life, name, progress); job.err == nil {
			return
		}
		if older, _ := s.usableBuiltin(s.life, name, ""); older.ID != "" {
			s.options.Log.Warn("keeping the older build of a built-in template", "template", name, "error", job.err)
			job.err = nil
			return
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.builtins, name)
	})
	if err == nil {
		s.builtins[name] = job
	}
	return job, err
}

type logWriter struct{ log *slog.Logger }

func (w logWriter) Write(line []byte) (int, error) {
	w.log.Info("building", "progress", strings.TrimSpace(string(line)))
	return len(line), nil
}

func (s *Service) makeBuiltin(ctx context.Context, name string, progress io.Writer) error {
	recipe, _ := builtin.Find(name)
	var parent Build
	if recipe.Parent != "" {
		job, err := s.startBuiltin(recipe.Parent, progress)
		if err != nil {
			return err
		}
		if <-job.done; job.err != nil {
			return job.err
		}
		var release func()
		if parent, release, err = s.pinBuild(ctx, "", recipe.Parent, nil); err != nil {
			return err
		}
		defer release()
	}
	key, err := recipe.Key(parent.Image.Layers)
	if err != nil {
		return err
	}
	made := Build{ID: uuid.NewString(), CreatedAt: time.Now().UTC(), Resources: recipe.Resources, Tags: []string{DefaultTag}}
	made.Image.Env = map[string]string{}
	maps.Copy(made.Image.Env, parent.Image.Env)
	maps.Copy(made.Image.Env, recipe.Env)
	made.Recipe = fmt.Sprintf("%s-%.8x", key, sha256.Sum256(fmt.Appendf(nil, "%q %v %q %q", made.Image.Env, recipe.Resources, recipe.Start, recipe.Ready)))

	if current, err := s.usableBuiltin(ctx, name, made.Recipe); err != nil || current.ID != "" {
		return err
	}
	unlock, err := s.options.Store.Lock(ctx, "template/"+name)
	if err != nil {
		return err
	}
	unlock = sync.OnceFunc(unlock)
	defer unlock()
	old, built, err := s.builtinBuild(ctx, name)
	if err != nil {
		return err
	} else if built && old.Recipe == made.Recipe {
		unlock() // Another worker has just built the template, so all waiting workers may fetch it at once.
	}
	if old, err = s.usableBuiltin(ctx, name, key); err != nil || old.Recipe == made.Recipe {
		return err
	}
	made.Image.Layers, made.Bytes = old.Image.Layers, old.Bytes
	return s.buildBuiltin(ctx, recipe, parent, made, progress)
}

// buildBuiltin makes the layers unless made has them, and records the build.
func (s *Service) buildBuiltin(ctx context.Context, recipe builtin.Recipe, parent, made Build, progress io.Writer) error {
	if len(made.Image.Layers) == 0 {
		release, err := s.addBuiltinLayers(ctx, recipe, parent, &made, progress)
		defer release()
		if err != nil {
			return err
		}
	}
	builder := &build.Builder{Layers: s.layers, Sandboxes: s.sandboxes, Log: &build.Log{}, Team: sandbox.DefaultTeam, Resources: recipe.Resources}
	defer builder.Close()
	if recipe.Start != "" {
		snapshot, err := builder.SaveRunning(ctx, build.State{Layers: made.Image.Layers, Env: made.Image.Env},
			build.Launch{Start: recipe.Start, Ready: recipe.Ready, User: build.Root})
		if err != nil {
			return fmt.Errorf("start %s: %w\n%s", recipe.Name, err, builder.Log.Fail(""))
		}
		made.SnapshotID, made.Resources = snapshot.ID, snapshot.Resources
	}
	if err := s.share(ctx, builder, made); err != nil {
		return err
	}
	_, err := s.update(ctx, recipe.Name, func(t *Template) error {
		t.Builds, t.BuildCount = append(t.Builds, made), t.BuildCount+1
		t.succeed(made)
		return nil
	})
	return err
}

// succeed records a finished build, and moves its tags to it.
func (t *Template) succeed(b Build) {
	b.Status, b.FinishedAt = Ready, time.Now().UTC()
	b.Image.TemplateID, b.Image.Name, b.Image.BuildID = t.ID, t.Name, b.ID
	t.Builds[t.indexOf(b.ID)] = b
	for _, tag := range b.Tags {
		// Of two builds that overlap, the one asked for last keeps the tag.
		if holder, _ := t.Tagged(tag); t.indexOf(holder.ID) < t.indexOf(b.ID) {
			t.Tags[tag] = Tag{BuildID: b.ID, CreatedAt: b.FinishedAt}
		}
	}
}

// addBuiltinLayers puts the recipe's layers in the store and names them in made. They stay pinned
// until release is called, which is never nil.
func (s *Service) addBuiltinLayers(ctx context.Context, recipe builtin.Recipe, parent Build, made *Build, progress io.Writer) (release func(), err error) {
	release = func() {}
	work, err := s.layers.NewWork()
	if err != nil {
		return release, err
	}
	defer func() { _ = layer.RemoveWork(work) }()

	var found []builtin.Layer
	shared := s.cache()
	if shared != "" {
		found, err = shared.Fill(ctx, recipe.Name, s.options.Outbound, progress)
	}
	private := shared == "" || errors.Is(err, unix.EROFS) || errors.Is(err, fs.ErrPermission)
	if private {
		found, made.Bytes = nil, parent.Bytes
		for _, id := range parent.Image.Layers {
			found = append(found, builtin.Layer{ID: id, Dir: s.layers.Dir(id)})
		}
		var top builtin.Layer
		top, err = builtin.Cache(work).Ensure(ctx, recipe, found, s.options.Outbound, progress)
		found = append(found, top)
	}
	if err != nil {
		return release, err
	}
	for _, l := range found {
		made.Image.Layers, made.Bytes = append(made.Image.Layers, l.ID), made.Bytes+l.Bytes
	}
	release = s.layers.Pin(made.Image.Layers...)
	s.caching.Lock()
	defer s.caching.Unlock()
	for _, l := range found {
		if !private {
			err = s.addFromCache(ctx, l)
		} else if !s.layers.Has(l.ID) {
			err = s.layers.AddDurably(l.ID, l.Dir)
		}
		if err != nil {
			return release, fmt.Errorf("add built-in layer: %w", err)
		}
	}
	return release, nil
}

func (s *Service) cache() builtin.Cache { return builtin.Cache(s.options.Cache) }

// addFromCache puts a layer of the template cache in the store. The caller holds s.caching.
func (s *Service) addFromCache(ctx context.Context, l builtin.Layer) error {
	if s.layers.Has(l.ID) {
		return nil
	} else if l.Packed != "" {
		return s.unpackLayer(ctx, l)
	}
	work, err := s.layers.NewWork()
	if err != nil {
		return err
	}
	defer func() { _ = layer.RemoveWork(work) }()
	if s.cache().Permanent() {
		return s.linkLayer(l, work)
	}
	return s.copyLayer(ctx, l, work)
}

func (s *Service) linkLayer(l builtin.Layer, work string) error {
	link := filepath.Join(work, l.ID)
	if err := os.Symlink(l.Dir, link); err != nil {
		return err
	}
	return durable.Rename(link, s.layers.Dir(l.ID))
}

func (s *Service) unpackLayer(ctx context.Context, l builtin.Layer) error {
	file, err := os.Open(l.Packed)
	if err != nil {
		return err
	}
	defer file.Close()
	return s.layers.Import(ctx, l.ID, file, s.options.Reserve)
}

func (s *Service) copyLayer(ctx context.Context, l builtin.Layer, work string) error {
	copied := filepath.Join(work, l.ID)
	if output, err := exec.CommandContext(ctx, "cp", "-a", "--reflink=auto", l.Dir, copied).CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %.500s", err, output)
	}
	return s.layers.AddDurably(l.ID, copied)
}
