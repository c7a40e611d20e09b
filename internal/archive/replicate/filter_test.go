package replicate

import (
	"strconv"
	"testing"
)

func TestAFilterHoldsEveryKeyInAFewBytes(t *testing.T) {
	const keys = 3 * firstLayerKeys
	first, second := newFilter(), newFilter()
	for i := range keys {
		first.add("used" + strconv.Itoa(i))
		second.add("used" + strconv.Itoa(i))
	}
	var bytes, spared, sparedTwice int
	for i := range keys {
		if !first.mayHave("used" + strconv.Itoa(i)) {
			t.Fatalf("key %d was lost", i)
		}
		if unused := "unused" + strconv.Itoa(i); first.mayHave(unused) {
			spared++
			if second.mayHave(unused) {
				sparedTwice++
			}
		}
	}
	for _, layer := range first.layers {
		bytes += 8 * len(layer)
	}
	if bytes > 4*keys || spared > keys/200 || sparedTwice > spared/10 {
		t.Errorf("%d keys take %d bytes; of as many others, one filter spares %d, and two spare %d", keys, bytes, spared, sparedTwice)
	}
}
