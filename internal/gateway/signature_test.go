package gateway

import (
	"crypto/sha256"
	"encoding/base64"
	"errors"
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
	for now, want := range map[int64]error{100: nil, 101: errExpired} {
		if got := s.check("token", time.Unix(now, 0)); !errors.Is(got, want) {
			t.Errorf("at %d: got %v, want %v", now, got, want)
		}
	}
	if got := claim(http.MethodGet, "a:read::", "a", "", "").check("", time.Unix(0, 0)); !errors.Is(got, errBadSignature) {
		t.Errorf("with no token: got %v", got)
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
		err := claim(method, path+":read:"+user+":token:"+expiry, gotPath, gotUser, gotExpiry).check("token", time.Unix(0, 0))
		if same := gotPath == path && gotUser == user && gotExpiry == expiry && !write; same != (err == nil) {
			t.Errorf("the request that was signed: %t, but the error is %v", same, err)
		}
	})
}
