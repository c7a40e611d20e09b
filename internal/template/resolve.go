package template

import (
	"cmp"
	"context"
	"io"
	"maps"
	"slices"
	"time"

	"torpor/internal/base/wait"
	"torpor/internal/sandbox"
	"torpor/internal/template/build"
	"torpor/internal/template/builtin"
)

// Resolve returns what a new sandbox starts from. The layers and the snapshot are kept until
// release is called, by when the sandbox's own record must name what it needs.
//
// An empty ref means the default template. A built-in template is made on first use. If ctx ends
// first, its build goes on.
func (s *Service) Resolve(ctx context.Context, team, ref string) (origin sandbox.Origin, release func(), err error) {
	b, release, err := s.pinBuild(ctx, team, cmp.Or(ref, s.options.Default), nil)
	if sandbox.KindOf(err) == sandbox.NotFound && s.awaitFirstBuild(ctx, team, ref) {
		b, release, err = s.pinBuild(ctx, team, ref, nil)
	}
	if err != nil {
		return sandbox.Origin{}, nil, err
	}
	image := b.Image
	image.Layers, image.Env = slices.Clone(image.Layers), maps.Clone(image.Env)
	image.User = cmp.Or(image.User, build.DefaultUser)
	return sandbox.Origin{Image: image, Resources: b.Resources, SnapshotID: b.SnapshotID}, release, nil
}

// firstBuildWait is less than the minute after which E2B's clients give up on a request.
const firstBuildWait = 45 * time.Second

// awaitFirstBuild waits a while for a build that is to give a template the tag that it lacks, and reports whether
// the template has the tag. Programs that run side by side take a template that exists for one that is ready.
func (s *Service) awaitFirstBuild(ctx context.Context, team, ref string) bool {
	ctx, cancel := context.WithTimeout(ctx, firstBuildWait)
	defer cancel()
	tag := parseReference(ref).tagOrDefault()
	coming := func(b Build) bool {
		abandoned := b.waits() && time.Since(b.CreatedAt) > firstBuildWait
		return !b.Status.Final() && !abandoned && slices.Contains(b.Tags, tag)
	}
	for {
		t, _ := s.find(ctx, team, ref) // The caller has the error already.
		if _, tagged := t.Tagged(tag); tagged || !slices.ContainsFunc(t.Builds, coming) || !wait.For(ctx, flushInterval) {
			return tagged
		}
	}
}

// pinBuild returns the finished build that a reference means. progress may be nil.
func (s *Service) pinBuild(ctx context.Context, team, text string, progress io.Writer) (Build, func(), error) {
	ref := parseReference(text)
	if _, ok := builtin.Find(ref.name); ok && ref.team == "" && ref.tagOrDefault() == DefaultTag {
		if err := s.ensureBuiltin(ctx, ref.name, progress); err != nil {
			return Build{}, nil, err
		}
	}
	b, release, err := s.pinTagged(ctx, team, text)
	if err != nil {
		return Build{}, nil, err
	}
	if err := s.fetch(ctx, b); err != nil {
		release()
		return Build{}, nil, err
	}
	return b, release, nil
}

func (s *Service) pinTagged(ctx context.Context, team, text string) (Build, func(), error) {
	s.pinning.RLock()
	defer s.pinning.RUnlock()
	t, err := s.find(ctx, team, text)
	if err != nil {
		return Build{}, nil, err
	}
	ref := parseReference(text)
	b, ok := t.Tagged(ref.tagOrDefault())
	if !ok {
		return Build{}, nil, t.errNoTag(ref.tagOrDefault())
	}
	return b, s.layers.Pin(append([]string{b.SnapshotID}, b.Image.Layers...)...), nil
}

func (t Template) errNoTag(tag string) error {
	switch {
	case len(t.Tags) > 0:
		return sandbox.Errorf(sandbox.NotFound, "template %s has no tag %.140q: its tags are %v", t.Name, tag, slices.Sorted(maps.Keys(t.Tags)))
	case t.Latest().Status.Final():
		return sandbox.Errorf(sandbox.NotFound, "template %s has no finished build: build it again", t.Name)
	}
	return sandbox.Errorf(sandbox.NotFound, "template %s has no finished build yet: wait for it", t.Name)
}
