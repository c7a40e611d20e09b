package disk

import (
	"errors"
	"strconv"
	"testing"
	"time"

	"torpor/internal/host/datadir"
)

// BenchmarkSteps times each thing that a create, a wake and a hibernation do to a disk.
func BenchmarkSteps(b *testing.B) {
	data, layers := datadir.Dir(b.TempDir()), []string{b.TempDir()}
	s, err := Open(b.Context(), data)
	if err != nil {
		b.Fatal(err)
	}
	spent := map[string]time.Duration{}
	step := func(name string, action func() error) {
		start := time.Now()
		if err := action(); err != nil {
			b.Fatal(name, err)
		}
		spent[name] += time.Since(start)
	}
	var m *Mount
	mount := func(name string) func() error {
		return func() (err error) {
			m, err = s.MountRoot(b.Context(), name, layers, data.Run(name))
			return err
		}
	}
	step("format", func() error { return s.Create(b.Context(), "first", 10<<30) })
	clear(spent)
	for i := 0; b.Loop(); i++ {
		name := strconv.Itoa(i)
		step("create", func() error { return s.Create(b.Context(), name, 10<<30) })
		step("first-mount", mount(name))
		step("sync", m.Sync)
		step("unmount", m.Unmount)
		step("mount", mount(name))
		step("live-clone", func() error { return m.CloneTo("live") })
		step("unmount-again", m.Unmount)
		step("clone", func() error { return s.Clone(name, "copy") })
		step("remove-three", func() error { return errors.Join(s.Remove(name), s.Remove("live"), s.Remove("copy")) })
	}
	for name, total := range spent {
		b.ReportMetric(total.Seconds()*1000/float64(b.N), "ms/"+name)
	}
	step("close", s.Close)
}
