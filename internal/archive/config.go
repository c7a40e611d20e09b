package archive

import (
	"time"

	"torpor/internal/archive/bucket"
	"torpor/internal/base/units"
	"torpor/internal/sandbox"
)

// The defaults of Config.
const (
	// DefaultEvery leaves a copy 5 s to be noticed and made, within 15 s of a write.
	DefaultEvery        = 10 * time.Second
	DefaultCollectEvery = time.Hour
)

const minInterval = time.Second

// Config is what an operator chooses.
type Config struct {
	// URL is empty when there is no archive.
	URL string
	// Every is how often the changed files of an awake sandbox are copied. With units.Never its pauses are not copied either.
	Every time.Duration
	// CollectEvery is how often unused objects are deleted, and the age that they must have. It may
	// be units.Never.
	CollectEvery time.Duration
	// EvictBelow is the free space under which archived files leave this host. Zero is the default.
	EvictBelow int64
}

// Validate checks the flags without a request to the archive.
func (c Config) Validate() error {
	if c.URL == "" {
		return nil
	}
	for flag, value := range map[string]time.Duration{"--archive-every": c.Every, "--archive-collect-every": c.CollectEvery} {
		if value != units.Never && value < minInterval {
			return sandbox.Errorf(sandbox.Invalid, "%s must be at least %v, or never", flag, minInterval)
		}
	}
	_, err := bucket.Open(c.URL)
	return err
}
