package auth

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base32"
	"iter"
	"slices"
	"strconv"
	"time"

	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// A token opens one part of a sandbox or volume to a client that sends no key. Each key is shown
// tokens of its own, which are computed from the key's hash and a seed in the record. So no token
// is stored, revoking a key ends its tokens and no others, and a new seed ends them all.
//
// Torpor once showed every key the seed itself as the token. A seed therefore still works as one,
// until a key that may have seen it is revoked. Its holder cannot compute another key's token from
// it, since a key's hash never leaves the server.

// tokenBytes makes a token short enough for a DNS label that also holds a port and a sandbox's id.
const tokenBytes = 16

var tokenEncoding = base32.NewEncoding("abcdefghijklmnopqrstuvwxyz234567").WithPadding(base32.NoPadding)

// Scope is what a token opens. The zero Scope opens to no token.
type Scope struct {
	team, seed, purpose string
	// seedShownSince is zero if the seed was never shown as this scope's token.
	seedShownSince time.Time
}

// AccessScope covers a sandbox's commands and files.
func AccessScope(sb sandbox.Sandbox) Scope {
	return Scope{team: sb.Team, seed: sb.AccessSeed, purpose: "access", seedShownSince: sb.CreatedAt}
}

// TrafficScope covers all of a sandbox's ports.
func TrafficScope(sb sandbox.Sandbox) Scope {
	return Scope{team: sb.Team, seed: sb.TrafficSeed, purpose: "traffic", seedShownSince: sb.CreatedAt}
}

// PortScope covers one port, so that the URL of a web page does not open the database beside it.
func PortScope(sb sandbox.Sandbox, port int) Scope {
	return Scope{team: sb.Team, seed: sb.TrafficSeed, purpose: "port " + strconv.Itoa(port)}
}

// VolumeScope covers a volume's contents.
func VolumeScope(v store.Volume) Scope {
	return Scope{team: v.Team, seed: v.Token, purpose: "volume", seedShownSince: v.CreatedAt}
}

// deriver returns a function that computes a key's token. Sharing it between keys halves the work.
func (s Scope) deriver() func(keyHash string) string {
	mac := hmac.New(sha256.New, []byte(s.seed))
	var buffer []byte
	return func(keyHash string) string {
		buffer = append(append(append(buffer[:0], s.purpose...), 0), keyHash...)
		mac.Reset()
		mac.Write(buffer)
		buffer = mac.Sum(buffer[:0])
		return tokenEncoding.EncodeToString(buffer[:tokenBytes])
	}
}

// tokenHolders are the keys of one team that may be shown tokens.
type tokenHolders struct {
	// working is only appended to or replaced, so a copy of it may be read without the lock.
	working []store.Key
	// sawSeeds says that some key was shown seeds, and seedsRevokedAt is the last revocation of such a key.
	sawSeeds       bool
	seedsRevokedAt time.Time
}

// with takes in a key that is new, or newly revoked.
func (h tokenHolders) with(key store.Key) tokenHolders {
	if key.Role == sandbox.RoleReadOnly {
		return h
	}
	h.sawSeeds = h.sawSeeds || key.SawSeeds
	if key.RevokedAt.IsZero() {
		h.working = append(h.working, key)
		return h
	}
	h.working = slices.DeleteFunc(slices.Clone(h.working), func(other store.Key) bool { return other.ID == key.ID })
	if key.SawSeeds && key.RevokedAt.After(h.seedsRevokedAt) {
		h.seedsRevokedAt = key.RevokedAt
	}
	return h
}

func (k *Keys) holdersOf(team string) tokenHolders {
	k.mu.RLock()
	defer k.mu.RUnlock()
	return k.holders[team]
}

// Token returns the caller's own token. It is empty for a read-only key.
func (k *Keys) Token(ctx context.Context, scope Scope) string {
	return k.TokenOf(sandbox.ActorOf(ctx).KeyID, scope)
}

// TokenOf returns one key's token. It is empty unless that key may have one.
func (k *Keys) TokenOf(keyID string, scope Scope) string {
	for _, key := range k.holdersOf(scope.team).working {
		if key.ID == keyID && scope.seed != "" {
			return scope.deriver()(key.Hash)
		}
	}
	return ""
}

// Tokens yields every token that opens a scope now.
func (k *Keys) Tokens(scope Scope) iter.Seq[string] {
	return func(yield func(string) bool) {
		if scope.seed == "" {
			return
		}
		holders, derive := k.holdersOf(scope.team), scope.deriver()
		for _, key := range holders.working {
			if !yield(derive(key.Hash)) {
				return
			}
		}
		if holders.sawSeeds && holders.seedsRevokedAt.Before(scope.seedShownSince) {
			yield(scope.seed)
		}
	}
}

// Proof reports whether a request holds a token, or was signed with it. A nil Proof holds none.
type Proof func(token string) bool

// Shown is the Proof of a request that sends the token itself.
func Shown(shown string) Proof {
	if shown == "" {
		return nil
	}
	return func(token string) bool { return subtle.ConstantTimeCompare([]byte(shown), []byte(token)) == 1 }
}

// Credential is what a request offers to open a scope.
type Credential struct {
	Scope Scope
	Proof Proof
}

// Opens reports whether any of the credentials is valid, by the keys that this worker knows of.
func (k *Keys) Opens(credentials ...Credential) bool {
	for _, credential := range credentials {
		if credential.Proof == nil {
			continue
		}
		for token := range k.Tokens(credential.Scope) {
			if credential.Proof(token) {
				return true
			}
		}
	}
	return false
}

// Admit returns refusal unless one of the credentials is valid. Otherwise it returns a context that ends
// when a revocation leaves none that is valid, so that a stream does not outlast its token.
func (k *Keys) Admit(ctx context.Context, refusal error, credentials ...Credential) (context.Context, context.CancelFunc, error) {
	revocation := k.nextRevocation()
	if !k.Opens(credentials...) {
		if !slices.ContainsFunc(credentials, func(credential Credential) bool { return credential.Proof != nil }) {
			return nil, nil, refusal
		}
		// Another worker may just have made the token's key.
		if err := k.CatchUp(ctx); err != nil {
			return nil, nil, err
		}
		if !k.Opens(credentials...) {
			return nil, nil, refusal
		}
	}
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		for ctx.Err() == nil {
			select {
			case <-revocation:
				revocation = k.nextRevocation()
				if !k.Opens(credentials...) {
					cancel(errTokenRevoked)
				}
			case <-ctx.Done():
			}
		}
	}()
	return ctx, func() { cancel(nil) }, nil
}

var errTokenRevoked = sandbox.Errorf(sandbox.Unauthenticated, "this token ended when an API key was revoked: connect again with a working key")

// TokenEnded returns why a request was cut off, if that was the end of its token, and otherwise nil.
func TokenEnded(ctx context.Context) error {
	if cause := context.Cause(ctx); sandbox.KindOf(cause) == sandbox.Unauthenticated {
		return cause
	}
	return nil
}

// nextRevocation returns a channel that closes when any key is next revoked.
func (k *Keys) nextRevocation() <-chan struct{} {
	k.mu.RLock()
	defer k.mu.RUnlock()
	return k.revocation
}
