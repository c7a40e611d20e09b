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
	"time"

	"github.com/google/uuid"
	"golang.org/x/sys/unix"

	"torpor/internal/durable"
	"torpor/internal/sandbox"
	"torpor/internal/template/build"
	"torpor/internal/template/builtin"
	"torpor/internal/template/layer"
)

// builtinJob brings one built-in template up to date. It runs once in a server's life, unless it
// fails and leaves nothing to use.
type builtinJob struct {
	done chan struct{}
	err  error
}

// EnsureBase returns once sandboxes can be made from the base template.
func (s *Service) EnsureBase(ctx context.Context, progress io.Writer) error {
	return s.ensureBuiltin(ctx, builtin.Base, progress)
}

// ensureBuiltin waits only if there is no build at all. One that an older Torpor made stays in
// use while it is being replaced, and for good on a host that cannot replace it.
func (s *Service) ensureBuiltin(ctx context.Context, name string, progress io.Writer) error {
	_, usable := s.builtinBuild(name)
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

func (s *Service) builtinBuild(name string) (Build, bool) {
	s.mu.Lock()
	b, ok := s.templates[name].Tagged(DefaultTag)
	s.mu.Unlock()
	return b, ok && s.layers.Has(b.Image.Layers...)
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
		if _, usable := s.builtinBuild(name); usable {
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
		parent, _ = s.builtinBuild(recipe.Parent)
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

	switch old, usable := s.builtinBuild(name); {
	case usable && old.Recipe == made.Recipe:
		return nil
	case usable && strings.HasPrefix(old.Recipe, key):
		made.Image.Layers, made.Bytes = old.Image.Layers, old.Bytes
	default:
		release, err := s.addBuiltinLayers(ctx, recipe, parent, &made, progress)
		defer release()
		if err != nil {
			return err
		}
	}
	if recipe.Start != "" {
		builder := &build.Builder{Layers: s.layers, Sandboxes: s.sandboxes, Log: &build.Log{}, Team: sandbox.DefaultTeam, Resources: recipe.Resources}
		defer builder.Close()
		snapshot, err := builder.SaveRunning(ctx, build.State{Layers: made.Image.Layers, Env: made.Image.Env},
			build.Launch{Start: recipe.Start, Ready: recipe.Ready, User: build.Root})
		if err != nil {
			return fmt.Errorf("start %s: %w\n%s", name, err, builder.Log.Fail(""))
		}
		made.SnapshotID, made.Resources = snapshot.ID, snapshot.Resources
	}
	_, err = s.update(ctx, name, func(t *Template) error {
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
	shared := builtin.Cache(s.options.Cache)
	if shared != "" {
		found, err = shared.Fill(ctx, recipe.Name, progress)
	}
	private := shared == "" || errors.Is(err, unix.EROFS) || errors.Is(err, fs.ErrPermission)
	if private {
		found, made.Bytes = nil, parent.Bytes
		for _, id := range parent.Image.Layers {
			found = append(found, builtin.Layer{ID: id, Dir: s.layers.Dir(id)})
		}
		var top builtin.Layer
		top, err = builtin.Cache(work).Ensure(ctx, recipe, found, progress)
		found = append(found, top)
	}
	if err != nil {
		return release, err
	}
	for _, l := range found {
		made.Image.Layers, made.Bytes = append(made.Image.Layers, l.ID), made.Bytes+l.Bytes
	}
	release = s.layers.Pin(made.Image.Layers...)
	for _, l := range found {
		switch {
		case s.layers.Has(l.ID):
		case private:
			err = s.layers.AddDurably(l.ID, l.Dir)
		case l.Packed != "":
			err = s.unpackLayer(ctx, l)
		case shared.Permanent():
			err = s.linkLayer(l, work)
		default:
			err = s.copyLayer(ctx, l, work)
		}
		if err != nil {
			return release, fmt.Errorf("add built-in layer: %w", err)
		}
	}
	return release, nil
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
	return s.layers.Import(ctx, l.ID, file)
}

func (s *Service) copyLayer(ctx context.Context, l builtin.Layer, work string) error {
	copied := filepath.Join(work, l.ID)
	if output, err := exec.CommandContext(ctx, "cp", "-a", "--reflink=auto", l.Dir, copied).CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %.500s", err, output)
	}
	return s.layers.AddDurably(l.ID, copied)
}
