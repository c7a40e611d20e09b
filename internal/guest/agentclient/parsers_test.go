package agentclient

import (
	"bytes"
	"io"
	"net/http/httputil"
	"strings"
	"testing"
	"testing/iotest"
	"unicode"

	"google.golang.org/protobuf/proto"

	"torpor/internal/guest/wire/filesystempb"
)

func wantClean(t *testing.T, err error) {
	t.Helper()
	if text := err.Error(); len(text) > 4*maxTextBytes || strings.ContainsFunc(text, unicode.IsControl) {
		t.Errorf("the error is %.200q, want it short and printable", text)
	}
}

func FuzzCodecAgreesWithProtobuf(f *testing.F) {
	listing, _ := proto.Marshal(&filesystempb.ListDirResponse{Entries: []*filesystempb.EntryInfo{{Name: "a", Metadata: map[string]string{"k": "v"}}, {}}})
	f.Add(listing)
	f.Add(listing[:len(listing)-3])
	f.Fuzz(func(t *testing.T, data []byte) {
		if len(data) > maxElements {
			return
		}
		var got, want filesystempb.ListDirResponse
		err, wantErr := boundedCodec{}.Unmarshal(data, &got), proto.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(data, &want)
		if (err == nil) != (wantErr == nil) || (err == nil && !proto.Equal(&got, &want)) {
			t.Errorf("got %v, %v, want %v, %v", &got, err, &want, wantErr)
		}
	})
}

func FuzzTunnelAnswer(f *testing.F) {
	f.Add("HTTP/1.1 101 Switching Protocols\r\n\r\nearly bytes")
	f.Add("HTTP/1.1 404 Not Found\r\n\r\n" + `{"code":"not_found"}`)
	f.Add("HTTP/1.1 500 \x1b[2J\r\n\r\n" + `{"code":"internal","message":"\u001b[2J"}`)
	f.Fuzz(func(t *testing.T, answer string) {
		conn := strings.NewReader(answer)
		early, err := openTunnel(struct {
			io.Reader
			io.Writer
		}{conn, io.Discard}, 80)
		if err != nil {
			wantClean(t, err)
			return
		}
		rest, _ := io.ReadAll(io.MultiReader(early, conn))
		if head, ok := strings.CutSuffix(answer, string(rest)); !ok || !strings.HasSuffix(head, "\n") {
			t.Errorf("the port's bytes are %q", rest)
		}
	})
}

func TestChunksEndOnlyWithTheirContent(t *testing.T) {
	for _, size := range []int{0, 1, pieceBytes - 1, pieceBytes, pieceBytes + 1, 2 * pieceBytes} {
		content := bytes.Repeat([]byte("0123456"), size)[:size]
		for end, wantWhole := range map[error]bool{io.EOF: true, io.ErrUnexpectedEOF: false} {
			var sent bytes.Buffer
			sendErr := sendChunks(&sent, io.MultiReader(bytes.NewReader(content), iotest.ErrReader(end)))
			got, err := io.ReadAll(httputil.NewChunkedReader(&sent))
			if (sendErr == nil) != wantWhole || (err == nil) != wantWhole || (wantWhole && !bytes.Equal(got, content)) {
				t.Errorf("%d bytes, then %v: sent with %v, and received %d with %v", size, end, sendErr, len(got), err)
			}
		}
	}
}
