// Package config reads the YAML files that users write for Refit.
package config

import (
	"bytes"
	"cmp"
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

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/input"
	"github.com/refit-k8s/refit/internal/model/skew"
)

// MaxSize is the largest configuration file, in bytes.
const MaxSize = 1 << 20

// Load reads a YAML or JSON file over what into already holds. An unknown or repeated key is an error.
// So is a top-level key among the hidden ones, which are fields of T that a file may not set.
func Load[T any](path string, into *T, hidden ...string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	text, err := input.Text(file, MaxSize)
	if err == nil {
		err = decode(text, into, hidden)
	}
	if err != nil {
		return fmt.Errorf("reading %s: %w", path, err)
	}
	return nil
}

const noSuchKey = "there is no key %q: check its spelling and its indentation"

// These match the errors of encoding/json, whose types the YAML library does not pass on. A field's path begins with Go types' names.
var (
	unknownKey = regexp.MustCompile(`unknown field "(.*)"`)
	wrongType  = regexp.MustCompile(`cannot unmarshal (\w+(?: \S+)?) into Go struct field \w*\.(?:[A-Z]\w*\.)*(\S+) of type (\S+)`)
)

func decode[T any](text []byte, into *T, hidden []string) error {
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
	for pair := range slices.Chunk(document.Content[0].Content, 2) {
		if slices.ContainsFunc(hidden, func(key string) bool { return strings.EqualFold(key, pair[0].Value) }) {
			return fmt.Errorf(noSuchKey, pair[0].Value)
		}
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
		return fmt.Errorf(noSuchKey, m[1])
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

// distinctKeys refuses a key that is repeated in another letter case, since the decoder would silently take one of the two.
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
			cause := strings.TrimPrefix(err.Error(), "yaml: ")
			const advice = "check its indentation, quote any value that begins with a symbol such as *, and remove any text around it"
			return nil, fmt.Errorf("it is not valid YAML (%s): %s", cause, advice)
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

// keepText quotes every value that is bound for a string. YAML would read yes as a
// boolean and 0755 as a number, and the decoder would hand them on as "true" and "493".
func keepText(n *yamlnodes.Node, into reflect.Type) {
	switch kind := into.Kind(); {
	case kind == reflect.Pointer:
		keepText(n, into.Elem())
	case kind == reflect.String && n.Kind == yamlnodes.ScalarNode && n.Tag != "!!null" && n.Tag != "!!merge":
		n.Tag, n.Style = "!!str", yamlnodes.DoubleQuotedStyle
	case kind == reflect.Slice && n.Kind == yamlnodes.SequenceNode:
		for _, item := range n.Content {
			keepText(item, into.Elem())
		}
	case kind == reflect.Map && n.Kind == yamlnodes.MappingNode:
		for pair := range slices.Chunk(n.Content, 2) {
			keepText(pair[0], into.Key())
			keepText(pair[1], into.Elem())
		}
	case kind == reflect.Struct && n.Kind == yamlnodes.MappingNode:
		for pair := range slices.Chunk(n.Content, 2) {
			for _, field := range reflect.VisibleFields(into) {
				name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
				if field.IsExported() && strings.EqualFold(cmp.Or(name, field.Name), pair[0].Value) {
					keepText(pair[1], field.Type)
				}
			}
		}
	}
}

// Policy returns the built-in policy of that name, or else the one in the file at that path. For "" it returns nil.
func Policy(name string) (*events.Policy, error) {
	if name == "" {
		return nil, nil
	}
	if p, builtin := skew.Builtin(name); builtin {
		return &p, nil
	}
	// A limit that is left out must not be confused with one of zero, which would forbid every upgrade.
	const unset = -1 << 30
	p := events.Policy{Name: "custom", Base: skew.Upstream.Base}
	p.Kubelet, p.KubeProxy, p.ControllerManager, p.Scheduler, p.APIServer = unset, unset, unset, unset, unset
	if err := Load(name, &p); errors.Is(err, os.ErrNotExist) {
		return nil, fmt.Errorf("policy %q is not upstream, openshift, or a file that exists", name)
	} else if err != nil {
		return nil, err
	}
	if _, taken := skew.Builtin(p.Name); taken {
		return nil, fmt.Errorf("reading %s: %s is the name of a built-in policy: give it as base, and choose another name", name, p.Name)
	}
	p.Base = strings.ToLower(strings.TrimSpace(p.Base))
	for _, limit := range []*int{&p.Kubelet, &p.KubeProxy, &p.ControllerManager, &p.Scheduler, &p.APIServer} {
		switch *limit {
		case 0:
			return nil, fmt.Errorf("reading %s: a lag of 0 would forbid every minor upgrade: give 1 or more, or leave the key out", name)
		case unset:
			*limit = 0
		}
	}
	if err := skew.ValidatePolicy(p); err != nil {
		return nil, fmt.Errorf("reading %s: %w", name, err)
	}
	return &p, nil
}
