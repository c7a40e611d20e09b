package sandbox

import (
	"bytes"
	"cmp"
	"encoding/json/jsontext"
	"errors"
	"regexp"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"torpor/internal/base/units"
)

// Limits on what a request may hold.
const (
	MaxLabels      = 64
	MaxLabelKey    = 128
	MaxLabelValue  = 4096
	MaxEnvBytes    = 256 << 10
	MaxHookBytes   = 16 << 10
	MaxHookTimeout = 10 * time.Minute
	MaxMounts      = 16
	MaxForks       = 100

	// MaxArgBytes is the longest argument, or NAME=VALUE, that Linux passes to a process.
	MaxArgBytes = 128<<10 - 1
	// maxArgsBytes is the most that gVisor passes of them together.
	maxArgsBytes = 2 << 20

	MinMemory        = 128 * units.MiB
	MinDisk          = 64 * units.MiB
	MaxDisk          = 4 * units.TiB
	MinProcesses     = 16
	MaxProcesses     = 16384
	MaxSnapshotKeep  = 1000
	MinClock         = 100 * time.Millisecond
	MinSnapshotEvery = time.Second
)

var namePattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`)

// ValidateName checks the name of a sandbox or snapshot.
func ValidateName(name string) error {
	if !namePattern.MatchString(name) {
		return Errorf(Invalid, "%.80q is not a valid name: use up to 63 letters, digits, dots, dashes and underscores, starting with a letter or digit", name)
	}
	return nil
}

// Validate checks everything that can be checked without the host.
func (r Request) Validate() error {
	if r.Name != "" {
		if err := ValidateName(r.Name); err != nil {
			return err
		}
	}
	switch {
	case r.Template != "" && r.Snapshot != "":
		return Errorf(Invalid, "give a template or a snapshot, not both")
	case len(r.Mounts) > MaxMounts:
		return Errorf(Invalid, "%d volumes are too many: the limit is %d", len(r.Mounts), MaxMounts)
	case r.Timeout.Length < 0:
		return Errorf(Invalid, "the timeout must not be negative")
	}
	return cmp.Or(ValidateLabels(r.Labels), ValidateEnv(r.Env), r.Resources.Validate(), r.Policy.Validate(), r.Hooks.validate(), r.Where.Validate())
}

// ValidateLabels checks the number and size of labels.
func ValidateLabels(labels map[string]string) error {
	if len(labels) > MaxLabels {
		return Errorf(Invalid, "%d labels are too many: the limit is %d", len(labels), MaxLabels)
	}
	for key, value := range labels {
		if key == "" || len(key) > MaxLabelKey || !isText(key) || strings.ContainsFunc(key, unicode.IsControl) {
			return Errorf(Invalid, "label key %.40q must be 1 to %d bytes of printable text", key, MaxLabelKey)
		}
		if len(value) > MaxLabelValue || !isText(value) {
			return Errorf(Invalid, "the value of label %q must be at most %d bytes of text", key, MaxLabelValue)
		}
	}
	return nil
}

// ValidateVariable checks that a variable can be passed to a process.
func ValidateVariable(name, value string) error {
	switch {
	case name == "" || !isText(name) || strings.ContainsFunc(name, isBarredFromName):
		return Errorf(Invalid, "variable %.40q is not valid: a name is text that is not empty and has no spaces or '='", name)
	case !isText(value):
		return Errorf(Invalid, "variable %.40q is not valid: a value is UTF-8 text without NUL bytes", name)
	case len(name)+len("=")+len(value) > MaxArgBytes:
		return Errorf(Invalid, "variable %.40q is too long: put the text in a file, since no process can start with one of 128KiB", name)
	}
	return nil
}

// ValidateEnv checks each variable, and their size together.
func ValidateEnv(env map[string]string) error {
	size := 0
	for name, value := range env {
		if err := ValidateVariable(name, value); err != nil {
			return err
		}
		size += len(name) + len(value)
	}
	if size > MaxEnvBytes {
		return Errorf(TooLarge, "the variables take %s: the limit is %s, so put large values in a file", units.FormatSize(int64(size)), units.FormatSize(MaxEnvBytes))
	}
	return nil
}

// isBarredFromName covers what cannot be seen too, such as a byte order mark that was pasted in.
func isBarredFromName(r rune) bool { return r == '=' || r == ' ' || !unicode.IsPrint(r) }

// ValidateArgs checks that a program's name and arguments can be passed to a process.
func ValidateArgs(args []string) error {
	size := 0
	for i, arg := range args {
		switch {
		case !isText(arg):
			return Errorf(Invalid, "argument %d (%.40q) must be UTF-8 text without NUL bytes", i, arg)
		case len(arg) > MaxArgBytes:
			return Errorf(Invalid, "argument %d (%.40q) is too long: put the text in a file, or send it on standard input, since no process can start with one of 128KiB", i, arg)
		}
		size += len(arg) + 1
	}
	if size > maxArgsBytes {
		return Errorf(Invalid, "the arguments take %s: the limit is %s, so put them in a file", units.FormatSize(int64(size)), units.FormatSize(maxArgsBytes))
	}
	return nil
}

// ValidateJSONText refuses a JSON value with a string that is not Unicode, which decoding would
// silently change.
func ValidateJSONText(value []byte) error {
	_, err := jsontext.NewDecoder(bytes.NewReader(value), jsontext.AllowDuplicateNames(true)).ReadValue()
	if wrong, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return Errorf(Invalid, "the request's body is not UTF-8 text at %.100q: send other bytes as a file, or as a command's input", wrong.JSONPointer)
	}
	return nil
}

func isText(s string) bool { return utf8.ValidString(s) && !strings.ContainsRune(s, 0) }

// Validate checks the fields that are set.
func (r Resources) Validate() error {
	switch {
	case r.CPUs < 0:
		return Errorf(Invalid, "cpus must be at least 1")
	case r.MemoryBytes != 0 && r.MemoryBytes < MinMemory:
		return Errorf(Invalid, "memory must be at least %s", units.FormatSize(MinMemory))
	case r.DiskBytes != 0 && (r.DiskBytes < MinDisk || r.DiskBytes > MaxDisk):
		return Errorf(Invalid, "disk must be from %s to %s", units.FormatSize(MinDisk), units.FormatSize(MaxDisk))
	case r.Processes != 0 && (r.Processes < MinProcesses || r.Processes > MaxProcesses):
		return Errorf(Invalid, "processes must be from %d to %d", MinProcesses, MaxProcesses)
	}
	return nil
}

// Or fills the zero fields from defaults.
func (r Resources) Or(defaults Resources) Resources {
	return Resources{
		CPUs:        cmp.Or(r.CPUs, defaults.CPUs),
		MemoryBytes: cmp.Or(r.MemoryBytes, defaults.MemoryBytes),
		DiskBytes:   cmp.Or(r.DiskBytes, defaults.DiskBytes),
		Processes:   cmp.Or(r.Processes, defaults.Processes),
	}
}

// Validate checks the fields that are set.
func (p Policy) Validate() error {
	if p.SnapshotKeep < 0 || p.SnapshotKeep > MaxSnapshotKeep {
		return Errorf(Invalid, "snapshot-keep must be from 1 to %d", MaxSnapshotKeep)
	}
	return errors.Join(
		validateClock("auto-pause", p.AutoPause, MinClock),
		validateClock("hibernate-after", p.HibernateAfter, MinClock),
		validateClock("max-runtime", p.MaxRuntime, MinClock),
		validateClock("auto-delete", p.AutoDelete, time.Second),
		validateClock("snapshot-every", p.SnapshotEvery, MinSnapshotEvery),
	)
}

func validateClock(name string, value, least time.Duration) error {
	if value != 0 && value != units.Never && value < least {
		return Errorf(Invalid, "%s must be at least %s, or never", name, units.FormatDuration(least))
	}
	return nil
}

// Or fills the zero fields from defaults.
func (p Policy) Or(defaults Policy) Policy {
	return Policy{
		AutoPause:      cmp.Or(p.AutoPause, defaults.AutoPause),
		HibernateAfter: cmp.Or(p.HibernateAfter, defaults.HibernateAfter),
		MaxRuntime:     cmp.Or(p.MaxRuntime, defaults.MaxRuntime),
		AutoDelete:     cmp.Or(p.AutoDelete, defaults.AutoDelete),
		SnapshotEvery:  cmp.Or(p.SnapshotEvery, defaults.SnapshotEvery),
		SnapshotKeep:   cmp.Or(p.SnapshotKeep, defaults.SnapshotKeep),
	}
}

func (h Hooks) validate() error {
	if h.Timeout < 0 || h.Timeout > MaxHookTimeout {
		return Errorf(Invalid, "hook-timeout must be at most %s", units.FormatDuration(MaxHookTimeout))
	}
	for _, line := range []string{h.OnStart, h.OnPause, h.OnResume} {
		if len(line) > MaxHookBytes || !isText(line) {
			return Errorf(Invalid, "a hook must be at most %s of text: put a longer one in a script", units.FormatSize(MaxHookBytes))
		}
	}
	return nil
}

// Or fills the zero fields from defaults.
func (h Hooks) Or(defaults Hooks) Hooks {
	return Hooks{
		OnStart:  cmp.Or(h.OnStart, defaults.OnStart),
		OnPause:  cmp.Or(h.OnPause, defaults.OnPause),
		OnResume: cmp.Or(h.OnResume, defaults.OnResume),
		Timeout:  cmp.Or(h.Timeout, defaults.Timeout, DefaultHookTimeout),
	}
}
