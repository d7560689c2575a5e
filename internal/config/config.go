// Package config reads the YAML files that people write for Refit.
package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"

	yamlnodes "go.yaml.in/yaml/v3"
	"sigs.k8s.io/yaml"

	"github.com/refit-k8s/refit/internal/input"
)

// MaxSize is the largest configuration file, in bytes.
const MaxSize = 1 << 20

// Load reads a YAML or JSON file over what into already holds. An unknown or repeated key is an error.
func Load[T any](path string, into *T) error { return LoadUpTo(path, MaxSize, into) }

// LoadUpTo is Load with another limit on the size.
func LoadUpTo[T any](path string, limit int64, into *T) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	text, err := input.Text(file, limit)
	if err == nil {
		err = decode(text, into)
	}
	if err != nil {
		return fmt.Errorf("reading %s: %w", path, err)
	}
	return nil
}

var (
	unknownKey = regexp.MustCompile(`unknown field (".*")`)
	wrongType  = regexp.MustCompile(`cannot unmarshal (\w+(?: \S+)?) into Go struct field \w*\.(\S+) of type (\S+)`)
)

func decode[T any](text []byte, into *T) error {
	document, err := onlyDocument(text)
	if err != nil {
		return err
	}
	if input.AliasesTooLarge(document, len(text)) {
		return errors.New("its YAML aliases expand to far more than it holds: write the values out")
	}
	if err := distinctKeys(document.Content[0]); err != nil {
		return err
	}
	keepDecimals(document)
	keepText(document.Content[0], reflect.TypeFor[T]())
	if text, err = yamlnodes.Marshal(document); err != nil {
		return err
	}
	if err = yaml.UnmarshalStrict(text, into); err == nil {
		return nil
	}
	if m := unknownKey.FindStringSubmatch(err.Error()); m != nil {
		return fmt.Errorf("there is no key %s: check its spelling and its indentation", m[1])
	}
	if m := wrongType.FindStringSubmatch(err.Error()); m != nil {
		return fmt.Errorf("%s is given as %s, and must be %s", m[2], m[1], plainType(m[3]))
	}
	return errors.New(strings.TrimPrefix(err.Error(), "error unmarshaling JSON: while decoding JSON: "))
}

func plainType(name string) string {
	switch name {
	case "int", "int32", "int64":
		return "a whole number"
	case "bool":
		return "true or false"
	case "events.Duration":
		return "a duration, such as 0s, 30m or 2h"
	case "uint32":
		return "a whole number, and not negative"
	}
	if strings.HasPrefix(name, "map[") || strings.HasSuffix(name, "Settings") {
		return "keys and values"
	}
	return strings.NewReplacer("[]", "a list of ", "events.", "").Replace(name)
}

// distinctKeys refuses a setting that is given in two spellings, of which the decoder would silently take one.
func distinctKeys(settings *yamlnodes.Node) error {
	for _, child := range settings.Content {
		if err := distinctKeys(child); err != nil {
			return err
		}
	}
	if settings.Kind != yamlnodes.MappingNode {
		return nil
	}
	lines := map[string]int{}
	for pair := range slices.Chunk(settings.Content, 2) {
		key := strings.ToLower(pair[0].Value)
		if first, seen := lines[key]; seen {
			return fmt.Errorf("key %.60q on line %d is already set on line %d: remove one", pair[0].Value, pair[0].Line, first)
		}
		lines[key] = pair[0].Line
	}
	return nil
}

func onlyDocument(text []byte) (*yamlnodes.Node, error) {
	var found *yamlnodes.Node
	for decoder := yamlnodes.NewDecoder(bytes.NewReader(text)); ; {
		var document yamlnodes.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF) && found == nil:
			return nil, errors.New("it is empty")
		case errors.Is(err, io.EOF):
			return found, nil
		case err != nil:
			return nil, fmt.Errorf("it is not valid YAML (%s): check its indentation, and remove any text around it", strings.TrimPrefix(err.Error(), "yaml: "))
		case len(document.Content) == 0 || document.Content[0].Tag == "!!null":
		case found != nil:
			return nil, fmt.Errorf("a second document begins at line %d: join them into one", document.Line)
		case document.Content[0].Kind != yamlnodes.MappingNode:
			return nil, errors.New("it must consist of keys and values")
		default:
			found = &document
		}
	}
}

// keepDecimals keeps 1.30 from becoming the number 1.3. No setting is a fraction.
func keepDecimals(n *yamlnodes.Node) {
	if n.Kind == yamlnodes.ScalarNode && n.Tag == "!!float" {
		n.SetString(n.Value)
	}
	for _, child := range n.Content {
		keepDecimals(child)
	}
}
