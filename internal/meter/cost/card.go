// Package cost prices sandbox usage under rate cards that users can edit.
package cost

import (
	"bytes"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"reflect"
	"regexp"
	"strings"
	"unicode"

	"github.com/BurntSushi/toml"
	"golang.org/x/text/encoding"
	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	formatVersion = 1
	maxFileBytes  = 64 << 10
	maxCards      = 32
	maxTextLen    = 120
	maxNumber     = 1e9
	// maxBrackets bounds the nesting that the TOML parser can meet. A card needs two.
	maxBrackets = 1024
)

// ShippedFile is the commented file of the cards that Torpor ships, for users to copy and edit.
//
//go:embed rates.toml
var ShippedFile string

var cardName = regexp.MustCompile(`^[\pL\pN][\pL\pM\pN ._-]{0,39}$`)

// Card is one provider's prices in US dollars. ShippedFile explains each field.
type Card struct {
	Name   string `toml:"name"`
	Title  string `toml:"title"`
	Source string `toml:"source"`
	Dated  string `toml:"dated"`

	PerVCPUSecond       float64 `toml:"per_vcpu_second"`
	PerVCPUHour         float64 `toml:"per_vcpu_hour"`
	PerGiBSecond        float64 `toml:"per_gib_second"`
	PerGiBHour          float64 `toml:"per_gib_hour"`
	PerBusyVCPUHour     float64 `toml:"per_busy_vcpu_hour"`
	PerMillionCreations float64 `toml:"per_million_creations"`

	PerMachineHour float64 `toml:"per_machine_hour"`
	MachineVCPUs   float64 `toml:"machine_vcpus"`
	MachineGiB     float64 `toml:"machine_gib"`

	PerStoredGiBMonth float64 `toml:"per_stored_gib_month"`
	FreeStoredGiB     float64 `toml:"free_stored_gib"`

	ResumeSeconds       float64 `toml:"resume_seconds"`
	ResumeSecondsPerGiB float64 `toml:"resume_seconds_per_gib"`
}

// Load reads a file of cards. An empty path gives the shipped ones.
func Load(path string) ([]Card, error) {
	if path == "" {
		return Parse(strings.NewReader(ShippedFile))
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("rate cards: %w", err)
	}
	defer func() { _ = file.Close() }()
	cards, err := Parse(file)
	if err != nil {
		return nil, fmt.Errorf("rate cards in %s: %w", path, err)
	}
	return cards, nil
}

// Parse reads cards written as ShippedFile is.
func Parse(source io.Reader) ([]Card, error) {
	decoded := transform.NewReader(source, textunicode.BOMOverride(encoding.Nop.NewDecoder()))
	text, err := io.ReadAll(io.LimitReader(decoded, maxFileBytes+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxFileBytes {
		return nil, fmt.Errorf("the file is larger than %d KiB", maxFileBytes>>10)
	}
	if bytes.Count(text, []byte("["))+bytes.Count(text, []byte("{")) > maxBrackets {
		return nil, fmt.Errorf("the file has more than %d brackets: list each card under [[card]]", maxBrackets)
	}
	var file struct {
		Version int    `toml:"version"`
		Cards   []Card `toml:"card"`
	}
	meta, err := toml.Decode(string(text), &file)
	if err != nil {
		return nil, fmt.Errorf("%w (the file is UTF-8 TOML, with text in quotes and bare numbers such as 0.128)", err)
	}
	switch unknown := meta.Undecoded(); {
	case file.Version != formatVersion:
		return nil, fmt.Errorf("the file must begin with `version = %d`; `torpor cost --print-rates` prints one to edit", formatVersion)
	case len(unknown) > 0:
		return nil, fmt.Errorf("unknown field %.60q; `torpor cost --print-rates` lists the fields", unknown[0].String())
	case len(file.Cards) == 0 || len(file.Cards) > maxCards:
		return nil, fmt.Errorf("the file has %d cards: give 1 to %d, each under [[card]]", len(file.Cards), maxCards)
	}
	seen := map[string]bool{}
	for i, card := range file.Cards {
		if err := card.validate(); err != nil {
			return nil, fmt.Errorf("card %d (%.40q): %w", i+1, card.Name, err)
		}
		if seen[card.Name] {
			return nil, fmt.Errorf("two cards are named %q: rename one", card.Name)
		}
		seen[card.Name] = true
	}
	return file.Cards, nil
}

func (c Card) validate() error {
	if !cardName.MatchString(c.Name) {
		return errors.New("name must be 1 to 40 letters, digits, spaces, dots, dashes or underscores")
	}
	for field, value := range reflect.ValueOf(c).Fields() {
		name := field.Tag.Get("toml")
		if value.CanFloat() {
			if number := value.Float(); math.IsNaN(number) || number < 0 || number > maxNumber {
				return fmt.Errorf("%s is %v: it must be from 0 to %.0f", name, number, maxNumber)
			}
		} else if text := value.String(); len(text) > maxTextLen || strings.ContainsFunc(text, unicode.IsControl) {
			return fmt.Errorf("%s must be one line of at most %d bytes", name, maxTextLen)
		}
	}
	const smallestMachine = 0.01
	if c.PerMachineHour > 0 && min(c.MachineVCPUs, c.MachineGiB) < smallestMachine {
		return errors.New("per_machine_hour needs the machine's size: add machine_vcpus and machine_gib")
	}
	if c.PerVCPUSecond+c.PerVCPUHour+c.PerGiBSecond+c.PerGiBHour+c.PerBusyVCPUHour+
		c.PerMillionCreations+c.PerMachineHour+c.PerStoredGiBMonth == 0 {
		return errors.New("it states no price: add one, such as per_vcpu_hour = 0.05")
	}
	return nil
}
