// Package input reads text that users supply, within limits on its size.
package input

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"os"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ErrTooLarge is what [Text] wraps when its input is past the limit.
var ErrTooLarge = errors.New("it is past the size limit")

// Text reads at most limit bytes as text, and fails if there are more. A byte order
// mark, such as PowerShell writes, selects UTF-16 or UTF-8 and is dropped.
func Text(r io.Reader, limit int64) ([]byte, error) {
	tooLarge := fmt.Errorf("%w of %s", ErrTooLarge, Size(limit))
	expected := sizeOf(r)
	if expected > limit {
		return nil, tooLarge
	}
	limited := &io.LimitedReader{R: r, N: min(limit, math.MaxInt64-1) + 1}
	text := bytes.NewBuffer(make([]byte, 0, expected+bytes.MinRead))
	if _, err := text.ReadFrom(transform.NewReader(bufio.NewReaderSize(limited, 1<<16), unicode.BOMOverride(transform.Nop))); err != nil {
		return nil, err
	}
	if limited.N == 0 {
		return nil, tooLarge
	}
	return text.Bytes(), nil
}

// sizeOf returns zero for anything but a regular file.
func sizeOf(r io.Reader) int64 {
	if file, ok := r.(*os.File); ok {
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			return info.Size()
		}
	}
	return 0
}

// Size writes a number of bytes in the largest unit that divides it.
func Size(n int64) string {
	for i, unit := range []string{"GiB", "MiB", "KiB"} {
		if scale := int64(1) << (30 - 10*i); n >= scale && n%scale == 0 {
			return fmt.Sprintf("%d %s", n/scale, unit)
		}
	}
	return fmt.Sprintf("%d bytes", n)
}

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
