package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

const header = "# Code generated from api/openapi/*.yaml by `make generate-api`. DO NOT EDIT.\n"

// mergeFragments joins base.yaml and then the other fragments of dir, by name, into one document.
func mergeFragments(dir string) ([]byte, error) {
	base := filepath.Join(dir, "base.yaml")
	others, err := filepath.Glob(filepath.Join(dir, "*.yaml"))
	if err != nil {
		return nil, err
	}
	others = slices.DeleteFunc(others, func(path string) bool { return path == base })

	merged := &yaml.Node{Kind: yaml.MappingNode}
	for _, path := range append([]string{base}, others...) {
		text, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		var fragment yaml.Node
		if err := yaml.Unmarshal(text, &fragment); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		if len(fragment.Content) == 0 {
			continue
		}
		if err := merge(merged, fragment.Content[0], nil); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
	}

	out := bytes.NewBufferString(header)
	encoder := yaml.NewEncoder(out)
	encoder.SetIndent(2)
	if err := encoder.Encode(merged); err != nil {
		return nil, err
	}
	if err := encoder.Close(); err != nil {
		return nil, err
	}
	return out.Bytes(), nil
}

// merge adds from's keys to into. Fragments may share a path or a kind of component, but not an
// operation or a component.
func merge(into, from *yaml.Node, at []string) error {
	const depthOfDefinitions = 3 // paths, a path, a method; or components, a kind, a name
	if len(at) == depthOfDefinitions || into.Kind != yaml.MappingNode || from.Kind != yaml.MappingNode {
		return fmt.Errorf("%s is defined twice", strings.Join(at, " > "))
	}
	for pair := range slices.Chunk(from.Content, 2) {
		key, value := pair[0], pair[1]
		existing := lookUp(into, key.Value)
		if existing == nil {
			into.Content = append(into.Content, key, value)
		} else if err := merge(existing, value, append(slices.Clone(at), key.Value)); err != nil {
			return err
		}
	}
	return nil
}

func lookUp(mapping *yaml.Node, key string) *yaml.Node {
	for pair := range slices.Chunk(mapping.Content, 2) {
		if pair[0].Value == key {
			return pair[1]
		}
	}
	return nil
}
