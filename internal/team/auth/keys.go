// Package auth knows who is calling and what they may do: API keys, their tokens, roles, and each team's quota.
package auth

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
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

var (
	teamPattern   = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]{0,62}$`)
	secretPattern = regexp.MustCompile(`^e2b_[0-9a-fA-F]{40}$`)
)

// Keys holds every key and quota. It answers requests from memory and writes changes through to
// the store. In a cluster, Follow keeps it up with the other workers.
type Keys struct {
	store *store.Store

	// changing is held across each use of the store, so that requests with a known key, which take
	// only mu, never wait for it. Take it before mu. It guards the fields up to mu.
	changing sync.Mutex
	// keyChanges is the store's count as of the last read, which began at readAt and ended with readErr.
	keyChanges int64
	readAt     time.Time
	readErr    error
	// configured is the hash of the key that RegisterOperator was given.
	configured string

	mu     sync.RWMutex
	keys   []*knownKey // oldest first
	byHash map[string]*knownKey
	teams  map[string]*teamLimits
	// holders is by team. revocation is closed and replaced whenever a key is revoked.
	holders    map[string]tokenHolders
	revocation chan struct{}
}

type knownKey struct {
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
	k := &Keys{
		store: records, byHash: map[string]*knownKey{}, teams: map[string]*teamLimits{},
		holders: map[string]tokenHolders{}, revocation: make(chan struct{}),
	}
	if err := k.load(ctx); err != nil {
		return nil, fmt.Errorf("read keys: %w", err)
	}
	return k, nil
}

// RegisterOperator makes the secret that all of a cluster's workers were given an operator's key,
// unless one of them already has.
func (k *Keys) RegisterOperator(ctx context.Context, secret string) error {
	end, err := k.beginChange(ctx)
	if err != nil {
		return err
	}
	defer end()
	k.configured = hash(secret)
	switch key := k.byHash[k.configured]; {
	case key == nil:
		_, err = k.add(ctx, KeyRequest{Name: "cluster", Team: sandbox.DefaultTeam, Role: sandbox.RoleAdmin}, secret)
		return err
	case !key.RevokedAt.IsZero():
		return sandbox.Errorf(sandbox.Invalid, "TORPOR_OPERATOR_KEY is %s, which was revoked: give the workers a new one", key.ID)
	case !IsOperator(actorFor(key.Key)):
		return sandbox.Errorf(sandbox.Invalid, "TORPOR_OPERATOR_KEY is %s, a %s key of team %s: give the workers a new one", key.ID, key.Role, key.Team)
	}
	return nil
}

// EnsureOperator returns secret if it is an operator's working key, and otherwise makes one.
func (k *Keys) EnsureOperator(ctx context.Context, secret string) (string, error) {
	if actor, err := k.actorOf(ctx, secret); err == nil && IsOperator(actor) {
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
	end, err := k.beginChange(ctx)
	if err != nil {
		return store.Key{}, "", err
	}
	defer end()
	if k.count(func(key store.Key) bool { return key.Team == request.Team }) >= maxKeysPerTeam {
		return store.Key{}, "", sandbox.Errorf(sandbox.Exhausted, "team %s has %d keys: revoke one first", request.Team, maxKeysPerTeam)
	}

	random := make([]byte, secretBytes)
	_, _ = rand.Read(random) // It never fails.
	secret := secretPrefix + hex.EncodeToString(random)
	key, err := k.add(ctx, request, secret)
	if err != nil {
		return store.Key{}, "", err
	}
	return key, secret, nil
}

func (k *Keys) add(ctx context.Context, request KeyRequest, secret string) (store.Key, error) {
	key := store.Key{
		ID: sandbox.NewID("key"), Hash: hash(secret), Hint: secret[len(secret)-hintLen:],
		Name: request.Name, Team: request.Team, Role: request.Role, CreatedAt: now(),
	}
	if err := k.store.AddKey(context.WithoutCancel(ctx), key); err != nil {
		return store.Key{}, err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.remember(key)
	return key, nil
}

// List returns the keys that the caller manages, oldest first. A team narrows them.
func (k *Keys) List(ctx context.Context, team string) ([]store.Key, error) {
	if err := RequireAdmin(ctx); err != nil {
		return nil, err
	}
	if err := k.CatchUp(ctx); err != nil {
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

// Revoke ends a key and its tokens at once. It will not end the last key of an operator.
func (k *Keys) Revoke(ctx context.Context, id string) error {
	if err := RequireAdmin(ctx); err != nil {
		return err
	}
	end, err := k.beginChange(ctx)
	if err != nil {
		return err
	}
	defer end()
	index := slices.IndexFunc(k.keys, func(key *knownKey) bool { return key.ID == id && manages(ctx, key.Team) })
	if index < 0 {
		return sandbox.Errorf(sandbox.NotFound, "there is no key with that id: `torpor key ls` lists the ids")
	}
	key := k.keys[index]
	if !key.RevokedAt.IsZero() {
		return nil
	}
	if key.Hash == k.configured {
		return sandbox.Errorf(sandbox.Conflict, "%s is the workers' TORPOR_OPERATOR_KEY: give them another first", id)
	}
	operates := func(key store.Key) bool { return IsOperator(actorFor(key)) }
	if operates(key.Key) && k.count(operates) == 1 {
		return sandbox.Errorf(sandbox.Conflict, "%s is the operator's last key: make another with `torpor key create --role admin` first", id)
	}

	revoked := key.Key
	revoked.RevokedAt = now()
	if err := k.store.RevokeKey(context.WithoutCancel(ctx), id, revoked.RevokedAt); err != nil {
		return err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.remember(revoked)
	return nil
}

// remember takes in a key as the store has it. The caller holds k.mu.
func (k *Keys) remember(key store.Key) {
	known := k.byHash[key.Hash]
	if known == nil {
		known = &knownKey{Key: key, revoked: make(chan struct{})}
		known.RevokedAt = time.Time{}
		k.keys, k.byHash[key.Hash] = append(k.keys, known), known
		k.holders[key.Team] = k.holders[key.Team].with(known.Key)
	}
	if known.RevokedAt.IsZero() && !key.RevokedAt.IsZero() {
		known.RevokedAt = key.RevokedAt
		k.holders[key.Team] = k.holders[key.Team].with(known.Key)
		close(known.revoked)
		close(k.revocation)
		k.revocation = make(chan struct{})
	}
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
