package gateway

import (
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"mime"
	"net/http"
	"path"
	"strconv"

	"torpor/internal/guest/agentclient"
	"torpor/internal/sandbox"
	"torpor/internal/web/httpx"
	"torpor/internal/web/stall"
)

var errNoPath = sandbox.Errorf(sandbox.Invalid, "name the file with ?path=")

func (g *Gateway) download(w http.ResponseWriter, r *http.Request) {
	file := agentclient.File{Path: r.URL.Query().Get("path"), User: r.URL.Query().Get("username")}
	if file.Path == "" {
		g.fail(w, r, errNoPath)
		return
	}
	err := g.relay.Once(r.Context(), sandboxID(r.Context()), func(ctx context.Context, client *agentclient.Client) error {
		stall.Watch(w)
		content, err := client.DownloadRange(ctx, file, r.Header.Get("Range"))
		if err != nil {
			return err
		}
		defer content.Close()
		if sendContent(w, r, path.Base(file.Path), content) != nil {
			httpx.Abort() // A clean end would make the client take a part for the whole file.
		}
		return nil
	})
	switch {
	case errors.Is(err, agentclient.ErrBadRange):
		writeFailure(w, r, http.StatusRequestedRangeNotSatisfiable, err.Error())
	case err != nil:
		g.fail(w, r, err)
	}
}

func sendContent(w http.ResponseWriter, r *http.Request, name string, content *agentclient.Content) error {
	header, status := w.Header(), http.StatusOK
	header.Set("Content-Type", cmp.Or(mime.TypeByExtension(path.Ext(name)), "application/octet-stream"))
	header.Set("Content-Disposition", mime.FormatMediaType("inline", map[string]string{"filename": name}))
	header.Set("Accept-Ranges", "bytes")
	if !content.Modified.IsZero() {
		header.Set("Last-Modified", content.Modified.UTC().Format(http.TimeFormat))
	}
	if content.Range != "" {
		header.Set("Content-Range", content.Range)
		status = http.StatusPartialContent
	}
	// Only a client that accepts nothing but gzip, as E2B's do, gets it. Compression would just slow the others
	// down.
	compress := r.Header.Get("Accept-Encoding") == "gzip" && status == http.StatusOK && content.Size != 0
	if compress {
		header.Set("Content-Encoding", "gzip")
	} else if content.Size >= 0 {
		header.Set("Content-Length", strconv.FormatInt(content.Size, 10))
	}
	w.WriteHeader(status)
	if r.Method == http.MethodHead {
		return nil
	}
	if !compress {
		_, err := io.Copy(w, content)
		return err
	}
	compressor, _ := gzip.NewWriterLevel(w, gzip.BestSpeed) // The level is valid.
	if _, err := io.Copy(compressor, content); err != nil {
		return err
	}
	return compressor.Close()
}
