package chunk

import (
	"bytes"
	"encoding/json"
	"io"
	"os"
	"testing"
)

// FuzzFile wants any list of chunks that Validate accepts to give the same bytes, and as many as it
// says, whether it is fetched as a file or as a stream.
func FuzzFile(f *testing.F) {
	piece := []byte("piece")
	seed, _ := json.Marshal(File{Size: 20, Chunks: []Chunk{{2, 5, hashOf(piece)}, {11, 5, hashOf(piece)}}})
	f.Add(seed)
	store := openStore(f, f.TempDir())
	put(f, store, newFile(f, 0, map[int64][]byte{0: piece}))
	f.Fuzz(func(t *testing.T, text []byte) {
		var file File
		if json.Unmarshal(text, &file) != nil || file.Validate() != nil || file.Size > 4*Size {
			return
		}
		for i := range file.Chunks {
			file.Chunks[i].Hash = hashOf(piece)
			if file.Chunks[i].Length != int64(len(piece)) {
				return
			}
		}
		var streamed bytes.Buffer
		must(t, store.GetStream(t.Context(), file, func(r io.Reader) error {
			_, err := streamed.ReadFrom(r)
			return err
		}))
		into := newFile(t, 0, nil)
		must(t, store.GetFile(t.Context(), file, into))
		written, err := os.ReadFile(into.Name())
		if err != nil || int64(len(written)) != file.Size || !bytes.Equal(written, streamed.Bytes()) {
			t.Errorf("%+v gave %d bytes as a file and %d as a stream: %v", file, len(written), streamed.Len(), err)
		}
	})
}
