package gateway

import (
	"bufio"
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"path"
	"strings"

	"torpor/internal/guest/agentclient"
	"torpor/internal/sandbox"
	"torpor/internal/web/httpx"
	"torpor/internal/web/stall"
)

const (
	maxUploadFiles   = 10_000
	maxMetadataBytes = 4096
	// maxMetadataKey is what the name of an extended attribute leaves after its prefix.
	maxMetadataKey = 246
	metadataHeader = "X-Metadata-"
	// readBytes is the size of a buffer that saves a system call for each 4 KiB that mime/multipart reads.
	readBytes = 128 << 10
)

// written is an item of the answer to an upload. Clients refuse any other key.
type written struct {
	Name     string            `json:"name"`
	Path     string            `json:"path"`
	Type     string            `json:"type"`
	Metadata map[string]string `json:"metadata,omitempty"`
}

func (g *Gateway) upload(w http.ResponseWriter, r *http.Request) {
	results := []written{}
	err := g.relay.Once(r.Context(), sandboxID(r.Context()), func(ctx context.Context, client *agentclient.Client) error {
		stall.Watch(w)
		return eachUpload(r, r.Body, func(file agentclient.File, content io.Reader) error {
			if len(results) == maxUploadFiles {
				return sandbox.Errorf(sandbox.TooLarge,
					"one upload takes at most %d files, and that many were written: send the rest in another", maxUploadFiles)
			}
			entry, err := client.Upload(ctx, file, uploadReader{content})
			if err != nil {
				return err
			}
			stored := strings.Clone(entry.GetPath()[:min(len(entry.GetPath()), httpx.MaxPathBytes)])
			results = append(results, written{Name: path.Base(stored), Path: stored, Type: "file", Metadata: file.Metadata})
			return nil
		})
	})
	if err != nil {
		httpx.Drain(w, r)
		g.fail(w, r, err)
		return
	}
	_ = httpx.WriteJSON(w, http.StatusOK, results)
}

// eachUpload calls write for each file in a request, as it arrives.
func eachUpload(r *http.Request, body io.Reader, write func(agentclient.File, io.Reader) error) (err error) {
	file := agentclient.File{Path: r.URL.Query().Get("path"), User: r.URL.Query().Get("username")}
	if file.Metadata, err = metadataOf(r.Header); err != nil {
		return err
	}
	switch encoding := strings.ToLower(r.Header.Get("Content-Encoding")); encoding {
	case "", "identity":
	case "gzip":
		if body, err = gzip.NewReader(body); err != nil {
			return malformed(err)
		}
	default:
		return sandbox.Errorf(sandbox.Invalid, "an upload's Content-Encoding must be gzip, or absent")
	}
	mediaType, parameters, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	if mediaType != "multipart/form-data" {
		return writeChecked(file, body, write)
	}

	// mime/multipart takes the end of a body within a part's headers for the end of the form.
	body = io.MultiReader(body, strings.NewReader("\r\n"), cutShort{})
	parts, named := multipart.NewReader(bufio.NewReaderSize(body, readBytes), parameters["boundary"]), file.Path
	for {
		part, err := parts.NextRawPart()
		if err == io.EOF { // A wrapped EOF means that the body was cut short.
			return nil
		}
		if err != nil {
			return malformed(err)
		}
		if part.FormName() != "file" {
			continue
		}
		file.Path = cmp.Or(named, partPath(part))
		if err := writeChecked(file, part, write); err != nil {
			return err
		}
	}
}

func writeChecked(file agentclient.File, content io.Reader, write func(agentclient.File, io.Reader) error) error {
	if file.Path == "" {
		return errNoPath
	}
	if len(file.Path) > httpx.MaxPathBytes {
		return sandbox.Errorf(sandbox.Invalid, "a path takes at most %d bytes", httpx.MaxPathBytes)
	}
	return write(file, content)
}

// partPath returns the whole file name of a part, where Part.FileName would drop its directories.
func partPath(part *multipart.Part) string {
	_, parameters, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition"))
	// HTML's rules for forms escape these three, and no others.
	return strings.NewReplacer("%22", `"`, "%0A", "\n", "%0D", "\r").Replace(parameters["filename"])
}

func metadataOf(header http.Header) (map[string]string, error) {
	metadata, size := map[string]string{}, 0
	for name := range header {
		key, ok := strings.CutPrefix(name, metadataHeader)
		if !ok {
			continue
		}
		value := header.Get(name)
		if key == "" || len(key) > maxMetadataKey || strings.ContainsFunc(key+value, func(r rune) bool { return r < ' ' || r > '~' }) {
			return nil, sandbox.Errorf(sandbox.Invalid, "metadata must be printable ASCII, with keys of 1 to %d bytes", maxMetadataKey)
		}
		metadata[strings.ToLower(key)], size = value, size+len(key)+len(value)
	}
	if size > maxMetadataBytes {
		return nil, sandbox.Errorf(sandbox.TooLarge, "a file's metadata takes at most %d bytes", maxMetadataBytes)
	}
	return metadata, nil
}

func malformed(err error) error {
	return sandbox.Errorf(sandbox.Invalid, "the upload is malformed or was cut short: %v", err)
}

type cutShort struct{}

func (cutShort) Read([]byte) (int, error) { return 0, io.ErrUnexpectedEOF }

// uploadReader reports a failure to read an upload as bad input.
type uploadReader struct{ io.Reader }

func (b uploadReader) Read(data []byte) (int, error) {
	n, err := b.Reader.Read(data)
	if err != nil && !errors.Is(err, io.EOF) {
		err = malformed(err)
	}
	return n, err
}
