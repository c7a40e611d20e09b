package gateway

import (
	"crypto/sha256"
	"crypto/subtle"
	"encoding"
	"encoding/base64"
	"net/http"
	"strconv"
	"strings"
	"time"

	"torpor/internal/sandbox"
)

var (
	errBadSignature = sandbox.Errorf(sandbox.Unauthenticated, "invalid signature")
	errExpired      = sandbox.Errorf(sandbox.Unauthenticated, "signature is already expired") // Clients compare these words.
)

// signature is the proof in a signed URL: a SHA-256 over prefix, a sandbox's token, and expiry.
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
	state, _ := hash.(encoding.BinaryMarshaler).MarshalBinary()
	var rest, sum []byte
	return func(token string) bool {
		_ = hash.(encoding.BinaryUnmarshaler).UnmarshalBinary(state)
		rest = append(rest[:0], token...)
		if s.expiry != "" {
			rest = append(append(rest, ':'), s.expiry...)
		}
		hash.Write(rest)
		sum = hash.Sum(sum[:0])
		return token != "" && subtle.ConstantTimeCompare(sum, s.digest) == 1
	}
}

func (s signature) expired(now time.Time) bool {
	expiry, err := strconv.ParseInt(s.expiry, 10, 64)
	return s.expiry != "" && (err != nil || expiry < now.Unix())
}
