package oci

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"torpor/internal/sandbox"
)

// Credential signs in to one registry. It is never stored or logged.
type Credential struct {
	Registry           string
	Username, Password string
	// IdentityToken is what some credential helpers give in place of a password.
	IdentityToken string
}

// Registries pulls images for one build.
type Registries struct {
	Transport   http.RoundTripper
	Credentials []Credential
	// HostCredentials falls back on the server's own Docker configuration and credential helpers.
	HostCredentials bool
}

// RegistryOf returns the registry that an image's name leads to.
func RegistryOf(image string) (string, error) {
	ref, err := parseName(image)
	if err != nil {
		return "", err
	}
	return ref.Context().RegistryStr(), nil
}

func parseName(image string) (name.Reference, error) {
	ref, err := name.ParseReference(image)
	if err != nil {
		return nil, sandbox.Errorf(sandbox.Invalid, "%.200q is not the name of an image: write it like python:3.13 or ghcr.io/owner/name:tag", image)
	}
	return ref, nil
}

// LocalCredential returns what this user's Docker configuration, with its credential helpers,
// holds for an image's registry.
func LocalCredential(ctx context.Context, image string) (credential Credential, found bool, err error) {
	ref, err := parseName(image)
	if err != nil {
		return Credential{}, false, err
	}
	authenticator, err := authn.Resolve(ctx, authn.DefaultKeychain, ref.Context())
	if err != nil || authenticator == authn.Anonymous {
		return Credential{}, false, err
	}
	config, err := authn.Authorization(ctx, authenticator)
	if err != nil {
		return Credential{}, false, err
	}
	return Credential{
		Registry: ref.Context().RegistryStr(), Username: config.Username, Password: config.Password, IdentityToken: config.IdentityToken,
	}, true, nil
}

// signIn reports with own that the credential came with the build, and so will not be there for a later pull.
func (r Registries) signIn(ctx context.Context, ref name.Reference) (_ authn.Authenticator, own bool, err error) {
	for _, c := range r.Credentials {
		if registry, err := name.NewRegistry(c.Registry); err == nil && registry.RegistryStr() == ref.Context().RegistryStr() {
			return authn.FromConfig(authn.AuthConfig{Username: c.Username, Password: c.Password, IdentityToken: c.IdentityToken}), true, nil
		}
	}
	if !r.HostCredentials {
		return authn.Anonymous, false, nil
	}
	authenticator, err := authn.Resolve(ctx, authn.DefaultKeychain, ref.Context())
	return authenticator, false, err
}

// Pull reads an image's manifest and configuration. Its layers are fetched, under ctx, by Apply.
func (r Registries) Pull(ctx context.Context, image string) (*Image, error) {
	ref, err := parseName(image)
	if err != nil {
		return nil, err
	}
	pulled, err := r.pull(ctx, ref)
	return pulled, explain(ref, err)
}

// Has reports whether an image's registry answers, and holds every layer of it.
func (r Registries) Has(ctx context.Context, image string) bool {
	pulled, err := r.Pull(ctx, image)
	return err == nil && !slices.ContainsFunc(pulled.Layers, func(l Layer) bool { return !l.exists() })
}

func (r Registries) pull(ctx context.Context, ref name.Reference) (*Image, error) {
	authenticator, own, err := r.signIn(ctx, ref)
	if err != nil {
		return nil, err
	}
	image, err := remote.Image(ref, remote.WithContext(ctx), remote.WithTransport(r.Transport), remote.WithPlatform(platform),
		remote.WithUserAgent("torpor"), remote.WithRetryBackoff(remote.Backoff{Duration: time.Second / 2, Factor: 3, Steps: 3}),
		remote.WithAuth(authenticator))
	if err != nil {
		return nil, err
	}
	manifest, err := image.Manifest()
	if err != nil {
		return nil, err
	}
	if size := manifest.Config.Size; size <= 0 || size > maxConfigBytes {
		return nil, invalid("its configuration has %d bytes, and the limit is %d", size, maxConfigBytes)
	}
	config, err := image.RawConfigFile()
	if err != nil {
		return nil, err
	}
	blobs := make([]Layer, len(manifest.Layers))
	for i, descriptor := range manifest.Layers {
		if descriptor.Size < 0 {
			return nil, invalid("layer %d has a negative size", i+1)
		}
		blobs[i] = Layer{Size: descriptor.Size, open: func() (io.ReadCloser, error) {
			layer, err := image.LayerByDigest(descriptor.Digest)
			if err != nil {
				return nil, explain(ref, err)
			}
			stream, err := layer.Compressed()
			return stream, explain(ref, err)
		}, exists: func() bool {
			layer, err := image.LayerByDigest(descriptor.Digest)
			if err != nil {
				return false
			}
			found, err := partial.Exists(layer)
			return found && err == nil
		}}
	}
	digest, err := image.Digest()
	if err != nil {
		return nil, err
	}
	pulled, err := newImage(config, blobs)
	if err != nil {
		return nil, err
	}
	if authenticator == authn.Anonymous {
		pulled.PublicAt = ref.Context().RegistryStr()
	}
	if !own {
		pulled.Again = ref.Context().Digest(digest.String()).Name()
	}
	return pulled, nil
}

func explain(ref name.Reference, err error) error {
	if known, ok := errors.AsType[*sandbox.Error](err); ok {
		return known
	} else if err == nil {
		return nil
	}
	registry := ref.Context().RegistryStr()
	if refusal, ok := errors.AsType[*transport.Error](err); ok {
		switch refusal.StatusCode {
		case http.StatusUnauthorized, http.StatusForbidden:
			return sandbox.Errorf(sandbox.Forbidden, "%s refused access to %s: check the name, and if the image is private sign in with `docker login %[1]s`",
				registry, ref.Context().RepositoryStr())
		case http.StatusNotFound:
			return sandbox.Errorf(sandbox.NotFound, "there is no image %s: check its name and tag", ref.Name())
		}
	}
	if failure, ok := errors.AsType[*net.OpError](err); ok { // Its text has the host's addresses.
		return sandbox.Errorf(sandbox.Unavailable, "cannot pull %s: %v", ref.Name(), failure)
	}
	return sandbox.Errorf(sandbox.Unavailable, "cannot pull %s: %.400s", ref.Name(), err.Error())
}
