// Command image assembles Torpor's container image with no container engine. See `make image`.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

type options struct {
	sources
	name, version, archive string
	push                   bool
}

func main() {
	var o options
	var templates string
	flag.StringVar(&o.name, "name", "", "the image's `REPOSITORY:TAG`")
	flag.StringVar(&o.version, "version", "", "Torpor's version, for the image's label")
	flag.StringVar(&o.archive, "archive", "", "write the image to this `FILE`, for docker load or ctr images import")
	flag.BoolVar(&o.push, "push", false, "push the image to the registry in its name")
	flag.StringVar(&o.debian, "debian", "", "the `FILE` that debian.sh wrote")
	flag.StringVar(&o.dist, "dist", "", "the `DIR` that make dist-tree filled")
	flag.StringVar(&o.templateCache, "template-cache", "", "the `DIR` that holds the built-in templates")
	flag.StringVar(&templates, "templates", "base", "the built-in `TEMPLATES` to put in the image")
	flag.StringVar(&o.cache, "cache", "", "keep the layers that seldom change in this `DIR`")
	flag.Parse()
	o.templates = strings.Fields(templates)
	if err := run(context.Background(), o); err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, o options) error {
	// With no default registry, a name that lacks one is never pushed to Docker Hub by mistake.
	tag, err := name.NewTag(o.name, name.WithDefaultRegistry(""))
	if err != nil {
		return fmt.Errorf("%q is not an image's name: write it like registry.example.com/torpor:1.0", o.name)
	}
	if o.push && tag.RegistryStr() == "" {
		return fmt.Errorf("%q names no registry: write it like IMAGE=registry.example.com/torpor:1.0", o.name)
	}
	layers, err := o.layers(ctx)
	if err != nil {
		return err
	}
	image, err := assemble(layers, o.version)
	if err != nil {
		return err
	}
	if o.archive != "" {
		if err := write(o.archive, tag, image); err != nil {
			return err
		}
		fmt.Printf("Wrote %s to %s\n", o.name, o.archive)
	}
	if o.push {
		if err := remote.Write(tag, image, remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
			return fmt.Errorf("push %s: %w", o.name, err)
		}
		fmt.Printf("Pushed %s\n", o.name)
	}
	return nil
}

func assemble(layers []v1.Layer, version string) (v1.Image, error) {
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{
			Entrypoint:   []string{"/" + entrypointPath},
			Cmd:          []string{"serve", "--listen", "0.0.0.0:7700", "--template-cache", "/" + templatesPath},
			Env:          []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"},
			ExposedPorts: map[string]struct{}{"7700/tcp": {}, "7701/tcp": {}},
			Volumes:      map[string]struct{}{"/var/lib/torpor": {}},
			Labels: map[string]string{
				"org.opencontainers.image.title":   "Torpor",
				"org.opencontainers.image.version": version,
			},
		},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(image, layers...)
}

func write(path string, tag name.Tag, image v1.Image) error {
	partial := path + ".partial"
	if err := tarball.WriteToFile(partial, tag, image); err != nil {
		return errors.Join(err, os.RemoveAll(partial))
	}
	return os.Rename(partial, path)
}
