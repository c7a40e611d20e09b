package gateway

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"math"
	"net/http"
	"slices"
	"strings"

	"torpor/internal/guest/wire/filesystempb"
	"torpor/internal/guest/wire/processpb"
	"torpor/internal/sandbox"
	"torpor/internal/team/auth"
)

// maxWaitingSearches bounds the requests, as yet unauthenticated, that queue for the index.
const maxWaitingSearches = 256

// Records is the part of the store that finding a sandbox by its token needs.
type Records interface {
	SandboxIDs(ctx context.Context) ([]string, error)
	Sandbox(ctx context.Context, team, ref string) (sandbox.Sandbox, bool, error)
	UpdatedSandboxes(ctx context.Context, after int64) (ids []string, next int64, err error)
	// NewEvents returns a channel that closes when any sandbox next changes.
	NewEvents() <-chan struct{}
	// CatchUp makes NewEvents report what other workers have done so far.
	CatchUp(ctx context.Context) error
}

// tokenIndex finds the sandbox of a request that does not name one, by trying every token. It does
// not say whether that token still works.
//
// It first tries the likely tokens, which it keeps in memory, where 10,000 take a millisecond or
// two. Only then does it compute every key's token for every sandbox. Each of the two searches
// serves one request at a time, so forgeries cannot occupy every core, and the slow search never
// holds up the quick one.
type tokenIndex struct {
	records Records
	keys    *auth.Keys
	queue   semaphore
	// slowTurn is held for the search through every key.
	slowTurn semaphore

	// turn guards the fields below.
	turn    semaphore
	entries map[string]indexEntry
	// seq is the last event that entries has taken in, and stale is closed when there are later ones.
	seq   int64
	stale <-chan struct{}
}

type indexEntry struct {
	scope auth.Scope
	// likely holds the token of the sandbox's creator, and those that the slow search has found.
	likely []string
}

// semaphore can be waited for under a context.
type semaphore chan struct{}

func (s semaphore) acquire(ctx context.Context) error {
	select {
	case s <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s semaphore) release() { <-s }

func newTokenIndex(records Records, keys *auth.Keys) *tokenIndex {
	stale := make(chan struct{})
	close(stale)
	return &tokenIndex{
		records: records, keys: keys, queue: make(semaphore, maxWaitingSearches), slowTurn: make(semaphore, 1), turn: make(semaphore, 1),
		entries: map[string]indexEntry{}, stale: stale,
		seq: math.MaxInt64, // No past event matters to an empty index.
	}
}

// showsOnlyToken matches the data-plane calls that E2B's clients of 2025 send without routing headers.
func showsOnlyToken(r *http.Request) bool {
	if r.Header.Get(accessTokenHeader) == "" {
		return false
	}
	path := r.URL.Path
	return path == filesPath || path == "/health" ||
		strings.HasPrefix(path, "/"+processpb.ProcessName+"/") || strings.HasPrefix(path, "/"+filesystempb.FilesystemName+"/")
}

// sandboxOf returns the sandbox whose token a request shows, or was signed with.
func (x *tokenIndex) sandboxOf(r *http.Request) (id string, err error) {
	if !isSigned(r) {
		return x.find(r.Context(), auth.Shown(r.Header.Get(accessTokenHeader)), errNotRunning)
	}
	s := signatureOf(r)
	if len(s.digest) != sha256.Size {
		return "", errBadSignature
	}
	return x.find(r.Context(), s.matcher(), errBadSignature)
}

func (x *tokenIndex) find(ctx context.Context, proof auth.Proof, errNone error) (id string, err error) {
	select {
	case x.queue <- struct{}{}:
		defer x.queue.release()
	default:
		return "", sandbox.Errorf(sandbox.Exhausted, "too many signed URLs and tokens are being checked: try again")
	}
	if id, err := x.findAmongLikely(ctx, proof); id != "" || err != nil {
		return id, err
	}
	if id, err := x.findAmongAll(ctx, proof); id != "" || err != nil {
		return id, err
	}
	return "", errNone
}

// findAmongLikely leaves the index up to date if it finds nothing.
func (x *tokenIndex) findAmongLikely(ctx context.Context, proof auth.Proof) (id string, err error) {
	if err := x.turn.acquire(ctx); err != nil {
		return "", err
	}
	defer x.turn.release()
	for refreshed := false; ; refreshed = true {
		for id, entry := range x.entries {
			if slices.ContainsFunc(entry.likely, proof) {
				return id, nil
			}
		}
		if refreshed {
			return "", nil
		}
		if err := x.records.CatchUp(ctx); err != nil || !x.isStale() {
			return "", err
		}
		if err := x.refresh(ctx); err != nil {
			return "", fmt.Errorf("load tokens: %w", err)
		}
	}
}

func (x *tokenIndex) findAmongAll(ctx context.Context, proof auth.Proof) (id string, err error) {
	if err := x.keys.CatchUp(ctx); err != nil {
		return "", err
	}
	if err := x.slowTurn.acquire(ctx); err != nil {
		return "", err
	}
	defer x.slowTurn.release()
	var entries map[string]indexEntry
	if err := x.inTurn(ctx, func() { entries = maps.Clone(x.entries) }); err != nil {
		return "", err
	}
	for id, entry := range entries {
		for token := range x.keys.Tokens(entry.scope) {
			if proof(token) {
				return id, x.inTurn(ctx, func() { x.remember(id, token) })
			}
		}
		if ctx.Err() != nil {
			break
		}
	}
	return "", ctx.Err()
}

func (x *tokenIndex) inTurn(ctx context.Context, work func()) error {
	if err := x.turn.acquire(ctx); err != nil {
		return err
	}
	defer x.turn.release()
	work()
	return nil
}

func (x *tokenIndex) remember(id, token string) {
	if entry, ok := x.entries[id]; ok && !slices.Contains(entry.likely, token) {
		entry.likely = append(entry.likely, token)
		x.entries[id] = entry
	}
}

func (x *tokenIndex) isStale() bool {
	select {
	case <-x.stale:
		return true
	default:
		return false
	}
}

// refresh reads only the records that are new, or whose tokens may have been rotated.
func (x *tokenIndex) refresh(ctx context.Context) error {
	stale := x.records.NewEvents()
	updated, seq, err := x.records.UpdatedSandboxes(ctx, x.seq)
	if err != nil {
		return err
	}
	for _, id := range updated {
		delete(x.entries, id)
	}
	x.seq = seq
	ids, err := x.records.SandboxIDs(ctx)
	if err != nil {
		return err
	}
	current := make(map[string]indexEntry, len(ids))
	for _, id := range ids {
		if _, ok := x.entries[id]; !ok {
			sb, _, err := x.records.Sandbox(ctx, "", id)
			if err != nil {
				return err
			}
			// In an old record, which names no creator, the seed itself is the token.
			scope := auth.AccessScope(sb)
			x.entries[id] = indexEntry{scope: scope, likely: []string{cmp.Or(x.keys.TokenOf(sb.CreatorKey, scope), sb.AccessSeed)}}
		}
		current[id] = x.entries[id]
	}
	x.entries, x.stale = current, stale
	return nil
}
