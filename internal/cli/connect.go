package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"torpor/internal/base/wait"
	"torpor/internal/host/datadir"
	"torpor/internal/web/apiv1"
)

// dataDir returns the data directory that --data or TORPOR_DATA names, or the default.
func (a *app) dataDir() (datadir.Dir, error) {
	path, err := filepath.Abs(cmp.Or(a.data, os.Getenv("TORPOR_DATA"), datadir.Default))
	return datadir.Dir(path), err
}

// findServer returns the server's URL and the key to use. Domain is set only for a local server.
func (a *app) findServer() (datadir.Client, error) {
	named := datadir.Client{URL: strings.TrimRight(os.Getenv("TORPOR_URL"), "/"), APIKey: strings.TrimSpace(os.Getenv("TORPOR_API_KEY"))}
	if a.data != "" {
		named = datadir.Client{}
	}
	if named.URL != "" && named.APIKey != "" {
		return named, nil
	}

	dir, err := a.dataDir()
	if err != nil {
		return datadir.Client{}, err
	}
	local, err := datadir.ReadClient(string(dir))
	switch {
	case named.URL != "" && named.URL != local.URL:
		// The local key is never sent to another address.
		return datadir.Client{}, errors.New("TORPOR_URL is set but TORPOR_API_KEY is not: `torpor env` on the server prints both")
	case errors.Is(err, fs.ErrNotExist):
		return datadir.Client{}, fmt.Errorf("no server has run in %s: start one with `torpor serve`, or set TORPOR_URL and TORPOR_API_KEY", dir)
	case errors.Is(err, fs.ErrPermission):
		return datadir.Client{}, fmt.Errorf(`only root may read the key in %s: run eval "$(sudo torpor env)" first`, dir)
	case err != nil:
		return datadir.Client{}, err
	}
	local.APIKey = cmp.Or(named.APIKey, local.APIKey)
	return local, nil
}

// newClient returns a client that calls find once, at its first request.
func newClient(find func() (datadir.Client, error)) *apiv1.Client {
	return &apiv1.Client{Server: apiv1.Prefix + "/", Client: serverDoer{sync.OnceValues(find)}}
}

// serverDoer gives each request its server and key.
type serverDoer struct {
	find func() (datadir.Client, error)
}

// httpClient follows no redirect: the API has none, and one could turn a POST into a GET.
var httpClient = &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}

func (d serverDoer) Do(request *http.Request) (*http.Response, error) {
	server, err := d.find()
	if err != nil {
		return nil, err
	}
	request.URL, err = url.Parse(server.URL + request.URL.RequestURI())
	if err != nil || (request.URL.Scheme != "http" && request.URL.Scheme != "https") {
		return nil, fmt.Errorf("%.100q is not a server's address: write it like http://127.0.0.1:7700", server.URL)
	}
	request.Header.Set("Authorization", "Bearer "+server.APIKey)

	response, err := sendWithRetries(request)
	if failure, ok := errors.AsType[*net.OpError](err); ok && failure.Op == "dial" {
		return nil, fmt.Errorf("cannot reach the server at %s (%w): is `torpor serve` running?", server.URL, failure.Err)
	} else if failure, ok := errors.AsType[*url.Error](err); ok {
		return nil, fmt.Errorf("the request to %s failed: %w", server.URL, failure.Err)
	}
	return response, err
}

const rateRetries = 10

// sendWithRetries waits out the team's rate quota, which refuses a request before it has any effect.
func sendWithRetries(request *http.Request) (*http.Response, error) {
	repeatable := request.Body == nil || request.GetBody != nil
	for retries := 0; ; retries++ {
		response, err := httpClient.Do(request)
		if err != nil || response.StatusCode != http.StatusTooManyRequests || response.Header.Get("Retry-After") == "" ||
			!repeatable || retries == rateRetries {
			return response, err
		}
		response.Body.Close()
		if !wait.For(request.Context(), time.Second) {
			return nil, request.Context().Err()
		}
		request = request.Clone(request.Context())
		if request.GetBody != nil {
			if request.Body, err = request.GetBody(); err != nil {
				return nil, err
			}
		}
	}
}
