package replicate

import "hash/maphash"

// With these, each layer of a filter wrongly holds about one key in 1,700.
const (
	bitsPerKey   = 16
	probesPerKey = 8

	firstLayerKeys = 1 << 16
)

// filter is a set of keys in a few bytes each: a Bloom filter that gains a layer twice as large whenever it is
// full. It holds every key that was added, and a few others. Which others differs from one filter to the next.
type filter struct {
	seed   maphash.Seed
	layers [][]uint64
	// room is how many more keys the last layer takes.
	room int
}

func newFilter() *filter { return &filter{seed: maphash.MakeSeed()} }

func (f *filter) add(key string) {
	if f.mayHave(key) {
		return
	}
	if f.room == 0 {
		f.room = firstLayerKeys << len(f.layers)
		f.layers = append(f.layers, make([]uint64, f.room*bitsPerKey/64))
	}
	f.room--
	hash, layer := maphash.String(f.seed, key), f.layers[len(f.layers)-1]
	for i := range uint64(probesPerKey) {
		word, bit := probe(layer, hash, i)
		*word |= bit
	}
}

func (f *filter) mayHave(key string) bool {
	hash := maphash.String(f.seed, key)
layers:
	for _, layer := range f.layers {
		for i := range uint64(probesPerKey) {
			if word, bit := probe(layer, hash, i); *word&bit == 0 {
				continue layers
			}
		}
		return true
	}
	return false
}

// probe returns the i-th bit that stands for a hash.
func probe(layer []uint64, hash, i uint64) (word *uint64, bit uint64) {
	at := hash + i*(hash>>32|1)
	return &layer[at/64%uint64(len(layer))], 1 << (at % 64)
}
