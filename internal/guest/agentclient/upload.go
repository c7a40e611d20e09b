package agentclient

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"

	"torpor/internal/guest/wire"
	"torpor/internal/guest/wire/filesystempb"
)

// smallBytes is the size below which an upload is one ordinary request.
const smallBytes = 128 << 10

// Upload writes a file, and makes its parents. The file changes all at once when content ends; if
// content fails, the old file stays and the error wraps that of content.
func (c *Client) Upload(ctx context.Context, file File, content io.Reader) (*filesystempb.EntryInfo, error) {
	head, err := io.ReadAll(io.LimitReader(content, smallBytes))
	if err != nil {
		return nil, fmt.Errorf("read upload: %w", err)
	}
	request, err := file.request(ctx, http.MethodPut, bytes.NewReader(head))
	if err != nil {
		return nil, err
	}
	if len(head) == smallBytes {
		return c.uploadLarge(ctx, request, io.MultiReader(request.Body, content))
	}
	response, err := c.transport.conns.RoundTrip(request)
	if err != nil {
		return nil, explain(ctx, err)
	}
	defer response.Body.Close()
	return readEntry(ctx, response)
}

// uploadLarge writes the request itself, since net/http would cut it into chunks of 32 KiB, each in
// several packets.
func (c *Client) uploadLarge(ctx context.Context, request *http.Request, content io.Reader) (*filesystempb.EntryInfo, error) {
	conn, err := c.dialer.dial(ctx)
	if err != nil {
		return nil, explain(ctx, err)
	}
	hangUp := func() { _ = conn.Close() }
	defer hangUp()
	defer context.AfterFunc(ctx, hangUp)()

	var entry *filesystempb.EntryInfo
	answered := make(chan error, 1)
	go func() {
		defer hangUp() // an early refusal ends the sending
		response, err := http.ReadResponse(bufio.NewReader(http.MaxBytesReader(nil, conn, maxMessageBytes)), request)
		if err != nil {
			answered <- explain(ctx, err)
			return
		}
		entry, err = readEntry(ctx, response)
		answered <- err
	}()

	// Write errors are ignored here, since the response reports the failure.
	_, _ = fmt.Fprintf(conn, "PUT %s HTTP/1.1\r\nHost: agent\r\nTransfer-Encoding: chunked\r\n%s: %s\r\n\r\n",
		request.URL.RequestURI(), wire.UserHeader, request.Header.Get(wire.UserHeader))
	if err := sendChunks(conn, content); err != nil {
		return nil, fmt.Errorf("read upload: %w", err)
	}
	if err := <-answered; err != nil {
		return nil, err
	}
	return entry, nil
}

// sendChunks writes content in HTTP's chunked encoding, until a write fails. It returns only errors from reading content.
func sendChunks(w io.Writer, content io.Reader) error {
	const prefix, suffix, last = len("00000000\r\n"), "\r\n", "0\r\n\r\n"
	buffer := make([]byte, prefix+pieceBytes+len(suffix)+len(last))
	for {
		n, ended, err := wire.Fill(content, buffer[prefix:prefix+pieceBytes])
		if err != nil {
			return err
		}
		chunk := buffer[:0]
		if n > 0 {
			copy(buffer, fmt.Sprintf("%08x\r\n", n))
			chunk = append(buffer[:prefix+n], suffix...)
		}
		if ended {
			chunk = append(chunk, last...)
		}
		if _, err := w.Write(chunk); err != nil || ended {
			break
		}
	}
	return nil
}

func readEntry(ctx context.Context, response *http.Response) (*filesystempb.EntryInfo, error) {
	if response.StatusCode != http.StatusOK {
		return nil, readFailure(response)
	}
	entry := &filesystempb.EntryInfo{}
	data, err := io.ReadAll(http.MaxBytesReader(nil, response.Body, maxMessageBytes))
	if err == nil {
		err = boundedCodec{}.Unmarshal(data, entry)
	}
	if err != nil {
		return nil, explain(ctx, err)
	}
	return entry, nil
}
