package oci

import (
	"archive/tar"
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"io"
	"regexp"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// Export is an image of one layer, to be written out.
type Export struct {
	// Name and Tag are what Docker lists it under, if they are valid there.
	Name, Tag string
	Created   time.Time
	Config    Config
	// Pack writes the layer as a tar stream. It is called twice, and must write the same bytes each time.
	Pack func(io.Writer) error
}

// Write writes an OCI layout as a tar stream. It also has the manifest.json that older Dockers load.
func (e Export) Write(stream io.Writer) error {
	out := layoutWriter{archive: tar.NewWriter(stream), time: e.Created}
	out.json("oci-layout", map[string]string{"imageLayoutVersion": "1.0.0"})
	// A blob's name and size come before it, so the layer is packed once only to measure it.
	sum, size := sha256.New(), byteCount(0)
	if err := cmp.Or(out.err, e.Pack(io.MultiWriter(sum, &size))); err != nil {
		return err
	}
	content := v1.Hash{Algorithm: "sha256", Hex: hex.EncodeToString(sum.Sum(nil))}
	out.file(blobName(content), int64(size), e.Pack)

	config := out.blob(types.OCIConfigJSON, v1.ConfigFile{
		OS: platform.OS, Architecture: platform.Architecture, Created: v1.Time{Time: e.Created}, Config: e.Config,
		RootFS: v1.RootFS{Type: "layers", DiffIDs: []v1.Hash{content}},
	})
	manifest := out.blob(types.OCIManifestSchema1, v1.Manifest{
		SchemaVersion: 2, MediaType: types.OCIManifestSchema1, Config: config,
		Layers: []v1.Descriptor{{MediaType: types.OCIUncompressedLayer, Size: int64(size), Digest: content}},
	})
	tags := []string{}
	if dockerName.MatchString(e.Name) {
		tags = append(tags, e.Name+":"+e.Tag)
		manifest.Annotations = map[string]string{"io.containerd.image.name": "docker.io/library/" + tags[0], "org.opencontainers.image.ref.name": e.Tag}
	}
	out.json("index.json", v1.IndexManifest{SchemaVersion: 2, MediaType: types.OCIImageIndex, Manifests: []v1.Descriptor{manifest}})
	out.json("manifest.json", []map[string]any{{"Config": blobName(config.Digest), "RepoTags": tags, "Layers": []string{blobName(content)}}})
	if out.err != nil {
		return out.err
	}
	return out.archive.Close()
}

// dockerName matches the names that Docker accepts for a repository. It refuses to load an archive that has another.
var dockerName = regexp.MustCompile(`^[a-z0-9]+((\.|__?|-+)[a-z0-9]+)*$`)

type byteCount int64

func (c *byteCount) Write(data []byte) (int, error) {
	*c += byteCount(len(data))
	return len(data), nil
}

// layoutWriter keeps its first error, and writes nothing after that.
type layoutWriter struct {
	archive *tar.Writer
	time    time.Time
	err     error
}

func (w *layoutWriter) file(name string, size int64, write func(io.Writer) error) {
	if w.err == nil {
		w.err = w.archive.WriteHeader(&tar.Header{Name: name, Size: size, Mode: 0o644, ModTime: w.time})
	}
	if w.err == nil {
		w.err = write(w.archive)
	}
}

func (w *layoutWriter) bytes(name string, data []byte) {
	w.file(name, int64(len(data)), func(to io.Writer) error {
		_, err := to.Write(data)
		return err
	})
}

func (w *layoutWriter) json(name string, value any) {
	data, err := json.Marshal(value)
	w.err = cmp.Or(w.err, err)
	w.bytes(name, data)
}

func (w *layoutWriter) blob(mediaType types.MediaType, value any) v1.Descriptor {
	data, err := json.Marshal(value)
	digest, size, sumErr := v1.SHA256(bytes.NewReader(data))
	w.err = cmp.Or(w.err, err, sumErr)
	w.bytes(blobName(digest), data)
	return v1.Descriptor{MediaType: mediaType, Size: size, Digest: digest}
}
