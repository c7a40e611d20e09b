package cli

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"torpor/internal/base/units"
	"torpor/internal/sandbox"
)

// These are flag values, as in flags.Var(sizeFlag{&request.MemoryBytes}, "memory", "...").

// durationFlag checks a duration and keeps its text, which is what the API takes.
type durationFlag struct{ text *string }

func (f durationFlag) Type() string   { return "D" }
func (f durationFlag) String() string { return *f.text }

func (f durationFlag) Set(text string) error {
	_, err := units.ParseDuration(text)
	*f.text = text
	return err
}

// sizeFlag reads a size of more than zero bytes.
type sizeFlag struct{ bytes *int64 }

func (f sizeFlag) Type() string { return "SIZE" }

func (f sizeFlag) String() string {
	if *f.bytes == 0 {
		return ""
	}
	return units.FormatSize(*f.bytes)
}

func (f sizeFlag) Set(text string) (err error) {
	if *f.bytes, err = units.ParseSize(text); err == nil && *f.bytes == 0 {
		return errors.New("it must be more than zero")
	}
	return err
}

// countFlag reads a whole number of at least 1, since the API takes 0 for the default.
type countFlag struct{ count *int }

func (f countFlag) Type() string   { return "N" }
func (f countFlag) String() string { return strconv.Itoa(*f.count) }

func (f countFlag) Set(text string) (err error) {
	if *f.count, err = strconv.Atoi(text); err != nil || *f.count < 1 {
		return fmt.Errorf("%.40q is not a whole number of at least 1", text)
	}
	return nil
}

// pairsFlag gathers repeated KEY=VALUE flags. A value may hold commas and equals signs.
type pairsFlag struct{ values *map[string]string }

func (f pairsFlag) Type() string   { return "KEY=VALUE" }
func (f pairsFlag) String() string { return pairs(*f.values) }

func (f pairsFlag) Set(text string) error {
	key, value, found := strings.Cut(text, "=")
	if !found || key == "" {
		return fmt.Errorf("write %.40q as %s", text, f.Type())
	}
	if key != strings.TrimSpace(key) {
		return fmt.Errorf("write %.40q with no spaces around the key", text)
	}
	if *f.values == nil {
		*f.values = map[string]string{}
	}
	(*f.values)[key] = value
	return checkText(text)
}

// variablesFlag gathers variables. A bare NAME takes its value from the caller's environment, as
// with Docker, which keeps a secret off the command line.
type variablesFlag struct{ values *map[string]string }

func (f variablesFlag) Type() string   { return "NAME[=VALUE]" }
func (f variablesFlag) String() string { return pairs(*f.values) }

func (f variablesFlag) Set(text string) error {
	name, value, found := strings.Cut(text, "=")
	if !found {
		value, found = os.LookupEnv(name)
	}
	if err := sandbox.ValidateVariable(name, value); err != nil {
		return err
	}
	if !found {
		return fmt.Errorf("%.40q is not set here: export it, or write NAME=VALUE", name)
	}
	return pairsFlag(f).Set(name + "=" + value)
}

// checkText refuses what JSON could not carry unchanged.
func checkText(text string) error {
	if !utf8.ValidString(text) {
		return fmt.Errorf("%.40q is not UTF-8 text: send other bytes in a file, or on standard input", text)
	}
	return nil
}

// checkFlagText applies checkText to the flags that were given. Those that name a local path take any bytes.
func checkFlagText(cmd *cobra.Command, _ []string) (err error) {
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		placeholder, _ := pflag.UnquoteUsage(flag)
		isPath := placeholder == "FILE" || flag.Name == "file" || flag.Name == "data"
		if problem := checkText(flag.Value.String()); problem != nil && !isPath {
			err = usagef("--%s: %w", flag.Name, problem)
		}
	})
	return err
}

// refuseEmpty makes an empty value an error for these flags. An unset shell variable would otherwise pass for the
// default, or for no filter.
func refuseEmpty(cmd *cobra.Command, names ...string) {
	for _, name := range names {
		flag := cmd.Flags().Lookup(name)
		flag.Value = filledFlag{flag.Value}
		flag.DefValue = strings.TrimPrefix(flag.DefValue, "[]") // The help would otherwise show [] as a default.
	}
}

type filledFlag struct{ pflag.Value }

func (f filledFlag) Set(text string) error {
	if text == "" {
		return errors.New("it is empty")
	}
	return f.Value.Set(text)
}

// explainFlag shortens the error for a flag's invalid value.
func explainFlag(err error) error {
	if invalid, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
		return usagef("--%s: %w", invalid.GetFlag().Name, invalid.Unwrap())
	}
	return usageError{err}
}

// withDefault names a default that the server applies, and that the flag therefore does not hold.
func withDefault(usage string, value any) string { return fmt.Sprintf("%s (default %v)", usage, value) }

// readNumbersAsDecimal covers the integer flags of cmd and all beneath it. pflag would read 010 as 8.
func readNumbersAsDecimal(cmd *cobra.Command) {
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if kind := flag.Value.Type(); kind == "int" || kind == "int64" {
			flag.Value = decimalFlag{flag.Value}
		}
	})
	for _, child := range cmd.Commands() {
		readNumbersAsDecimal(child)
	}
}

type decimalFlag struct{ pflag.Value }

func (f decimalFlag) Set(text string) error {
	number, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return fmt.Errorf("%.40q is not a whole number", text)
	}
	return f.Value.Set(strconv.FormatInt(number, 10))
}
