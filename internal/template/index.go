package template

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"torpor/internal/store"
)

// row returns the template as the store keeps it, given its JSON.
func (t Template) row(record []byte) store.TemplateRow {
	index := store.TemplateIndex{
		Stamp: fmt.Sprintf(`"updatedAt":%q`, t.UpdatedAt.Format(time.RFC3339Nano)), CreatedAt: t.CreatedAt, UpdatedAt: t.UpdatedAt,
		Unfinished: t.unfinishedBuilds(),
	}
	for _, b := range t.cachedBuilds(time.Now()) {
		hold := func(step, id, origin string) {
			index.Layers = append(index.Layers, store.TemplateLayer{Step: step, ID: id, Bytes: b.LayerBytes[id], MadeAt: b.FinishedAt, Origin: origin})
		}
		for step, id := range b.Cache {
			hold(step, id, "")
		}
		if b.Status != Ready {
			index.ExpiresAt = b.FinishedAt.Add(failedCacheLife) // The oldest comes last.
			continue
		}
		for _, id := range b.Image.Layers {
			var text []byte
			if origin, found := b.Origins[id]; found {
				text, _ = json.Marshal(origin) // It has only strings and numbers.
			}
			hold("", id, string(text))
		}
		if b.SnapshotID != "" {
			hold("", b.SnapshotID, "")
		}
	}
	return store.TemplateRow{ID: t.ID, Team: t.Team, Name: t.Name, Record: record, Index: index}
}

func (t Template) unfinishedBuilds() (count int) {
	for _, b := range t.Builds {
		if !b.Status.Final() {
			count++
		}
	}
	return count
}

// index renews the index of the records from one of the store's queries, and returns the last one's id.
func (s *Service) index(ctx context.Context, records [][]byte, err error) (last string, _ error) {
	templates, err := parseRecords(records, err)
	if err != nil {
		return "", err
	}
	rows := make([]store.TemplateRow, len(templates))
	for i, t := range templates {
		rows[i], last = t.row(records[i]), t.ID
	}
	return last, s.options.Store.IndexTemplates(ctx, rows)
}

// indexUnindexed reads every record. It is needed at a start, and in a cluster before anything is
// removed, since a worker of an earlier version writes records without their index.
func (s *Service) indexUnindexed(ctx context.Context) error {
	for after := ""; ; {
		records, err := s.options.Store.UnindexedTemplateRecords(ctx, after)
		if after, err = s.index(ctx, records, err); err != nil || after == "" {
			return err
		}
	}
}

// indexExpired lets go of the steps of builds that failed long ago.
func (s *Service) indexExpired(ctx context.Context) error {
	records, err := s.options.Store.ExpiredTemplateRecords(ctx, time.Now())
	_, err = s.index(ctx, records, err)
	return err
}

// recordedStep is build.Cache's Recorded.
func (s *Service) recordedStep(ctx context.Context, key string) (id string, found bool, release func(), err error) {
	s.pinning.RLock()
	id, found, err = s.options.Store.StepLayer(ctx, key)
	release = s.layers.Pin(id)
	s.pinning.RUnlock()
	if found && !s.layers.Has(id) && s.options.Archive != nil {
		_ = s.options.Archive.FetchLayers(ctx, []string{id}) // If that fails, the step runs again.
	}
	return id, found, release, err
}
