package timeline

import (
	"cmp"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/refit-k8s/refit/internal/render"
)

// Markdown returns the timeline as a postmortem.
func (s *Timeline) Markdown() string {
	var p render.Page
	p.Line("# Postmortem: %s\n\n%s.\n", escape(s.Title), escape(strings.TrimSuffix(s.headline(), ".")))
	p.Line("Rollout %s. Times are %s.", escape(s.Rollout), s.Began.Local().Format("MST"))
	for _, note := range s.Notes {
		p.Line("\n> **About this log.** %s", escape(note))
	}
	s.writeProblems(&p)
	p.Line("\n## What each workload went through")
	table(&p, workloadRows(s.Workloads()))

	spent := s.Spent()
	p.Line("\n## Where the time went")
	table(&p, shareRows("The rollout's time", spent.Rollout))
	table(&p, shareRows("The nodes' time, summed", spent.Nodes))
	s.writeChart(&p)

	waits := [][]string{{"From", "For", "Node", "Reason", "Root cause"}}
	for _, w := range s.AllWaits() {
		cause := strings.Join(append([]string{w.Message}, w.Chain...), " → ")
		waits = append(waits, []string{s.clock(w.From), s.durationOf(w), w.Node, w.Reason, cause})
	}
	actions := [][]string{{"At", "Who", "What", "Answer"}}
	for _, a := range s.Actions {
		actions = append(actions, []string{s.clock(a.At), a.User, a.Text, a.Answer})
	}
	p.Line("\n## Every wait")
	table(&p, waits)
	p.Line("\n## What people did")
	table(&p, actions)
	if len(s.Versions) > 0 {
		p.Line("\n## The cluster's version")
		table(&p, s.versionRows())
	}
	return p.String()
}

func (s *Timeline) writeProblems(p *render.Page) {
	p.Line("\n## What went wrong\n")
	problems := s.Problems()
	if len(problems) == 0 {
		p.Line("Nothing: no failure, blocker, harm to a workload, refusal or surprise is on record.")
	}
	for _, w := range problems {
		subject := escape(cmp.Or(w.Node, "the rollout"))
		p.Line("- **%s, %s: %s** (%s%s). %s", s.clock(w.From), subject, escape(w.Reason), w.Kind, s.forDuration(w), escape(w.Message))
		for _, link := range w.Chain {
			p.Line("  - → %s", escape(link))
		}
		if w.Fix != "" {
			p.Line("  - Fix: %s", escape(w.Fix))
		}
	}
}

// versionRows has a row for each change of the version, or of the conditions that are true.
func (s *Timeline) versionRows() [][]string {
	rows := [][]string{{"From", "Version", "Desired", "True conditions"}}
	for _, v := range s.Versions {
		var held []string
		for _, c := range v.Conditions {
			if c.Status == "True" {
				held = append(held, c.Type+" ("+c.Reason+")")
			}
		}
		if row := []string{s.clock(v.At), v.Current, v.Desired, strings.Join(held, ", ")}; !slices.Equal(row[1:], last(rows)[1:]) {
			rows = append(rows, row)
		}
	}
	return rows
}

var chartSymbols = map[string]rune{
	"admission": 'a', "drain": 'd', blocked: 'B', "work": 'W', "verification": 'v', "recovery": 'r', "failed": 'F',
}

// writeChart draws a line for each node. Each column shows the activity that took most of that column's time.
func (s *Timeline) writeChart(p *render.Page) {
	const columns = 72
	column := max(s.until(time.Time{}).Sub(s.Began)/columns, time.Millisecond)
	const legend = "a admission, d drain, B blocked drain, W work, v verification, r recovery, F failed"
	p.Line("\n## Timeline\n\nA column is %s. %s.\n", formatDuration(column), legend)
	nodes := slices.DeleteFunc(s.Nodes(0), func(n *Node) bool { return len(n.Spans) == 0 })
	width := 0
	for _, n := range nodes {
		width = max(width, len(n.Name))
	}
	p.Line("    %*s  %-*s%s", width, "", columns-len(s.clock(s.Now)), s.clock(s.Began), s.clock(s.until(time.Time{})))
	for _, n := range nodes {
		cells, longest := slices.Repeat([]rune{'·'}, columns), make([]time.Duration, columns)
		for _, st := range append(s.intervals(n), s.blockedIntervals(n)...) {
			from, to := st.from.Sub(s.Began), st.to.Sub(s.Began)
			for at := max(0, int(from/column)); at < columns && time.Duration(at)*column <= to; at++ {
				if overlap := min(to, time.Duration(at+1)*column) - max(from, time.Duration(at)*column); overlap >= longest[at] {
					cells[at], longest[at] = chartSymbols[st.activity], overlap
				}
			}
		}
		p.Line("    %-*s  %s", width, oneLine(n.Name), string(cells))
	}
}

func table(p *render.Page, rows [][]string) {
	if p.Line(""); len(rows) == 1 {
		p.Line("None.")
		return
	}
	for at, row := range rows {
		cells := make([]string, len(row))
		for column, text := range row {
			if cells[column] = escape(text); at == 0 {
				cells[column] = capital(strings.ToLower(text))
			}
		}
		if p.Line("| %s |", strings.Join(cells, " | ")); at == 0 {
			p.Line("|%s", strings.Repeat("---|", len(row)))
		}
	}
}

var markup = strings.NewReplacer(
	`\`, `\\`, "`", "\\`", "*", `\*`, "_", `\_`, "[", `\[`, "]", `\]`, "<", `\<`, ">", `\>`, "|", `\|`, "&", `\&`, "~", `\~`, "$", `\$`,
)

// escape keeps text from a cluster or a file from being read as Markdown or HTML.
func escape(text string) string { return markup.Replace(oneLine(text)) }

func oneLine(text string) string {
	return strings.Join(strings.FieldsFunc(text, unicode.IsControl), " ")
}
