// Package auth knows who is calling and what they may do: API keys, roles, and each team's quota.
package auth

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"

	"torpor/internal/sandbox"
	"torpor/internal/store"
)

const (
	// E2B's clients refuse a key of any other shape.
	secretPrefix = "e2b_"
	secretBytes  = 20

	hintLen        = 4
	maxNameLen     = 100
	maxKeysPerTeam = 1000
)

var teamPattern = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]{0,62}$`)

// Keys holds every key and quota. It answers requests from memory and writes changes through to
// the store.
type Keys struct {
	store *store.Store

	// changing is held across each write to the store, so that requests, which take only mu,
	// never wait for the disk. Take it before mu.
	changing sync.Mutex

	mu     sync.RWMutex
	keys   []*heldKey // oldest first
	byHash map[string]*heldKey
	teams  map[string]*teamLimits
}

type heldKey struct {
	store.Key

	// revoked is closed when RevokedAt is set.
	revoked chan struct{}
}

// KeyRequest asks for a key. The team defaults to the caller's, and the role to member.
type KeyRequest struct {
	Name string
	Team string
	Role sandbox.Role
}

// Open loads the keys and quotas in records.
func Open(ctx context.Context, records *store.Store) (*Keys, error) {
	stored, err := records.Keys(ctx)
	if err != nil {
		return nil, err
	}
	k := &Keys{store: records, byHash: map[string]*heldKey{}, teams: map[string]*teamLimits{}}
	for _, key := range stored {
		if k.teams[key.Team] == nil {
			quota, err := records.Quota(ctx, key.Team)
			if err != nil {
				return nil, err
			}
			k.teams[key.Team] = newTeamLimits(quota)
		}
		k.hold(key)
	}
	return k, nil
}

// EnsureOperator returns secret if it is an operator's working key, and otherwise makes one.
func (k *Keys) EnsureOperator(ctx context.Context, secret string) (string, error) {
	if actor, err := k.actorOf(secret); err == nil && IsOperator(actor) {
		return secret, nil
	}
	_, secret, err := k.Create(sandbox.AsSystem(ctx), KeyRequest{Name: "local", Team: sandbox.DefaultTeam, Role: sandbox.RoleAdmin})
	return secret, err
}

// Create makes a key and returns its secret, which is kept nowhere.
func (k *Keys) Create(ctx context.Context, request KeyRequest) (store.Key, string, error) {
	if err := request.complete(ctx); err != nil {
		return store.Key{}, "", err
	}
	k.changing.Lock()
	defer k.changing.Unlock()
	if k.count(func(key store.Key) bool { return key.Team == request.Team }) >= maxKeysPerTeam {
		return store.Key{}, "", sandbox.Errorf(sandbox.Exhausted, "team %s has %d keys: revoke one first", request.Team, maxKeysPerTeam)
	}

	random := make([]byte, secretBytes)
	_, _ = rand.Read(random) // It never fails.
	secret := secretPrefix + hex.EncodeToString(random)
	key := store.Key{
		ID: sandbox.NewID("key"), Hash: hash(secret), Hint: secret[len(secret)-hintLen:],
		Name: request.Name, Team: request.Team, Role: request.Role, CreatedAt: now(),
	}
	if err := k.store.AddKey(context.WithoutCancel(ctx), key); err != nil {
		return store.Key{}, "", err
	}
	k.hold(key)
	return key, secret, nil
}

// List returns the keys that the caller manages, oldest first. A team narrows them.
func (k *Keys) List(ctx context.Context, team string) ([]store.Key, error) {
	if err := RequireAdmin(ctx); err != nil {
		return nil, err
	}
	k.mu.RLock()
	defer k.mu.RUnlock()
	var keys []store.Key
	for _, key := range k.keys {
		if manages(ctx, key.Team) && (team == "" || team == key.Team) {
			keys = append(keys, key.Key)
		}
	}
	return keys, nil
}

// Revoke ends a key at once. It will not end the last key of an operator.
func (k *Keys) Revoke(ctx context.Context, id string) error {
	if err := RequireAdmin(ctx); err != nil {
		return err
	}
	k.changing.Lock()
	defer k.changing.Unlock()
	index := slices.IndexFunc(k.keys, func(key *heldKey) bool { return key.ID == id && manages(ctx, key.Team) })
	if index < 0 {
		return sandbox.Errorf(sandbox.NotFound, "there is no key with that id: `torpor key ls` lists the ids")
	}
	key := k.keys[index]
	if !key.RevokedAt.IsZero() {
		return nil
	}
	operates := func(key store.Key) bool { return IsOperator(actorFor(key)) }
	if operates(key.Key) && k.count(operates) == 1 {
		return sandbox.Errorf(sandbox.Conflict, "%s is the operator's last key: make another with `torpor key create --role admin` first", id)
	}

	at := now()
	if err := k.store.RevokeKey(context.WithoutCancel(ctx), id, at); err != nil {
		return err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	key.RevokedAt = at
	close(key.revoked)
	return nil
}

func (k *Keys) hold(key store.Key) {
	k.mu.Lock()
	defer k.mu.Unlock()
	held := &heldKey{Key: key, revoked: make(chan struct{})}
	k.keys = append(k.keys, held)
	k.byHash[key.Hash] = held
	if k.teams[key.Team] == nil {
		k.teams[key.Team] = newTeamLimits(store.Quota{})
	}
}

// count returns how many working keys match. The caller holds k.changing.
func (k *Keys) count(match func(store.Key) bool) int {
	count := 0
	for _, key := range k.keys {
		if key.RevokedAt.IsZero() && match(key.Key) {
			count++
		}
	}
	return count
}

// complete fills in the defaults, and checks the request and the caller's right to make it.
func (r *KeyRequest) complete(ctx context.Context) error {
	if err := RequireAdmin(ctx); err != nil {
		return err
	}
	if r.Team == "" {
		r.Team = sandbox.ActorOf(ctx).Team
	}
	if r.Role == "" {
		r.Role = sandbox.RoleMember
	}
	switch {
	case !manages(ctx, r.Team):
		return RequireOperator(ctx)
	case !teamPattern.MatchString(r.Team):
		return sandbox.Errorf(sandbox.Invalid, "%.70q is not a team name: use up to 63 lower-case letters, digits, dots, dashes and underscores", r.Team)
	case r.Role != sandbox.RoleAdmin && r.Role != sandbox.RoleMember && r.Role != sandbox.RoleReadOnly:
		return sandbox.Errorf(sandbox.Invalid, "%.40q is not a role: use admin, member or read-only", r.Role)
	case len(r.Name) > maxNameLen || strings.ContainsFunc(r.Name, unicode.IsControl):
		return sandbox.Errorf(sandbox.Invalid, "a key's name is one line of at most %d bytes", maxNameLen)
	}
	return nil
}

func manages(ctx context.Context, team string) bool {
	actor := sandbox.ActorOf(ctx)
	return IsOperator(actor) || actor.Sees(team)
}

func actorFor(key store.Key) sandbox.Actor {
	return sandbox.Actor{Team: key.Team, KeyID: key.ID, Role: key.Role}
}

// hash needs neither salt nor stretching, since a secret is 160 random bits.
func hash(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:])
}

func now() time.Time { return time.Now().UTC().Truncate(time.Microsecond) }
