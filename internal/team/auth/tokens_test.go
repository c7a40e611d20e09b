package auth

import (
	"path/filepath"
	"testing"
	"time"

	"torpor/internal/sandbox"
	"torpor/internal/store"
)

func TestASeedWorksUntilAKeyThatSawItIsRevoked(t *testing.T) {
	ctx := sandbox.AsSystem(t.Context())
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	records, err := store.Open(ctx, filepath.Join(t.TempDir(), "records.db"))
	check(err)
	defer records.Close()
	// An earlier Torpor stored these rows, which do not say whether their keys saw seeds.
	row := func(id string, role sandbox.Role, revokedAt any) store.Row {
		return store.Row{"id": id, "hash": hash(id), "hint": "", "name": "", "team": "red", "role": string(role), "created_at": 1, "revoked_at": revokedAt}
	}
	leftAt := time.Now().Add(-time.Hour)
	check(records.ImportRows(ctx, "api_keys", []store.Row{
		row("stayer", sandbox.RoleMember, nil), row("leaver", sandbox.RoleMember, nil), row("reader", sandbox.RoleReadOnly, nil),
		row("left", sandbox.RoleMember, leftAt.UnixMicro()),
	}))
	keys, err := Open(ctx, records)
	check(err)
	later, _, err := keys.Create(ctx, KeyRequest{Team: "red"})
	check(err)

	sb := sandbox.Sandbox{Team: "red", Seeds: sandbox.NewSeeds(), CreatedAt: leftAt.Add(time.Minute)}
	older := sb
	older.CreatedAt = leftAt.Add(-time.Minute)
	wantOpens := func(what string, scope Scope, token string, want bool) {
		t.Helper()
		if got := keys.Opens(Credential{scope, Shown(token)}); got != want {
			t.Errorf("%s: opens = %t, want %t", what, got, want)
		}
	}
	wantOpens("a seed", AccessScope(sb), sb.AccessSeed, true)
	wantOpens("a seed that a key saw before its revocation", AccessScope(older), sb.AccessSeed, false)
	wantOpens("a seed in a port's URL", PortScope(sb, 80), sb.TrafficSeed, false)
	wantOpens("a read-only key's token", AccessScope(sb), AccessScope(sb).deriver()(hash("reader")), false)

	check(keys.Revoke(ctx, later.ID))
	check(keys.Revoke(ctx, "reader"))
	keys, err = Open(ctx, records)
	check(err)
	wantOpens("a seed that the revoked keys never saw", AccessScope(sb), sb.AccessSeed, true)

	stayers := keys.TokenOf("stayer", AccessScope(sb))
	check(keys.Revoke(ctx, "leaver"))
	wantOpens("a seed that the revoked key saw", AccessScope(sb), sb.AccessSeed, false)
	wantOpens("another key's own token", AccessScope(sb), stayers, true)
}
