// Package chunk stores files in a bucket as compressed pieces that are named by their content.
package chunk

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"

	"torpor/internal/base/units"
)

const (
	// Size is the most that a chunk holds. It is part of the stored format.
	Size = units.MiB
	// MaxFileSize is beyond the largest disk.
	MaxFileSize = 16 * units.TiB
)

// File lists the chunks of one file in order. What they leave out is zeros.
type File struct {
	Size   int64   `json:"size"`
	Chunks []Chunk `json:"chunks"`
}

// Chunk is one piece of a file.
type Chunk struct {
	Offset int64 `json:"offset"`
	Length int64 `json:"length"`
	// Hash is the SHA-256 of the uncompressed bytes, in hex.
	Hash string `json:"hash"`
}

// Validate checks a File that came from outside.
func (f File) Validate() error {
	if f.Size < 0 || f.Size > MaxFileSize {
		return fmt.Errorf("impossible size %d", f.Size)
	}
	var next int64
	for _, chunk := range f.Chunks {
		if chunk.Length < 1 || chunk.Length > Size || chunk.Offset < next || chunk.Offset > f.Size-chunk.Length {
			return errors.New("a chunk is out of order, of an impossible length or beyond the end")
		}
		if len(chunk.Hash) != 2*sha256.Size || strings.Trim(chunk.Hash, "0123456789abcdef") != "" {
			return fmt.Errorf("%.80q is not a hash", chunk.Hash)
		}
		next = chunk.Offset + chunk.Length
	}
	return nil
}

// Allocated is the most space that the file takes on a disk.
func (f File) Allocated() (bytes int64) {
	for _, chunk := range f.Chunks {
		bytes += chunk.Length
	}
	return bytes
}

// Key is where the bucket holds the chunk.
func (c Chunk) Key() string { return Folder + "/" + c.Hash[:2] + "/" + c.Hash }

func hashOf(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}
