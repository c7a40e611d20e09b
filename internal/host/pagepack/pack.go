package pagepack

import (
	"crypto/aes"
	"crypto/cipher"
)

// A pack is a series of groups. A group is one block of sums, and then the pages that they belong to.
const (
	sumBytes   = 16
	groupPages = PageBytes / sumBytes
	groupBytes = (1 + groupPages) * PageBytes
)

func sumOffset(slot uint32) int64 {
	return int64(slot/groupPages)*groupBytes + int64(slot%groupPages)*sumBytes
}

func pageOffset(slot uint32) int64 {
	return int64(slot/groupPages)*groupBytes + int64(1+slot%groupPages)*PageBytes
}

func leftInGroup(slot uint32) uint32 { return groupPages - slot%groupPages }

// hasher computes sums, for one goroutine. A sum is the AES-GMAC of a page, with its number as the nonce.
// Two contents of a page have the same sum under about one key in 2^120.
type hasher struct {
	gcm   cipher.AEAD
	nonce [12]byte
	last  [sumBytes]byte
}

func newHasher(key [keyBytes]byte) (*hasher, error) {
	block, err := aes.NewCipher(key[:])
	if err != nil {
		return nil, err
	}
	gcm, err := cipher.NewGCM(block)
	return &hasher{gcm: gcm}, err
}

// sum returns bytes that last until the next call.
func (h *hasher) sum(page uint32, content []byte) []byte {
	order.PutUint32(h.nonce[:], page)
	return h.gcm.Seal(h.last[:0], h.nonce[:], nil, content)
}
