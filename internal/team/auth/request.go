package auth

import (
	"context"
	"net/http"
	"slices"
	"strings"

	"torpor/internal/cluster/detour"
	"torpor/internal/sandbox"
)

var errRevoked = sandbox.Errorf(sandbox.Unauthenticated, "this API key was revoked: ask your team's admin for another")

// Authenticate returns who sent the request, by its X-API-Key or bearer token, and counts the
// request against that team's rate quota.
func (k *Keys) Authenticate(r *http.Request) (sandbox.Actor, error) {
	actor, err := k.actorOf(r.Context(), secretOf(r))
	if err != nil {
		return sandbox.Actor{}, err
	}
	if route := detour.Of(r.Context()); route != nil && (route.From != "" || route.Retried) {
		return actor, nil // It was counted when it first came.
	}
	if err := k.spendRequest(actor.Team); err != nil {
		return sandbox.Actor{}, err
	}
	return actor, nil
}

// UntilRevoked returns a context of an authenticated request that also ends if its key is revoked,
// so that a long stream does not outlast the key.
func (k *Keys) UntilRevoked(r *http.Request) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(r.Context())
	if key := k.keyOf(secretOf(r)); key != nil {
		go func() {
			select {
			case <-key.revoked:
				cancel(errRevoked)
			case <-ctx.Done():
			}
		}()
	}
	return ctx, func() { cancel(nil) }
}

// Revoked reports whether the key with that id is known to be revoked.
func (k *Keys) Revoked(id string) bool {
	k.mu.RLock()
	defer k.mu.RUnlock()
	return slices.ContainsFunc(k.keys, func(key *knownKey) bool { return key.ID == id && !key.RevokedAt.IsZero() })
}

func (k *Keys) keyOf(secret string) *knownKey {
	k.mu.RLock()
	defer k.mu.RUnlock()
	return k.byHash[hash(secret)]
}

func (k *Keys) actorOf(ctx context.Context, secret string) (sandbox.Actor, error) {
	if secret == "" {
		return sandbox.Actor{}, sandbox.Errorf(sandbox.Unauthenticated,
			"no API key was sent: put one in X-API-Key or Authorization: Bearer; `torpor env` on the server prints one")
	}
	key := k.keyOf(secret)
	if key == nil && secretPattern.MatchString(secret) { // Another worker may just have made it.
		err := k.CatchUp(ctx)
		if key = k.keyOf(secret); key == nil && err != nil {
			return sandbox.Actor{}, err
		}
	}
	k.mu.RLock()
	defer k.mu.RUnlock()
	switch {
	case key == nil:
		return sandbox.Actor{}, sandbox.Errorf(sandbox.Unauthenticated, "this server does not know that API key: `torpor env` on the server prints one")
	case !key.RevokedAt.IsZero():
		return sandbox.Actor{}, errRevoked
	}
	return actorFor(key.Key), nil
}

func secretOf(r *http.Request) string {
	if secret := r.Header.Get("X-Api-Key"); secret != "" {
		return secret
	}
	if scheme, secret, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(secret)
	}
	// A browser can set no other header of a WebSocket, and a URL would end up in logs.
	for protocol := range strings.SplitSeq(r.Header.Get("Sec-Websocket-Protocol"), ",") {
		if secret, found := strings.CutPrefix(strings.TrimSpace(protocol), "torpor.key."); found {
			return secret
		}
	}
	return ""
}
