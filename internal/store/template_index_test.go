package store

import (
	"encoding/json"
	"errors"
	"fmt"
	"testing"
)

func TestTemplateIndex(t *testing.T) {
	for engine, database := range engines {
		t.Run(engine, func(t *testing.T) { templateIndex(t, database(t).open(t, "w1")) })
	}
}

func templateIndex(t *testing.T, s *Store) {
	ctx := t.Context()
	row := func(team, name string, age int, layers ...TemplateLayer) TemplateRow {
		for i := range layers {
			layers[i].MadeAt = instant(age)
		}
		record := must(json.Marshal(map[string]any{"id": name, "createdAt": instant(age), "stamp": "first"}))(t)
		return TemplateRow{ID: name, Team: team, Name: name, Record: record, Index: TemplateIndex{Stamp: "first", CreatedAt: instant(age), UpdatedAt: instant(age), Layers: layers}}
	}
	base := row("", "base", 0, TemplateLayer{ID: "debian", Bytes: 1000})
	a := row("t", "a", 1, TemplateLayer{ID: "debian", Bytes: 1000}, TemplateLayer{ID: "shared", Bytes: 100, Origin: "registry"}, TemplateLayer{Step: "run", ID: "old", Bytes: 10})
	b := row("t", "b", 2, TemplateLayer{ID: "shared", Bytes: 100}, TemplateLayer{Step: "run", ID: "new", Bytes: 1})
	b.Index.Unfinished, b.Index.ExpiresAt = 1, instant(5)
	for _, r := range []TemplateRow{base, a, b} {
		check(t, s.SwapTemplate(ctx, "", r, nil))
	}
	newest := func() string { return fmt.Sprint(s.StepLayer(ctx, "run")) }
	expect(t, "the team's bytes", must(s.TemplateBytes(ctx, "t"))(t), int64(111))
	expect(t, "the newest result of a step", newest(), "newtrue <nil>")
	expect(t, "the layer to evict first", must(s.TeamLayersByAge(ctx))(t)[0], "old")
	expect(t, "origins of a shared layer", len(must(s.LayerOrigins(ctx, "shared"))(t)), 2)
	expect(t, "origins of a cached step", len(must(s.LayerOrigins(ctx, "old"))(t)), 0)
	expect(t, "unfinished", must(s.UnfinishedTemplateRecords(ctx))(t), [][]byte{b.Record})
	expect(t, "expired too early", len(must(s.ExpiredTemplateRecords(ctx, instant(4)))(t)), 0)
	expect(t, "expired", must(s.ExpiredTemplateRecords(ctx, instant(5)))(t), [][]byte{b.Record})
	expect(t, "after a name", must(s.TeamTemplateRecords(ctx, "t", "a", 10))(t), [][]byte{b.Record})
	first, cursor, firstErr := s.NewestTemplateRecords(ctx, "t", 1, "")
	second, end, err := s.NewestTemplateRecords(ctx, "t", 1, cursor)
	check(t, errors.Join(firstErr, err))
	expect(t, "pages, newest first", fmt.Sprintf("%s%s%s", first, second, end), fmt.Sprintf("[%s][%s]", b.Record, a.Record))

	// A worker of an earlier version writes the record alone.
	expect(t, "unindexed at first", len(must(s.UnindexedTemplateRecords(ctx, ""))(t)), 0)
	check(t, s.exec(ctx, `UPDATE templates SET record = 'second' WHERE id = 'a'`))
	check(t, s.IndexTemplates(ctx, []TemplateRow{a}))
	expect(t, "unindexed", must(s.UnindexedTemplateRecords(ctx, ""))(t), [][]byte{[]byte("second")})
	a.Record, a.Index.Stamp = []byte("second"), "second"
	check(t, s.IndexTemplates(ctx, []TemplateRow{a}))
	expect(t, "unindexed at last", len(must(s.UnindexedTemplateRecords(ctx, ""))(t)), 0)

	version := must(s.TemplatesVersion(ctx))(t)
	check(t, s.DeleteTemplate(ctx, "b", string(b.Record), nil))
	expect(t, "the step once its newest build is gone", newest(), "oldtrue <nil>")
	expect(t, "layers left", len(must(s.TemplateLayers(ctx))(t)), 3)
	expect(t, "the version is the same", must(s.TemplatesVersion(ctx))(t) == version, false)
}
