package config

import (
	"cmp"
	"reflect"
	"slices"
	"strings"

	yamlnodes "go.yaml.in/yaml/v3"
)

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
