// Package seal encrypts short texts for storage, under keys that are kept outside the database and the archive.
//
// A sealed text is a NUL, "sealed.", the key's id, a dot, and AES-256-GCM's nonce and output in base64. That is a
// stored format. No text that users may give holds a NUL, so none passes for a sealed one.
package seal

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"strings"
)

const prefix = "\x00sealed."

// ErrLocked means that a text was sealed with a key that is not among the Keys.
var ErrLocked = errors.New("it was encrypted with a key that this server does not have")

var keyPattern = regexp.MustCompile(`^[A-Za-z0-9_+/=-]{32,}$`)

// Keys seals with its first key, and opens with any.
type Keys []key

type key struct {
	text, id string
	cipher   cipher.AEAD
}

// NewKey returns the text of a new key.
func NewKey() string { return strings.ToLower(rand.Text() + rand.Text()) }

// Parse reads keys that are separated by commas or white space. Its errors quote none of them.
func Parse(text string) (Keys, error) {
	var keys Keys
	for i, field := range strings.Fields(strings.ReplaceAll(strings.TrimPrefix(text, "\uFEFF"), ",", " ")) {
		if !keyPattern.MatchString(field) {
			return nil, fmt.Errorf("key %d is not 32 or more letters and digits, as `openssl rand -hex 32` prints", i+1)
		}
		block, err := aes.NewCipher(derive(field, "sealing"))
		if err != nil {
			return nil, err
		}
		gcm, err := cipher.NewGCMWithRandomNonce(block)
		if err != nil {
			return nil, err
		}
		keys = append(keys, key{text: field, id: hex.EncodeToString(derive(field, "id")[:4]), cipher: gcm})
	}
	if len(keys) == 0 {
		return nil, errors.New("it holds no key")
	}
	return keys, nil
}

func derive(text, purpose string) []byte {
	derived, _ := hkdf.Key(sha256.New, []byte(text), nil, "torpor "+purpose, sha256.Size) // Only a longer output can fail.
	return derived
}

// Derive returns 32 secret bytes that depend only on the first key and the purpose.
func (k Keys) Derive(purpose string) []byte { return derive(k[0].text, purpose) }

// IDs name the keys without giving them away.
func (k Keys) IDs() []string {
	ids := make([]string, len(k))
	for i, key := range k {
		ids[i] = key.id
	}
	return ids
}

// IsSealed reports whether text came from Seal.
func IsSealed(text string) bool { return strings.HasPrefix(text, prefix) }

// Seal encrypts a text, unless it is empty or sealed already.
func (k Keys) Seal(text string) string {
	if text == "" || IsSealed(text) {
		return text
	}
	return prefix + k[0].id + "." + base64.RawURLEncoding.EncodeToString(k[0].cipher.Seal(nil, nil, []byte(text), nil))
}

// Open undoes Seal. A text that is not sealed comes back as it is.
func (k Keys) Open(text string) (string, error) {
	rest, sealed := strings.CutPrefix(text, prefix)
	if !sealed {
		return text, nil
	}
	id, encoded, _ := strings.Cut(rest, ".")
	for _, key := range k {
		if key.id != id {
			continue
		}
		data, err := base64.RawURLEncoding.DecodeString(encoded)
		if err == nil {
			data, err = key.cipher.Open(nil, nil, data, nil)
		}
		if err != nil {
			return "", fmt.Errorf("its encrypted form is damaged: %w", err)
		}
		return string(data), nil
	}
	return "", ErrLocked
}

// OpenAll opens the values of a map, and returns the names of those that it could not open and has left out.
func (k Keys) OpenAll(sealed map[string]string) (opened map[string]string, locked []string) {
	opened = make(map[string]string, len(sealed))
	for name, text := range sealed {
		if value, err := k.Open(text); err == nil {
			opened[name] = value
		} else {
			locked = append(locked, name)
		}
	}
	return opened, locked
}
