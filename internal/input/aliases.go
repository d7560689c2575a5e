package input

import "go.yaml.in/yaml/v3"

// Aliases may make a text this many times larger, or this large, whichever is more.
const (
	maxAliasGrowth = 10
	maxAliasBytes  = 1 << 20
)

// AliasesTooLarge reports whether the aliases in a YAML text of some size expand too far, without expanding them.
// The YAML library's own guard counts nodes, and so lets many aliases of one long string through.
func AliasesTooLarge(root *yaml.Node, size int) bool {
	limit := max(maxAliasGrowth*size, maxAliasBytes)
	return expandedSize(root, map[*yaml.Node]int{}, limit) >= limit
}

// expandedSize stops counting at the limit, which is also the size of an anchor that contains itself.
func expandedSize(n *yaml.Node, anchors map[*yaml.Node]int, limit int) int {
	if n.Kind == yaml.AliasNode {
		if known, ok := anchors[n.Alias]; ok {
			return known
		}
		return limit
	}
	total := len(n.Value) + 1
	for _, child := range n.Content {
		total = min(total+expandedSize(child, anchors, limit), limit)
	}
	if n.Anchor != "" {
		anchors[n] = total
	}
	return total
}
