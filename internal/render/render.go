// Package render writes Refit's results as text. It also defines the results that only the CLI prints.
package render

import (
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf8"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/prose"
)

// Page is text under construction.
type Page struct {
	// Clock is the layout of an event's time. It defaults to the time of day.
	Clock string
	text  strings.Builder
}

// Text returns the page that a function writes.
func Text(write func(*Page)) string {
	var p Page
	write(&p)
	return p.String()
}

func (p *Page) Line(format string, args ...any) {
	fmt.Fprintf(&p.text, format+"\n", args...)
}

// Table adds rows in aligned columns. The first is the header.
func (p *Page) Table(rows ...[]string) {
	var table strings.Builder
	columns := tabwriter.NewWriter(&table, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		_, _ = fmt.Fprintln(columns, strings.Join(row, "\t")) // a Builder does not fail
	}
	_ = columns.Flush()
	for line := range strings.Lines(table.String()) {
		p.Line("%s", strings.TrimRight(line, " \n"))
	}
}

// String returns the page. Control characters are removed, so that text from a cluster or a file cannot send escape codes to the terminal.
func (p *Page) String() string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' {
			return ' '
		}
		return r
	}, p.text.String())
}

// Findings adds findings, grouped by cause. It prints the first few of each cause in full.
func (p *Page) Findings(findings []events.Finding) { p.findings(findings, 4) }

func (p *Page) findings(findings []events.Finding, inFull int) {
	for _, group := range byCause(findings) {
		title := strings.ToUpper(group[0].Severity) + " " + group[0].Reason
		if len(group) > 1 {
			title += fmt.Sprintf(" (%d)", len(group))
		}
		p.Line("%s", title)
		var shown []events.Finding
		var rest []string
		for _, f := range group {
			switch {
			case len(shown) > 0 && shown[len(shown)-1].Message == f.Message:
			case len(shown) < inFull:
				shown = append(shown, f)
			default:
				rest = append(rest, f.Object)
			}
		}
		for at, f := range shown {
			if at < len(shown)-1 && shown[at+1].Fix == f.Fix {
				f.Fix = ""
			}
			p.Cause(f.Message, f.Chain, f.Fix)
		}
		if len(rest) > 0 {
			p.Line("  Likewise %s. -o json has them all.", prose.List(rest))
		}
	}
}

// Cause adds a message, the chain that leads to its root cause, and its fix if it has one.
func (p *Page) Cause(message string, chain []string, fix string) {
	p.Line("  %s", message)
	for depth, link := range chain {
		p.Line("    %s└ %s", strings.Repeat("  ", min(depth, 2)), link)
	}
	if fix != "" {
		p.Line("    Fix: %s", fix)
	}
}

func byCause(findings []events.Finding) (groups [][]events.Finding) {
	index := map[[2]string]int{}
	for _, f := range findings {
		key := [2]string{f.Severity, f.Reason}
		if _, known := index[key]; !known {
			index[key], groups = len(groups), append(groups, nil)
		}
		groups[index[key]] = append(groups[index[key]], f)
	}
	return groups
}

// FitFindings prints in full as many findings of each cause as fit on one screen, and at least one. Warnings are shortened first.
func (p *Page) FitFindings(findings []events.Finding) {
	const width, height, verdict = 120, 50, 2
	blockers := slices.DeleteFunc(slices.Clone(findings), func(f events.Finding) bool { return f.Severity != events.Blocker })
	var part Page
	for _, inFull := range [][2]int{{4, 4}, {4, 1}, {2, 1}, {1, 1}} {
		part = Page{}
		part.findings(blockers, inFull[0])
		part.findings(findings[len(blockers):], inFull[1])
		rows := verdict
		for line := range strings.Lines(p.text.String() + part.text.String()) {
			rows += 1 + (utf8.RuneCountInString(line)-2)/width
		}
		if rows <= height {
			break
		}
	}
	p.text.WriteString(part.text.String())
}
