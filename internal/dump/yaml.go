package dump

import (
	"bytes"
	"errors"
	"fmt"
	"strings"

	yamlv3 "go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/refit-k8s/refit/internal/input"
)

// maxWholeYAML is the most that is converted in one piece, which takes some fifty times as much memory.
const maxWholeYAML = 16 << 20

func parseYAML(text []byte) ([]object, error) {
	parts := splitYAML(text)
	documents, err := inParallel(parts, (*yamlDocument).convert)
	if err != nil {
		return nil, err
	}
	for i := range documents {
		if err := checkKind(&documents[i]); err != nil {
			return nil, err
		}
	}
	if len(parts) > 0 && !parts[len(parts)-1].closed {
		if err := checkLastNode(documents[len(documents)-1], bytes.HasSuffix(text, []byte("\n"))); err != nil {
			return nil, err
		}
	}
	return decodeAll(documents)
}

// convert goes item by item where it can. Where that fails, as it does if items share
// an anchor, the whole document is converted, which also gives an error its right line.
func (p *yamlDocument) convert() (document, error) {
	d, err := p.convertItems()
	if err == nil || errors.Is(err, errAliases) {
		return d, err
	}
	if len(p.text) <= maxWholeYAML {
		d, err = convertYAML(p.text)
	}
	switch {
	case err == nil || errors.Is(err, errAliases) || errors.Is(err, errPiece):
		return d, err
	case p.itemsAt > 0 && !p.hasKind || p.unfinished:
		return d, cutOff("in the middle of its YAML")
	}
	return d, fmt.Errorf("the document from line %d is not valid YAML, or is cut off (%.200s): %s",
		p.line, strings.TrimPrefix(err.Error(), "yaml: "), takeAgain)
}

func (p *yamlDocument) convertItems() (document, error) {
	rest, items := p.pieces()
	d, err := convertYAML(rest)
	if err != nil || len(items) == 0 {
		return d, err
	}
	d.hasItems = true
	d.items, err = inParallel(items, func(item *[]byte) (document, error) { return convertYAML(*item) })
	return d, err
}

var errPiece = fmt.Errorf("it has more than %s of YAML that is not laid out as kubectl's: dump with -o json", input.Size(maxWholeYAML))

// convertYAML reads a mapping, or a sequence that holds one.
func convertYAML(text []byte) (document, error) {
	if len(text) > maxWholeYAML {
		return document{}, errPiece
	}
	if err := checkAliases(text); err != nil {
		return document{}, err
	}
	converted, err := yaml.YAMLToJSON(text)
	if err != nil || string(converted) == "null" {
		return document{}, err
	}
	documents, err := splitJSON(converted)
	switch {
	case err != nil || len(documents) == 0:
		return document{}, errors.New("it is not an object")
	case len(documents) > 1:
		return document{hasItems: true, items: documents}, nil
	}
	return documents[0], nil
}

// checkKind relies on kubectl's order of keys, in which a list's kind follows its items.
func checkKind(d *document) error {
	switch {
	case d.APIVersion == "" || d.Kind == "List" || !strings.HasPrefix("List", d.Kind):
		return nil
	case d.hasItems:
		return cutOff("before the `kind: List` that closes its items")
	}
	return cutOff("before an object's kind")
}

// checkLastNode looks for the end of a node's status, since YAML that is cut short is mostly still YAML.
func checkLastNode(d document, endsLine bool) error {
	all, err := flatten(nil, d)
	if err != nil {
		return err
	}
	last := &all[len(all)-1]
	if k := kindOf(last); last.body == nil || k == nil || k.name != "Node" {
		return nil
	}
	var n corev1.Node
	if err := last.into(&n); err != nil {
		return err
	}
	info := n.Status.NodeInfo
	if info.OSImage == "" && (info.KubeletVersion == "" || info.KernelVersion != "" && !endsLine) {
		return cutOff(fmt.Sprintf("before the end of status.nodeInfo of node %.253q", n.Name))
	}
	return nil
}

var errAliases = fmt.Errorf("its YAML aliases expand to far more than it holds: %s", takeAgain)

func checkAliases(text []byte) error {
	if bytes.IndexByte(text, '&') < 0 || bytes.IndexByte(text, '*') < 0 {
		return nil
	}
	var root yamlv3.Node
	if err := yamlv3.Unmarshal(text, &root); err != nil {
		return err
	}
	if input.AliasesTooLarge(&root, len(text)) {
		return errAliases
	}
	return nil
}
