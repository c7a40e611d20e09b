package sandbox

import (
	"regexp"
	"strings"
)

// The placeholders in the values of E2B's rules.
const (
	namedPlaceholder    = "${e2b.secrets."
	randomPlaceholder   = namedPlaceholder + "v2."
	identityPlaceholder = "${e2b.identity.tokens."
)

// SecretIDPrefix starts every secret's id, and no name.
const SecretIDPrefix = "sec_"

var secretNamePattern = regexp.MustCompile(`^[a-z0-9_-]{1,128}$`)

// ValidateSecretName checks the result of SecretName. The error does not quote it, since a value is
// sometimes typed in its place.
func ValidateSecretName(name string) error {
	if !secretNamePattern.MatchString(name) || strings.HasPrefix(name, SecretIDPrefix) {
		return Errorf(Invalid, "a secret's name is up to 128 letters, digits, dashes and underscores, and does not start with %s", SecretIDPrefix)
	}
	return nil
}

// SecretRef is how a rule names a secret.
type SecretRef struct {
	// Either Name is set, or Random, which is the middle of a randomized placeholder.
	Name, Random string
	// Granted marks the reference of a SecretGrant, which finds even a secret with a randomized placeholder by name.
	Granted bool
}

// Placeholder is the text that stands for the secret in E2B's rules.
func (r SecretRef) Placeholder() string {
	if r.Random != "" {
		return randomPlaceholder + r.Random + "}"
	}
	return namedPlaceholder + r.Name + "}"
}

// FillPlaceholders replaces each of E2B's placeholders in a header's value with what fill returns for it.
func FillPlaceholders(value string, fill func(SecretRef) (string, error)) (string, error) {
	if strings.Contains(value, identityPlaceholder) {
		return "", Errorf(Invalid, "Torpor does not support identity tokens: use a secret")
	}
	var filled strings.Builder
	for {
		before, rest, found := strings.Cut(value, namedPlaceholder)
		filled.WriteString(before)
		if !found {
			return filled.String(), nil
		}
		inside, after, closed := strings.Cut(rest, "}")
		random, isRandom := strings.CutPrefix(inside, "v2.")
		ref := SecretRef{Name: SecretName(inside)}
		if isRandom {
			ref = SecretRef{Random: random}
		}
		if !closed || ValidateSecretName(ref.Name+strings.ToLower(ref.Random)) != nil {
			return "", Errorf(Invalid, "a secret's placeholder is written like %sNAME}, with letters, digits, dashes and underscores in the name", namedPlaceholder)
		}
		text, err := fill(ref)
		if err != nil {
			return "", err
		}
		filled.WriteString(text)
		value = after
	}
}

// HasRandomPlaceholder reports whether a header is one that the guest must send itself, to have it filled in.
func HasRandomPlaceholder(value string) bool { return strings.Contains(value, randomPlaceholder) }
