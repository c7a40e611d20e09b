package proxy

import (
	"encoding/base64"
	"net/http"
	"slices"
	"strings"

	"torpor/internal/base/seal"
	"torpor/internal/sandbox"
)

const (
	// maxFilledBytes limits what one request's secrets add up to, however often it repeats a placeholder.
	maxFilledBytes = 256 << 10
	// minConcealed keeps a short value from being found in headers that only happen to hold its letters.
	minConcealed = 8
)

// filling puts secrets into the headers of one request.
type filling struct {
	find func(sandbox.SecretRef) (string, error)
	keys seal.Keys

	filled int
	// forced are the headers that E2B's rules set.
	forced http.Header
	// swaps are pairs of what was sent and what stands for it.
	swaps []string
}

func (f *filling) apply(rules *Rewrites, name string, port uint16, header http.Header) error {
	grants := rules.grantsFor(name, port)
	f.forced = http.Header{}
	for _, values := range header {
		for i := range values {
			var err error
			if values[i], err = f.fillGrants(grants, values[i]); err != nil {
				return err
			}
		}
	}
	for key, sealed := range rules.headersFor(name, port) {
		if err := f.setHeader(header, key, sealed); err != nil {
			return err
		}
	}
	return nil
}

// fillGrants looks inside Basic authentication too, which is how git and pip send a token.
func (f *filling) fillGrants(grants []grant, value string) (string, error) {
	scheme, encoded, _ := strings.Cut(value, " ")
	if strings.EqualFold(scheme, "Basic") {
		if decoded, err := base64.StdEncoding.DecodeString(strings.TrimSpace(encoded)); err == nil {
			filled, err := f.fillText(grants, string(decoded))
			if err != nil || filled == string(decoded) {
				return value, err
			}
			sent := base64.StdEncoding.EncodeToString([]byte(filled))
			f.swaps = append(f.swaps, sent, encoded)
			return scheme + " " + sent, nil
		}
	}
	return f.fillText(grants, value)
}

func (f *filling) fillText(grants []grant, text string) (string, error) {
	for _, g := range grants {
		placeholder := g.Placeholder()
		if uses := strings.Count(text, placeholder); uses > 0 {
			value, err := f.value(sandbox.SecretRef{Name: sandbox.SecretName(g.Secret), Granted: true}, placeholder, uses)
			if err != nil {
				return "", err
			}
			text = strings.ReplaceAll(text, placeholder, value)
		}
	}
	return text, nil
}

// setHeader applies one header of E2B's rules. As there, the request goes without it if its secret is gone.
func (f *filling) setHeader(header http.Header, key, sealed string) error {
	text, err := f.keys.Open(sealed)
	if err != nil {
		return sandbox.Errorf(sandbox.Conflict, "the rule for header %s cannot be read: %s", key, err.Error())
	}
	asked := slices.Equal(header.Values(key), []string{strings.Trim(text, " \t")})
	header.Del(key)
	if sandbox.HasRandomPlaceholder(text) && !asked {
		return nil
	}
	filled, err := sandbox.FillPlaceholders(text, func(ref sandbox.SecretRef) (string, error) { return f.value(ref, ref.Placeholder(), 1) })
	if err == nil {
		f.forced.Set(key, filled)
	} else if sandbox.KindOf(err) != sandbox.NotFound {
		return err
	}
	return nil
}

func (f *filling) value(ref sandbox.SecretRef, placeholder string, uses int) (string, error) {
	value, err := f.find(ref)
	if err != nil {
		return "", err
	}
	// Each use counts for at least a kilobyte, which also bounds the lookups.
	f.filled += uses * max(len(value), 1<<10)
	if f.filled > maxFilledBytes {
		return "", sandbox.Errorf(sandbox.TooLarge, "the request's headers use secrets too many times")
	}
	if len(value) >= minConcealed {
		f.swaps = append(f.swaps, value, placeholder)
	}
	return value, nil
}

// conceal puts the placeholders back in an answer's headers. Many hosts repeat a request's Origin or its id there.
func (f *filling) conceal(header http.Header) {
	for _, values := range header {
		for i := range values {
			for swap := range slices.Chunk(f.swaps, 2) {
				values[i] = strings.ReplaceAll(values[i], swap[0], swap[1])
			}
		}
	}
}
