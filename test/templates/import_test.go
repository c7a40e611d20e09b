package templates

import (
	"archive/tar"
	"compress/gzip"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/stream"

	"torpor/test/harness"
)

// randomImage has half of its bytes in one file, and the rest in files of 64 KiB.
func randomImage(b *testing.B, size int64) v1.Image {
	reader, writer := io.Pipe()
	go func() {
		archive, random := tar.NewWriter(writer), rand.NewChaCha8([32]byte{})
		var err error
		for next := size / 2; size > 0 && err == nil; size, next = size-next, 64<<10 {
			if err = archive.WriteHeader(&tar.Header{Name: fmt.Sprint("data/", size), Size: next, Mode: 0o644}); err == nil {
				_, err = io.CopyN(archive, random, next)
			}
		}
		if err == nil {
			err = archive.Close()
		}
		_ = writer.CloseWithError(err)
	}()
	image, err := mutate.AppendLayers(newImage(b, v1.Config{}), stream.NewLayer(reader, stream.WithCompressionLevel(gzip.NoCompression)))
	must(b, err)
	return image
}

// BenchmarkImport compares the server's peak memory after importing a small image and a large one.
func BenchmarkImport(b *testing.B) {
	s := harness.Start(b)
	peakAfter := func(name string, size int64) (kib float64) {
		build(b, s, name, "--from", push(b, name, randomImage(b, size)))
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.PID()))
		must(b, err)
		_, peak, _ := strings.Cut(string(status), "VmHWM:")
		_, err = fmt.Sscan(peak, &kib)
		must(b, err)
		return kib
	}
	small, large := peakAfter("small", 128<<20), peakAfter("large", 2<<30)
	b.ReportMetric(small/1024, "MiB-after-128MiB")
	b.ReportMetric(large/1024, "MiB-after-2GiB")
	if large > 1.5*small {
		b.Errorf("16 times the image took %.1f times the memory", large/small)
	}
}
