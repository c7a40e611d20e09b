package server

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"torpor/internal/base/durable"
	"torpor/internal/base/seal"
	"torpor/internal/connection"
	"torpor/internal/host/proxy"
	"torpor/internal/secret"
)

// The variables for settings that a flag would show to every user of the host.
const (
	SecretsKeyVariable    = "TORPOR_SECRETS_KEY"
	UpstreamProxyVariable = "TORPOR_UPSTREAM_PROXY"
)

// EgressConfig holds the settings of secrets, and of the way to the internet.
type EgressConfig struct {
	// SecretsKey is as seal.Parse takes it. SecretsKeyLost accepts that it is not the one in use so far.
	SecretsKey     string
	SecretsKeyLost bool
	UpstreamProxy  string
	AuthorityFiles []string
}

// openSecrets comes before the network, whose proxies need them.
func (s *server) openSecrets(ctx context.Context) (err error) {
	s.proxies = &proxy.Shared{Log: s.log}
	if s.proxies.Outbound, err = proxy.NewOutbound(s.config.UpstreamProxy, s.config.AuthorityFiles); err != nil {
		return err
	}
	if s.sealing, err = s.readSecretsKey(ctx); err != nil {
		return err
	}
	s.secrets = secret.New(s.store, s.sealing)
	s.proxies.Keys, s.proxies.Secrets = s.sealing, s.secrets
	s.proxies.Authority, err = proxy.NewAuthority(s.sealing.Derive("egress authority"))
	return err
}

// readSecretsKey refuses to go on under another key than the records have, which would quietly lock all that they hold.
func (s *server) readSecretsKey(ctx context.Context) (seal.Keys, error) {
	text, source, isNew := s.config.SecretsKey, "$"+SecretsKeyVariable, false
	if text == "" && s.config.Database != "" {
		// This is the only secret that a cluster's workers share and its database does not hold.
		text, source = s.config.OperatorKey, "$"+OperatorKeyVariable
	} else if text == "" {
		source = s.data.Join("secrets.key")
		data, err := os.ReadFile(source)
		if isNew = errors.Is(err, fs.ErrNotExist); isNew {
			// It is stored before its id is, so that a crash between the two leaves no id without a key.
			data = []byte(seal.NewKey() + "\n")
			err = durable.WriteFile(source, data, 0o600)
		}
		if err != nil {
			return nil, fmt.Errorf("the secrets key: %w", err)
		}
		text = string(data)
	}
	keys, err := seal.Parse(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", source, err)
	}
	ids := keys.IDs()
	switch inUse, err := s.store.SealingKeyID(ctx, ids[0]); {
	case err != nil:
		return nil, err
	case inUse == ids[0] && isNew:
		s.log.Info("made the key that encrypts secrets and variables: keep a copy away from this machine, since the archive has none", "file", source)
		return keys, nil
	case inUse == ids[0]:
		return keys, nil
	case slices.Contains(ids, inUse) || s.config.SecretsKeyLost:
		return keys, s.store.SetSealingKeyID(ctx, ids[0])
	case isNew:
		_ = os.Remove(source) // Left there, it would be taken for the key that is missing.
	}
	return nil, fmt.Errorf("secrets and variables here are encrypted with a key that is not in %s: put the earlier key back, or give it in $%s; "+
		"if it is lost for good, start once with --secrets-key-lost", source, SecretsKeyVariable)
}

// sealVariables comes after the archive, which may bring records of an earlier version.
func (s *server) sealVariables(ctx context.Context) error {
	return s.store.SealVariables(ctx, s.sealing.Seal)
}

// openConnections comes before sandboxes start, so that it is still there for their last connections.
func (s *server) openConnections(ctx context.Context) error {
	s.connections = connection.New(s.store, s.network.TakeConnections, s.log)
	s.onClose(func() error { return s.connections.Flush(context.WithoutCancel(ctx)) })
	s.runUntilClose(ctx, s.connections.Run)
	return nil
}
