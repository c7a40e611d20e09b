package gateway

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"

	"torpor/internal/sandbox"
	"torpor/internal/wire/filesystempb"
	"torpor/internal/wire/processpb"
)

// maxWaitingSearches bounds the requests, as yet unauthenticated, that queue for the index.
const maxWaitingSearches = 256

// Records is the part of the store that finding a sandbox by its token needs.
type Records interface {
	SandboxIDs(ctx context.Context) ([]string, error)
	Sandbox(ctx context.Context, team, ref string) (sandbox.Sandbox, bool, error)
	// NewEvents returns a channel that closes when any sandbox next changes.
	NewEvents() <-chan struct{}
	// CatchUp has NewEvents tell of what other workers have done until now.
	CatchUp(ctx context.Context) error
}

// tokenIndex finds the sandbox of a request that does not name one, by trying every token. It
// keeps them in memory, where 10,000 take a millisecond or two, and searches for one request at a
// time, so that forgeries can occupy one core at most.
type tokenIndex struct {
	records Records
	queue   chan struct{}

	// turn guards the fields below.
	turn   chan struct{}
	tokens map[string]string
	// stale is closed when there may be sandboxes that tokens lacks.
	stale <-chan struct{}
}

func newTokenIndex(records Records) *tokenIndex {
	stale := make(chan struct{})
	close(stale)
	return &tokenIndex{
		records: records, queue: make(chan struct{}, maxWaitingSearches), turn: make(chan struct{}, 1),
		tokens: map[string]string{}, stale: stale,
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
		return x.find(r.Context(), func(token string) bool { return shows(r.Header, accessTokenHeader, token) }, errNotRunning)
	}
	s := signatureOf(r)
	if len(s.digest) != sha256.Size {
		return "", errBadSignature
	}
	return x.find(r.Context(), s.matcher(), errBadSignature)
}

func (x *tokenIndex) find(ctx context.Context, matches func(token string) bool, errNone error) (id string, err error) {
	select {
	case x.queue <- struct{}{}:
		defer func() { <-x.queue }()
	default:
		return "", sandbox.Errorf(sandbox.Exhausted, "too many signed URLs and tokens are being checked: try again")
	}
	select {
	case x.turn <- struct{}{}:
		defer func() { <-x.turn }()
	case <-ctx.Done():
		return "", ctx.Err()
	}
	for refreshed := false; ; refreshed = true {
		for id, token := range x.tokens {
			if matches(token) {
				return id, nil
			}
		}
		if refreshed {
			return "", errNone
		}
		if err := x.records.CatchUp(ctx); err != nil || !x.isStale() {
			return "", cmp.Or(err, errNone)
		}
		if err := x.refresh(ctx); err != nil {
			return "", fmt.Errorf("load tokens: %w", err)
		}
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

// refresh reads only the records that are new to it, since a token never changes.
func (x *tokenIndex) refresh(ctx context.Context) error {
	stale := x.records.NewEvents()
	ids, err := x.records.SandboxIDs(ctx)
	if err != nil {
		return err
	}
	current := make(map[string]string, len(ids))
	for _, id := range ids {
		if x.tokens[id] == "" {
			sb, _, err := x.records.Sandbox(ctx, "", id)
			if err != nil {
				return err
			}
			x.tokens[id] = sb.AccessToken
		}
		current[id] = x.tokens[id]
	}
	x.tokens, x.stale = current, stale
	return nil
}
