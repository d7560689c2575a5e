package bench

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

var charts = flag.String("charts", "", "the folder in which BenchmarkRollout draws its results")

// chart gathers the races' results, as a Markdown table and as bars.
type chart struct {
	table, bars strings.Builder
	height      int
}

const (
	left, perBound, barHeight = 210, 90, 13
	chartWidth                = 720
)

func (c *chart) add(r race, laps map[string][]*lap) {
	fmt.Fprintf(&c.table, "\n| %s | %.0f |", r.name, r.bound().Seconds())
	c.height += barHeight
	fmt.Fprintf(&c.bars, `<text x="8" y="%d" font-weight="bold">%s</text>`+"\n", c.height+10, r.name)
	for _, name := range []string{"refit", "karpenter-model", "kubectl-window", "kubectl-serial"} {
		all := slices.SortedFunc(slices.Values(laps[name]), func(a, b *lap) int { return cmp.Compare(a.took, b.took) })
		if len(all) == 0 {
			continue
		}
		median, moves := all[len(all)/2].took, 0.0
		for _, l := range all {
			moves += l.moves() / float64(len(all))
		}
		fmt.Fprintf(&c.table, " %.1f (%.1f–%.1f), %.2f |", median.Seconds(), all[0].took.Seconds(), all[len(all)-1].took.Seconds(), moves)
		c.bar(name, median, r.bound())
	}
}

func (c *chart) bar(name string, took, bound time.Duration) {
	colour, length := "#9aa4b2", perBound*took.Seconds()/bound.Seconds()
	if name == "refit" {
		colour = "#1f6feb"
	}
	fmt.Fprintf(&c.bars, `<text x="%d" y="%d" text-anchor="end">%s</text>`+
		`<rect x="%d" y="%d" width="%.0f" height="%d" fill="%s"/>`+
		`<text x="%.0f" y="%[2]d">%.0[10]f s</text>`+"\n",
		left-6, c.height+10, name, left, c.height, length, barHeight-2, colour, left+length+4, took.Seconds())
	c.height += barHeight
}

func (c *chart) publish(b *testing.B) {
	fmt.Printf("\n| Race | Bound | Refit | Model of Karpenter | kubectl, window | kubectl, serial |%s\n\n", &c.table)
	if *charts == "" {
		return
	}
	svg := fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="11">
<rect width="100%%" height="100%%" fill="#fff"/>
%s<path d="M%d 6V%d" stroke="#000" stroke-dasharray="3"/><text x="%[4]d" y="%[6]d" text-anchor="middle">the lower bound</text>
</svg>
`, chartWidth, c.height+26, &c.bars, left+perBound, c.height+6, c.height+19)
	if err := os.WriteFile(filepath.Join(*charts, filepath.Base(b.Name())+".svg"), []byte(svg), 0o644); err != nil {
		b.Error(err)
	}
}
