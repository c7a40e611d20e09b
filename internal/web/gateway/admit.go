package gateway

import (
	"net/http"
	"strings"
	"time"

	"torpor/internal/sandbox"
	"torpor/internal/team/auth"
)

// This file decides which requests may use a sandbox.

var (
	errBadToken = sandbox.Errorf(sandbox.Unauthenticated,
		"invalid access token: send this sandbox's own in %s, or use a signed URL; if its key was revoked or it was rotated, connect again",
		accessTokenHeader)
	errNoTrafficToken = sandbox.Errorf(sandbox.Forbidden,
		"this port is private: send the sandbox's traffic token in the %s header", strings.ToLower(trafficTokenHeader))
	errNoSecret = sandbox.Errorf(sandbox.Forbidden,
		"this port is private: use the URL that `torpor url` prints now, or send the sandbox's traffic token in the %s header",
		strings.ToLower(trafficTokenHeader))
)

// admit returns the request under a context that ends with its token. Call done when it is served.
func (g *Gateway) admit(r *http.Request, sb sandbox.Sandbox, refusal error, credentials ...auth.Credential) (admitted *http.Request, done func(), err error) {
	ctx, stopRevocations, err := g.keys.Admit(r.Context(), refusal, credentials...)
	if err != nil {
		return nil, nil, err
	}
	ctx, stopRotations := g.manager.UntilRotated(ctx, sb)
	return r.WithContext(ctx), func() { stopRotations(); stopRevocations() }, nil
}

func (g *Gateway) admitToDataPlane(r *http.Request, sb sandbox.Sandbox) (admitted *http.Request, done func(), err error) {
	byToken := accessCredential(r, sb)
	if !isSigned(r) || g.keys.Opens(byToken) {
		return g.admit(r, sb, errBadToken, byToken)
	}
	signed := signatureOf(r)
	admitted, done, err = g.admit(r, sb, errBadSignature, auth.Credential{Scope: auth.AccessScope(sb), Proof: signed.matcher()})
	if err == nil && signed.expired(time.Now()) {
		done()
		return nil, nil, errExpired
	}
	return admitted, done, err
}

func (g *Gateway) admitToPort(r *http.Request, sb sandbox.Sandbox, to address) (admitted *http.Request, done func(), err error) {
	byTrafficToken := auth.Credential{Scope: auth.TrafficScope(sb), Proof: auth.Shown(r.Header.Get(trafficTokenHeader))}
	switch sb.Ports.Guard(to.port) {
	case sandbox.Unguarded:
		return r, func() {}, nil
	case sandbox.BySecretURL:
		return g.admit(r, sb, errNoSecret, auth.Credential{Scope: auth.PortScope(sb, to.port), Proof: auth.Shown(to.secret)}, byTrafficToken)
	}
	if to.port == sandbox.InterpreterPort {
		return g.admit(r, sb, errNoTrafficToken, byTrafficToken, accessCredential(r, sb))
	}
	return g.admit(r, sb, errNoTrafficToken, byTrafficToken)
}

func accessCredential(r *http.Request, sb sandbox.Sandbox) auth.Credential {
	return auth.Credential{Scope: auth.AccessScope(sb), Proof: auth.Shown(r.Header.Get(accessTokenHeader))}
}
