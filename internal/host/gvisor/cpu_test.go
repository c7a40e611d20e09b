package gvisor

import "testing"

func TestGuestsSeeWhatCannotBeHidden(t *testing.T) {
	const flags = "flags : fpu lm aes avx2 ibrs avx512f sha_ni"
	for info, want := range map[string]string{flags + " cpuid_fault": "amd64 aes avx2", flags: "amd64 aes avx2 avx512f sha_ni"} {
		if got := describeCPU("amd64", "processor : 0\n"+info+"\n"); got != want {
			t.Errorf("%s gives %q, want %q", info, got, want)
		}
	}
}
