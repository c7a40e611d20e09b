package agent

import (
	"encoding/pem"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/crypto/x509roots/fallback/bundle"
)

// systemBundles are where distributions keep the authorities that they trust. The first is made if an image has none.
var systemBundles = []string{"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}

// anchorFiles are read by the tools that rebuild those bundles, as an upgrade of packages does. The first is
// written even if its tool is not installed yet.
var anchorFiles = []string{"/usr/local/share/ca-certificates/torpor.crt", "/etc/pki/ca-trust/source/anchors/torpor.crt", "/etc/pki/trust/anchors/torpor.crt"}

// bundleVariables point at the system's bundle those programs that bring their own: Python's and Node's
// libraries, uv, and conda's builds.
var bundleVariables = []string{
	"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
}

const endOfCertificate = "-----END CERTIFICATE-----\n"

// trusted is what the guest's bundles were last given.
type trusted struct {
	// inputs are the authorities, and the files that variables named.
	inputs []string
	bundle string
}

// trust makes programs trust some more authorities, given in PEM, and adds the variables for that to env.
// A variable that is set already stays, and its file gains the authorities. Files are touched only when
// either changes, so a wake costs nothing.
func (t *trusted) trust(authorities string, env map[string]string) (err error) {
	if authorities == "" {
		return nil
	}
	inputs := []string{authorities}
	for _, name := range bundleVariables {
		inputs = append(inputs, env[name])
	}
	if !slices.Equal(inputs, t.inputs) {
		if t.bundle, err = install(authorities, env); err == nil {
			t.inputs = inputs
		}
	}
	for _, name := range bundleVariables {
		if env[name] == "" && t.bundle != "" {
			env[name] = t.bundle
		}
	}
	return err
}

func install(authorities string, env map[string]string) (systemBundle string, _ error) {
	var problems []error
	for i, path := range anchorFiles {
		if i == 0 || isDir(filepath.Dir(path)) {
			problems = append(problems, writeSystemFile(path, authorities))
		}
	}
	bundles := slices.DeleteFunc(slices.Clone(systemBundles), func(path string) bool {
		info, err := os.Stat(path)
		return err != nil || !info.Mode().IsRegular() || info.Size() == 0 || info.Size() > maxSystemFileBytes
	})
	if len(bundles) == 0 {
		// The variables replace a program's own roots, so the bundle needs the public ones too.
		if err := writeSystemFile(systemBundles[0], publicRoots()); err != nil {
			return "", err
		}
		bundles = []string{systemBundles[0]}
	}
	for _, name := range bundleVariables {
		if path := env[name]; path != "" && !slices.Contains(bundles, path) {
			bundles = append(bundles, path)
		}
	}
	for _, path := range bundles {
		problems = append(problems, addToBundle(path, authorities))
	}
	return bundles[0], errors.Join(problems...)
}

// publicRoots are Mozilla's, less those that it trusts only under a condition, which a bundle cannot state.
func publicRoots() string {
	var text strings.Builder
	for root := range bundle.Roots() {
		if root.Constraint == nil {
			text.Write(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate}))
		}
	}
	return text.String()
}

func addToBundle(path, authorities string) error {
	text := readSystemFile(path)
	if text == "" {
		return nil
	}
	var missing strings.Builder
	for certificate := range strings.SplitAfterSeq(authorities, endOfCertificate) {
		if !strings.Contains(text, certificate) {
			missing.WriteString(certificate)
		}
	}
	if missing.Len() == 0 {
		return nil
	}
	// A bundle is often a link, which other programs follow to the same file.
	target, err := filepath.EvalSymlinks(path)
	if err != nil {
		return err
	}
	// The text is not joined, since every sandbox would keep the memory of that copy.
	return replaceSystemFile(target, strings.TrimSuffix(text, "\n"), "\n", missing.String())
}
