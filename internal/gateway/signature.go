package gateway

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"encoding"
	"encoding/base64"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"torpor/internal/sandbox"
)

// maxWaitingSearches bounds the requests, as yet unauthenticated, that queue for the index.
const maxWaitingSearches = 256

var (
	errBadSignature = sandbox.Errorf(sandbox.Unauthenticated, "invalid signature")
	errExpired      = sandbox.Errorf(sandbox.Unauthenticated, "signature is already expired") // clients compare these words
)

// signature is the claim of a signed URL: a SHA-256 over prefix, a sandbox's token, and expiry.
type signature struct {
	prefix, expiry string
	digest         []byte
}

func isSigned(r *http.Request) bool { return r.URL.Path == filesPath && r.URL.Query().Has("signature") }

func signatureOf(r *http.Request) signature {
	query, operation := r.URL.Query(), "write"
	if r.Method == http.MethodGet || r.Method == http.MethodHead {
		operation = "read"
	}
	s := signature{prefix: query.Get("path") + ":" + operation + ":" + query.Get("username") + ":", expiry: query.Get("signature_expiration")}
	// With a colon in the user's name, a URL signed for one path could be read as one for another.
	if encoded, ok := strings.CutPrefix(query.Get("signature"), "v1_"); ok && !strings.Contains(query.Get("username"), ":") {
		// A plus that was not escaped arrives as a space.
		s.digest, _ = base64.RawStdEncoding.DecodeString(strings.ReplaceAll(encoded, " ", "+"))
	}
	return s
}

// matcher returns a test of tokens. It hashes the prefix once, however many it is given.
func (s signature) matcher() func(token string) bool {
	hash := sha256.New()
	hash.Write([]byte(s.prefix))
	state, _ := hash.(encoding.BinaryMarshaler).MarshalBinary() //nolint:errcheck,forcetypeassert // sha256 promises it
	var rest, sum []byte
	return func(token string) bool {
		_ = hash.(encoding.BinaryUnmarshaler).UnmarshalBinary(state) //nolint:errcheck,forcetypeassert // likewise
		if rest = append(rest[:0], token...); s.expiry != "" {
			rest = append(append(rest, ':'), s.expiry...)
		}
		hash.Write(rest)
		sum = hash.Sum(sum[:0])
		return token != "" && subtle.ConstantTimeCompare(sum, s.digest) == 1
	}
}

func (s signature) check(token string, now time.Time) error {
	if !s.matcher()(token) {
		return errBadSignature
	}
	if s.expiry == "" {
		return nil
	}
	if expiry, err := strconv.ParseInt(s.expiry, 10, 64); err != nil || expiry < now.Unix() {
		return errExpired
	}
	return nil
}

// Records is the part of the store that finding a URL's signer needs.
type Records interface {
	SandboxIDs(ctx context.Context) ([]string, error)
	Sandbox(ctx context.Context, team, ref string) (sandbox.Sandbox, bool, error)
	// NewEvents returns a channel that closes when any sandbox next changes.
	NewEvents() <-chan struct{}
}

// signerIndex finds the sandbox of a signed URL that does not name one, by trying every token. It
// keeps them in memory, where 10,000 take a millisecond or two, and searches for one request at a
// time, so that forged URLs can occupy one core at most.
type signerIndex struct {
	records Records
	queue   chan struct{}

	// turn guards the fields below.
	turn   chan struct{}
	tokens map[string]string
	// stale is closed when there may be sandboxes that tokens lacks.
	stale <-chan struct{}
}

func newSignerIndex(records Records) *signerIndex {
	stale := make(chan struct{})
	close(stale)
	return &signerIndex{
		records: records, queue: make(chan struct{}, maxWaitingSearches), turn: make(chan struct{}, 1),
		tokens: map[string]string{}, stale: stale,
	}
}

func (x *signerIndex) find(ctx context.Context, s signature) (id string, err error) {
	if len(s.digest) != sha256.Size {
		return "", errBadSignature
	}
	select {
	case x.queue <- struct{}{}:
		defer func() { <-x.queue }()
	default:
		return "", sandbox.Errorf(sandbox.Exhausted, "too many signed URLs are being checked: try again")
	}
	select {
	case x.turn <- struct{}{}:
		defer func() { <-x.turn }()
	case <-ctx.Done():
		return "", ctx.Err()
	}
	matches := s.matcher()
	for refreshed := false; ; refreshed = true {
		for id, token := range x.tokens {
			if matches(token) {
				return id, nil
			}
		}
		if refreshed || !x.isStale() {
			return "", errBadSignature
		}
		if err := x.refresh(ctx); err != nil {
			return "", fmt.Errorf("load tokens: %w", err)
		}
	}
}

func (x *signerIndex) isStale() bool {
	select {
	case <-x.stale:
		return true
	default:
		return false
	}
}

// refresh reads only the records that are new to it, since a token never changes.
func (x *signerIndex) refresh(ctx context.Context) error {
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
