package sandbox

import "testing"

func TestMemoryNeedsEveryProcessorThatItRanOn(t *testing.T) {
	plain, wide := Binaries{Engine: "old", CPU: "amd64 avx2"}, Binaries{Engine: "new", CPU: "amd64 avx2 avx512f"}
	want := Binaries{Engine: "old", CPU: wide.CPU}
	if got := plain.RunningOn(wide).RunningOn(plain); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
