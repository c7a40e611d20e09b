package gateway

import (
	"crypto/sha256"
	"encoding/base64"
	"net/http"
	"net/url"
	"testing"
	"time"
)

func claim(method, signed, path, user, expiry string) signature {
	sum := sha256.Sum256([]byte(signed))
	query := url.Values{
		"path": {path}, "username": {user}, "signature_expiration": {expiry},
		"signature": {"v1_" + base64.RawStdEncoding.EncodeToString(sum[:])},
	}
	return signatureOf(&http.Request{Method: method, URL: &url.URL{RawQuery: query.Encode()}})
}

func TestSignatureExpires(t *testing.T) {
	s := claim(http.MethodGet, "a:read::token:100", "a", "", "100")
	for now, want := range map[int64]bool{100: false, 101: true} {
		if got := s.expired(time.Unix(now, 0)); got != want {
			t.Errorf("at %d: got %v, want %v", now, got, want)
		}
	}
	if claim(http.MethodGet, "a:read::", "a", "", "").matcher()("") {
		t.Error("a signature with no token matches")
	}
}

// The signed text has no escapes, so a colon must not let one request pass for another.
func FuzzSignatureCoversOneRequest(f *testing.F) {
	const path, user, expiry = "a:write:b", "user", "100"
	f.Add(path, user, expiry, false)
	f.Add(path, user, expiry, true)
	f.Add(path, user, "", false)
	f.Add("a", "b:read:user", expiry, true)
	f.Fuzz(func(t *testing.T, gotPath, gotUser, gotExpiry string, write bool) {
		method := http.MethodGet
		if write {
			method = http.MethodPost
		}
		matches := claim(method, path+":read:"+user+":token:"+expiry, gotPath, gotUser, gotExpiry).matcher()("token")
		if same := gotPath == path && gotUser == user && gotExpiry == expiry && !write; same != matches {
			t.Errorf("the request that was signed: %t, but it matches: %t", same, matches)
		}
	})
}
