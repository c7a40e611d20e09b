package oci

import (
	"context"
	"io"
	"net/http"
	"time"

	"torpor/internal/base/units"
	"torpor/internal/sandbox"
)

// LimitStalls returns a transport whose responses fail when a read of their body has waited for limit.
func LimitStalls(next http.RoundTripper, limit time.Duration) http.RoundTripper {
	return stallLimit{next, limit}
}

type stallLimit struct {
	next  http.RoundTripper
	limit time.Duration
}

func (s stallLimit) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancel(request.Context())
	response, err := s.next.RoundTrip(request.WithContext(ctx))
	if err != nil {
		cancel()
		return nil, err
	}
	response.Body = limitedBody{response.Body, s.limit, cancel}
	return response, nil
}

type limitedBody struct {
	body   io.ReadCloser
	limit  time.Duration
	cancel context.CancelFunc
}

func (b limitedBody) Read(data []byte) (int, error) {
	timer := time.AfterFunc(b.limit, b.cancel)
	n, err := b.body.Read(data)
	if !timer.Stop() {
		err = sandbox.Errorf(sandbox.Unavailable, "the download stalled: nothing came for %s", units.FormatDuration(b.limit))
	}
	return n, err
}

func (b limitedBody) Close() error {
	defer b.cancel()
	return b.body.Close()
}
