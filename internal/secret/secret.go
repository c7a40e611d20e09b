// Package secret keeps teams' secrets. A value leaves it only through Value, for the egress proxy.
package secret

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"torpor/internal/base/seal"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// Limits. Those on a value and on metadata are E2B's.
const (
	MaxValueBytes = 64 << 10
	maxPerTeam    = 1000

	maxMetadata      = 32
	maxMetadataKey   = 128
	maxMetadataValue = 1024
	maxMetadataBytes = 8192
)

// Info describes a secret, without its value.
type Info struct {
	ID       string
	Version  int
	Metadata map[string]string
	// Ref's Name is always set, and its Random if the secret has a randomized placeholder.
	Ref sandbox.SecretRef
	// Locked means that the server lacks the key to its value.
	Locked               bool
	CreatedAt, UpdatedAt time.Time
}

// Request asks for a new secret.
type Request struct {
	Name, Value string
	Metadata    map[string]string
	Randomized  bool
	// IdempotencyKey makes a repeat of the request return the first one's secret.
	IdempotencyKey string
}

// Service acts on the secrets of the context's team, and takes an id or a name wherever it takes a ref.
// Its errors quote neither, since a value is sometimes given in a name's place.
type Service struct {
	store *store.Store
	keys  seal.Keys
}

// New returns a service that seals values with keys.
func New(records *store.Store, keys seal.Keys) *Service { return &Service{store: records, keys: keys} }

var errNotFound = sandbox.Errorf(sandbox.NotFound, "there is no such secret: `torpor secret ls` lists them")

func (s *Service) infoOf(secret store.Secret) Info {
	_, err := s.keys.Open(secret.Sealed)
	return Info{
		ID: secret.ID, Version: secret.Version, Metadata: secret.Metadata, Ref: sandbox.SecretRef{Name: secret.Name, Random: secret.Random},
		Locked: err != nil, CreatedAt: secret.CreatedAt, UpdatedAt: secret.UpdatedAt,
	}
}

// Create refuses a name that is taken.
func (s *Service) Create(ctx context.Context, request Request) (Info, error) {
	wanted, stored, err := s.add(ctx, request)
	if err == nil && stored.ID != wanted.ID && (wanted.Request == "" || stored.Request != wanted.Request) {
		return Info{}, sandbox.Errorf(sandbox.Conflict, "a secret of that name exists: update it, or choose another name")
	}
	return s.infoOf(stored), err
}

// Set makes a secret, or gives the one of that name a new value.
func (s *Service) Set(ctx context.Context, name, value string) (Info, error) {
	wanted, stored, err := s.add(ctx, Request{Name: name, Value: value})
	if err == nil && stored.ID != wanted.ID {
		return s.Rotate(ctx, stored.ID, value, nil)
	}
	return s.infoOf(stored), err
}

func (s *Service) add(ctx context.Context, request Request) (wanted, stored store.Secret, err error) {
	now := time.Now().UTC().Truncate(time.Microsecond)
	wanted = store.Secret{
		ID: sandbox.NewID(sandbox.SecretIDPrefix), Team: sandbox.ActorOf(ctx).Team, Name: sandbox.SecretName(request.Name),
		Version: 1, Metadata: request.Metadata, CreatedAt: now, UpdatedAt: now,
	}
	wanted.Sealed, err = s.sealValue(request.Value)
	if err := cmp.Or(sandbox.ValidateSecretName(wanted.Name), err, validateMetadata(request.Metadata)); err != nil {
		return wanted, stored, err
	}
	if request.Randomized {
		wanted.Random = sandbox.NewToken()
	}
	if request.IdempotencyKey != "" {
		wanted.Request = fmt.Sprintf("%x", sha256.Sum256([]byte(request.IdempotencyKey)))
	}
	stored, err = s.store.AddSecret(ctx, wanted, maxPerTeam)
	return wanted, stored, err
}

// Rotate gives a secret a new value, and new metadata unless that is nil.
func (s *Service) Rotate(ctx context.Context, ref, value string, metadata map[string]string) (Info, error) {
	secret, err := s.find(ctx, ref)
	if err != nil {
		return Info{}, err
	}
	sealed, err := s.sealValue(value)
	if err := cmp.Or(err, validateMetadata(metadata)); err != nil {
		return Info{}, err
	}
	secret, found, err := s.store.AmendSecret(ctx, secret.ID, func(secret *store.Secret) {
		secret.Sealed, secret.Version, secret.UpdatedAt = sealed, secret.Version+1, time.Now().UTC()
		if metadata != nil {
			secret.Metadata = metadata
		}
	})
	if err == nil && !found {
		err = errNotFound
	}
	return s.infoOf(secret), err
}

// sealValue drops what editors and shells put around a value. No header could carry that.
func (s *Service) sealValue(value string) (string, error) {
	value = strings.TrimSpace(strings.TrimPrefix(value, "\uFEFF"))
	switch {
	case value == "":
		return "", sandbox.Errorf(sandbox.Invalid, "the secret's value is empty")
	case len(value) > MaxValueBytes:
		return "", sandbox.Errorf(sandbox.TooLarge, "a secret's value is at most 64KiB")
	case !isText(value) || strings.ContainsFunc(value, unicode.IsControl):
		return "", sandbox.Errorf(sandbox.Invalid, "a secret's value goes into a header, so it must be one line of UTF-8 text")
	}
	return s.keys.Seal(value), nil
}

func isText(text string) bool { return utf8.ValidString(text) && !strings.ContainsRune(text, 0) }

func validateMetadata(metadata map[string]string) error {
	size, fits := 0, len(metadata) <= maxMetadata
	for key, value := range metadata {
		size += len(key) + len(value)
		fits = fits && key != "" && len(key) <= maxMetadataKey && len(value) <= maxMetadataValue && isText(key+value)
	}
	if !fits || size > maxMetadataBytes {
		return sandbox.Errorf(sandbox.Invalid, "a secret's metadata is at most %d entries and %d bytes of text, with keys of 1 to %d bytes and values of up to %d",
			maxMetadata, maxMetadataBytes, maxMetadataKey, maxMetadataValue)
	}
	return nil
}

func (s *Service) find(ctx context.Context, ref string) (store.Secret, error) {
	if !isText(ref) {
		return store.Secret{}, errNotFound
	}
	secret, found, err := s.store.Secret(ctx, sandbox.ActorOf(ctx).Team, sandbox.SecretName(ref))
	if err == nil && !found {
		err = errNotFound
	}
	return secret, err
}

// Get describes a secret.
func (s *Service) Get(ctx context.Context, ref string) (Info, error) {
	secret, err := s.find(ctx, ref)
	return s.infoOf(secret), err
}

// List returns one page, and the cursor of the next if there is one.
func (s *Service) List(ctx context.Context, limit int, cursor string) (page []Info, next string, _ error) {
	secrets, next, err := s.store.Secrets(ctx, sandbox.ActorOf(ctx).Team, limit, cursor)
	for _, secret := range secrets {
		page = append(page, s.infoOf(secret))
	}
	return page, next, err
}

// Delete removes a secret. Sandboxes that were given it keep their placeholders.
func (s *Service) Delete(ctx context.Context, ref string) error {
	secret, err := s.find(ctx, ref)
	if err != nil {
		return err
	}
	return s.store.DeleteSecret(ctx, secret.ID)
}

// CheckGrants refuses a grant of a secret that the team does not have.
func (s *Service) CheckGrants(ctx context.Context, grants []sandbox.SecretGrant) error {
	for _, grant := range grants {
		if _, err := s.find(ctx, grant.Secret); sandbox.KindOf(err) == sandbox.NotFound {
			return sandbox.Errorf(sandbox.Invalid,
				"the secret for %.80s does not exist: make it with `torpor secret set NAME`, and give its name, not its value", grant.Variable)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// Value reads the store each time, so that a rotation takes effect at the next request on every worker.
func (s *Service) Value(ctx context.Context, team string, ref sandbox.SecretRef) (name, value string, _ error) {
	find, key := s.store.Secret, ref.Name
	if ref.Random != "" {
		find, key = s.store.RandomizedSecret, ref.Random
	}
	secret, found, err := find(ctx, team, key)
	if err != nil {
		return "", "", err
	}
	if !found || secret.Random != ref.Random && !ref.Granted {
		return "", "", sandbox.Errorf(sandbox.NotFound, "secret %s no longer exists, so the request was not sent", ref.Name)
	}
	if value, err = s.keys.Open(secret.Sealed); err != nil {
		return "", "", sandbox.Errorf(sandbox.Conflict, "secret %s cannot be used, since %s: set it again", secret.Name, err.Error())
	}
	return secret.Name, value, nil
}
