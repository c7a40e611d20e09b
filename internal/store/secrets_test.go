package store

import (
	"strings"
	"testing"

	"torpor/internal/sandbox"
)

func secretsKeepTheirNamesAndLimit(t *testing.T, s *Store) {
	added := together(8, func(i int) error {
		name := string(rune('a' + i))
		_, err := s.AddSecret(t.Context(), Secret{ID: "sec_" + name, Team: "t", Name: name, Request: name}, 3)
		return err
	})
	expect(t, "secrets added", added, 3)
	page, _, err := s.Secrets(t.Context(), "t", 0, "")
	first := must(page, err)(t)[0]
	for _, again := range []Secret{{ID: "sec_x", Team: "t", Name: first.Name}, {ID: "sec_y", Team: "t", Name: "y", Request: first.Request}} {
		expect(t, "the secret that is there", must(s.AddSecret(t.Context(), again, 3))(t).ID, first.ID)
	}
	together(8, func(int) error {
		_, _, err := s.AmendSecret(t.Context(), first.ID, func(secret *Secret) { secret.Version++ })
		return err
	})
	rotated, _, err := s.Secret(t.Context(), "t", first.ID)
	expect(t, "rotations", must(rotated, err)(t).Version, 8)
	_, found, err := s.Secret(t.Context(), "another", first.ID)
	expect(t, "found by another team", must(found, err)(t), false)
}

func variablesInClearAreSealed(t *testing.T, s *Store) {
	env, image := map[string]string{"KEY": "clear"}, sandbox.Image{Env: map[string]string{"LANG": "C"}}
	sb := put(t, s, sandbox.Sandbox{ID: "a", Team: "t", Image: image, Env: env})
	check(t, s.Apply(t.Context(), Commit{Snapshot: &sandbox.Snapshot{ID: "b", Team: "t", Image: image, Env: env, Owner: sb.Owner}}))
	for range 2 {
		check(t, s.SealVariables(t.Context(), func(text string) string { return "\x00sealed." + strings.ToUpper(text) }))
	}
	sb, _, err := s.Sandbox(t.Context(), "", "a")
	expect(t, "the sandbox's", must(sb, err)(t).Env["KEY"]+sb.Image.Env["LANG"], "\x00sealed.CLEARC")
	snap, _, err := s.Snapshot(t.Context(), "", "b")
	expect(t, "the snapshot's", must(snap, err)(t).Env["KEY"], "\x00sealed.CLEAR")
}

func connectionsAddUpAndAreBounded(t *testing.T, s *Store) {
	at := func(second int, secrets ...string) sandbox.Connection {
		return sandbox.Connection{SandboxID: "a", Team: "t", Attempt: sandbox.Attempt{Time: instant(second), Port: 443}, Count: 1, Sent: 1 << 33, Secrets: secrets}
	}
	const kept = 3
	check(t, s.AddConnections(t.Context(), []sandbox.Connection{at(1), at(2), at(3, "y")}, kept))
	check(t, s.AddConnections(t.Context(), []sandbox.Connection{at(3, "x", "y"), at(4)}, kept))
	lines := must(s.Connections(t.Context(), "a", nil, 10))(t)
	expect(t, "lines kept", len(lines), kept)
	expect(t, "the line of two parts", []any{lines[1].Seq, lines[1].Count, lines[1].Sent, lines[1].Secrets}, []any{int64(3), int64(2), int64(1 << 34), []string{"x", "y"}})
	expect(t, "lines after it", len(must(s.Connections(t.Context(), "a", &lines[1].Seq, 10))(t)), 1)
	check(t, s.DeleteConnections(t.Context(), instant(4)))
	expect(t, "lines within the retention", len(must(s.Connections(t.Context(), "a", nil, 10))(t)), 1)
}
