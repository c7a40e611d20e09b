package memimage

import (
	"encoding/binary"
	"hash/crc32"
	"slices"

	"torpor/internal/base/units"
)

const (
	// sumsName holds the little-endian CRC-32C of each page of format 1, for the engines that read it.
	sumsName  = "pages.sums"
	pageBytes = 4096

	// checkedAhead is how much memory is checked whole before a restore, even if its engine checks it again.
	// Damage that is found then costs the request that woke the guest no error.
	checkedAhead = 256 * units.MiB
)

// pageSums is the content of sumsName.
type pageSums []byte

// add takes the next pages of an image.
func (s *pageSums) add(pages []byte) {
	for page := range slices.Chunk(pages, pageBytes) {
		*s = binary.LittleEndian.AppendUint32(*s, crc32.Checksum(page, castagnoli))
	}
}

// leftToEngine reports whether the guest may run before its pages have been read, because its engine
// checks each as it loads it.
func (m Manifest) leftToEngine() bool {
	return m.Launch.ChecksPages() && m.Files[sumsName].Size > 0 && m.Files[pagesName].Size > checkedAhead
}
