package dump

import (
	"bytes"
	"fmt"
	"regexp"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// document is one object or list, as JSON without its bulk.
type document struct {
	metav1.TypeMeta
	body     []byte // all but the items
	hasItems bool
	items    []document
}

func parseJSON(text []byte) ([]object, error) {
	documents, err := splitJSON(text)
	if err != nil {
		return nil, err
	}
	return decodeAll(documents)
}

// splitJSON reads objects, and arrays of them, one after another.
func splitJSON(text []byte) ([]document, error) {
	var documents []document
	s := &scanner{text: text}
	for c := s.peek(); s.at < len(text); c = s.peek() {
		switch {
		case c == '{':
			documents = append(documents, s.document(0))
		case c == '#' || isTerminalNoise(firstLine(text[s.at:])):
			s.at += len(firstLine(text[s.at:]))
		case c == '[':
			documents = append(documents, s.documents(0)...)
		default:
			s.unexpected()
		}
	}
	return documents, s.err
}

func (s *scanner) documents(depth int) (all []document) {
	if depth > MaxDepth {
		s.fail(errTooDeep)
	}
	s.each('[', ']', func() {
		if s.peek() == '{' {
			all = append(all, s.document(depth+1))
		} else {
			s.value(nil, false) // some other kind's field that is called items
		}
	})
	return all
}

func (s *scanner) document(depth int) document {
	d := document{body: append(make([]byte, 0, 2048), '{')}
	s.members(func(name []byte) {
		switch next := s.peek(); {
		case string(name) == `"items"` && next == '[':
			d.hasItems, d.items = true, append(d.items, s.documents(depth)...)
		case string(name) == `"kind"` && next == '"':
			d.Kind = s.word()
		case string(name) == `"apiVersion"` && next == '"':
			d.APIVersion = s.word()
		default:
			d.body = s.leanMember(d.body, name, bulk)
		}
	})
	d.body = append(d.body, '}')
	return d
}

// word reads a kind or an API version, in which some encoders escape the slash.
func (s *scanner) word() string {
	return strings.ReplaceAll(string(bytes.Trim(s.quoted(), `"`)), `\/`, "/")
}

var listKind = regexp.MustCompile(`(?i)list\s*$`)

// isList takes a kind in another letter case for a list only if it has items: Allowlist is none.
func (d *document) isList() bool {
	return strings.HasSuffix(d.Kind, "List") || d.hasItems && (d.Kind == "" || listKind.MatchString(d.Kind))
}

// flatten appends the objects in a document. A typed list stays too: even empty, it shows that its kind was asked for.
func flatten(all []document, d document) ([]document, error) {
	if !d.isList() {
		return append(all, d), nil
	}
	itemType := metav1.TypeMeta{APIVersion: d.APIVersion, Kind: listKind.ReplaceAllString(d.Kind, "")}
	all = append(all, document{TypeMeta: itemType})
	for i, item := range d.items {
		if item.Kind == "" {
			item.TypeMeta = itemType
		}
		if item.Kind == "" {
			return nil, fmt.Errorf("item %d of its list has no kind: %s", i+1, takeAgain)
		}
		var err error
		if all, err = flatten(all, item); err != nil {
			return nil, err
		}
	}
	return all, nil
}
