package build

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"torpor/internal/sandbox"
)

// Download copies the file at an HTTP address, and ignores c.Patterns. checksum is "sha256:HEX", and
// authorization the value of that header. Both may be empty. The file is fetched by every build, and the step runs again if it has changed.
func (b *Builder) Download(ctx context.Context, state *State, address, checksum, authorization string, c Copy) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return sandbox.Errorf(sandbox.Invalid, "%.200q is not a valid address", address)
	}
	if authorization != "" {
		request.Header.Set("Authorization", authorization)
	}
	response, err := (&http.Client{Transport: b.Registries.Transport}).Do(request)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		err = failure.Err // the address may hold a secret
	}
	if known, ok := errors.AsType[*sandbox.Error](err); ok {
		return known
	} else if err != nil {
		return sandbox.Errorf(sandbox.Unavailable, "cannot reach %s: %.300v", request.URL.Host, err)
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return sandbox.Errorf(sandbox.Invalid, "%s answered %d %s", request.URL.Host, response.StatusCode, http.StatusText(response.StatusCode))
	}
	if response.ContentLength > b.Budget.MaxBytes {
		return b.Budget.TooLarge()
	}
	return b.copyOne(ctx, state, request.URL.Path, 0o600, c, func(file io.Writer) error {
		sum := sha256.New()
		if _, err := io.Copy(file, io.TeeReader(response.Body, sum)); sandbox.KindOf(err) == sandbox.Internal {
			return sandbox.Errorf(sandbox.Unavailable, "the download from %s broke off: %.300v", request.URL.Host, err)
		} else if err != nil {
			return err
		}
		if got := fmt.Sprintf("sha256:%x", sum.Sum(nil)); checksum != "" && got != checksum {
			return sandbox.Errorf(sandbox.Invalid, "the file's checksum is %s, not %.100s", got, checksum)
		}
		return nil
	})
}
