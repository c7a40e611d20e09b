package datadir

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	"torpor/internal/base/durable"
)

const clientFile = "client.json"

// Client is what a command on the server's machine needs to reach it.
type Client struct {
	URL    string `json:"url"`
	APIKey string `json:"apiKey"`
	// Domain is the suffix of sandboxes' host names, with the port if it is not the scheme's.
	Domain string `json:"domain"`
}

// ReadClient reads what the server of the directory at path last wrote.
func ReadClient(path string) (Client, error) {
	var client Client
	text, err := os.ReadFile(filepath.Join(path, clientFile))
	if err != nil {
		return client, err
	}
	if err := json.Unmarshal(text, &client); err != nil {
		return client, fmt.Errorf("read %s: %w", filepath.Join(path, clientFile), err)
	}
	return client, nil
}

// WriteClient stores client where only the server's user can read it.
func (d Dir) WriteClient(client Client) error {
	text, err := json.MarshalIndent(client, "", "  ")
	if err != nil {
		return err
	}
	return durable.WriteFile(d.Join(clientFile), append(text, '\n'), 0o600)
}
