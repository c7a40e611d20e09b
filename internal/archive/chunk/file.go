// Package chunk stores files in a bucket as compressed pieces that are named by their content.
package chunk

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"

	"torpor/internal/units"
)

const (
	// Size is the length of every chunk but a file's last. It is part of the stored format.
	Size = units.MiB
	// MaxFileSize is beyond the largest disk.
	MaxFileSize = 16 * units.TiB
)

// File lists the chunks of one file in order. What they leave out is zeros.
type File struct {
	Size   int64   `json:"size"`
	Chunks []Chunk `json:"chunks"`
}

// Chunk is the piece of a file that begins at Index*Size.
type Chunk struct {
	Index int64 `json:"index"`
	// Hash is the SHA-256 of the uncompressed bytes, in hex.
	Hash string `json:"hash"`
}

// Validate checks a File that came from outside.
func (f File) Validate() error {
	if f.Size < 0 || f.Size > MaxFileSize {
		return fmt.Errorf("impossible size %d", f.Size)
	}
	next, count := int64(0), (f.Size+Size-1)/Size
	for _, chunk := range f.Chunks {
		if chunk.Index < next || chunk.Index >= count {
			return errors.New("a chunk is out of order or beyond the end")
		}
		if len(chunk.Hash) != 2*sha256.Size || strings.Trim(chunk.Hash, "0123456789abcdef") != "" {
			return fmt.Errorf("%.80q is not a hash", chunk.Hash)
		}
		next = chunk.Index + 1
	}
	return nil
}

// Allocated is the most space that the file takes on a disk.
func (f File) Allocated() int64 { return min(f.Size, int64(len(f.Chunks))*Size) }

func (f File) length(index int64) int64 { return min(Size, f.Size-index*Size) }

// Key is where the bucket holds the chunk.
func (c Chunk) Key() string { return Folder + "/" + c.Hash[:2] + "/" + c.Hash }

func hashOf(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}
