package oci

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"torpor/internal/template/layer"
)

const maxIndexDepth = 4

// Load reads the one image in an OCI layout or an unpacked `docker save` file. The tree must stay
// open until the image is unpacked.
func Load(files *layer.Tree) (*Image, error) {
	// Docker writes both, but its index may name platforms that it left out.
	if _, err := files.Stat("manifest.json"); err == nil {
		return loadSaved(files)
	}
	if _, err := files.Stat("index.json"); err == nil {
		return loadIndex(files, "index.json", maxIndexDepth)
	}
	return nil, invalid("it has neither the manifest.json of `docker save` nor the index.json of an OCI layout")
}

func readJSON(files *layer.Tree, name string, value any) ([]byte, error) {
	data, err := files.ReadFile(name)
	if err != nil {
		return nil, missing(name, err)
	}
	if want, sum := digestInName(name), sha256.Sum256(data); want != "" && want != hex.EncodeToString(sum[:]) {
		return nil, invalid("%.200q does not match its digest: save the image again", name)
	}
	if err := json.Unmarshal(data, value); err != nil {
		return nil, invalid("%.200q is not valid: %.200v", name, err)
	}
	return data, nil
}

func missing(name string, err error) error {
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		return invalid("%.200q: %v", name, failure.Err)
	}
	return err
}

func blobName(digest v1.Hash) string { return path.Join("blobs", digest.Algorithm, digest.Hex) }

func digestInName(name string) string {
	if digest, ok := strings.CutPrefix(name, "blobs/sha256/"); ok {
		return digest
	}
	return ""
}

func loadSaved(files *layer.Tree) (*Image, error) {
	var images []struct {
		Config string
		Layers []string
	}
	if _, err := readJSON(files, "manifest.json", &images); err != nil {
		return nil, err
	}
	if len(images) != 1 {
		return nil, invalid("the file holds %d images: save just one", len(images))
	}
	return loadImage(files, images[0].Config, images[0].Layers)
}

func loadIndex(files *layer.Tree, name string, depth int) (*Image, error) {
	var index v1.IndexManifest
	if _, err := readJSON(files, name, &index); err != nil {
		return nil, err
	}
	// One image may be listed under several tags, and beside other platforms' and attestations.
	var candidates []v1.Descriptor
	for _, d := range index.Manifests {
		fits := d.Platform == nil || d.Platform.Satisfies(platform)
		if fits && len(candidates) < 2 && !slices.ContainsFunc(candidates, func(c v1.Descriptor) bool { return c.Digest == d.Digest }) {
			candidates = append(candidates, d)
		}
	}
	switch {
	case len(candidates) == 0:
		return nil, invalid("it holds no image for %s", platform)
	case len(candidates) > 1 && depth == maxIndexDepth:
		return nil, invalid("the layout holds several images: write just one to it")
	case candidates[0].MediaType.IsIndex() && depth == 0:
		return nil, invalid("its indexes are nested more than %d deep", maxIndexDepth)
	case candidates[0].MediaType.IsIndex():
		return loadIndex(files, blobName(candidates[0].Digest), depth-1)
	}
	var manifest v1.Manifest
	if _, err := readJSON(files, blobName(candidates[0].Digest), &manifest); err != nil {
		return nil, err
	}
	layers := make([]string, len(manifest.Layers))
	for i, d := range manifest.Layers {
		layers[i] = blobName(d.Digest)
	}
	return loadImage(files, blobName(manifest.Config.Digest), layers)
}

func loadImage(files *layer.Tree, configName string, layers []string) (*Image, error) {
	rawConfig, err := readJSON(files, configName, new(json.RawMessage))
	if err != nil {
		return nil, err
	}
	blobs := make([]Layer, len(layers))
	for i, name := range layers {
		info, err := files.Stat(name)
		if err != nil {
			return nil, missing(name, err)
		}
		blobs[i] = Layer{Size: info.Size(), open: func() (io.ReadCloser, error) { return files.Open(name) }}
	}
	return newImage(rawConfig, blobs)
}
