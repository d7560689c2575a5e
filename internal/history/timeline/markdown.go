package timeline

import (
	"cmp"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/refit-k8s/refit/internal/render"
)

// Markdown returns the story as a postmortem.
func (s *Timeline) Markdown() string {
	var p render.Page
	p.Line("# Postmortem: %s\n\n%s.\n\nRollout %s. Times are %s.", plain(s.Title), plain(strings.TrimSuffix(s.headline(), ".")), plain(s.Rollout), s.Began.Local().Format("MST"))
	for _, note := range s.Notes {
		p.Line("\n> **About this log.** %s", plain(note))
	}
	s.markTroubles(&p)
	p.Line("\n## What each workload went through")
	table(&p, workloadRows(s.Workloads()))

	spent := s.Spent()
	p.Line("\n## Where the time went")
	table(&p, shareRows("The rollout's time", spent.Rollout))
	table(&p, shareRows("The nodes' time, summed", spent.Nodes))
	s.markChart(&p)

	waits := [][]string{{"From", "For", "Node", "Reason", "Root cause"}}
	for _, w := range s.AllWaits() {
		waits = append(waits, []string{s.clock(w.From), s.lasting(w), w.Node, w.Reason, strings.Join(append([]string{w.Message}, w.Chain...), " → ")})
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

func (s *Timeline) markTroubles(p *render.Page) {
	p.Line("\n## What went wrong\n")
	troubles := s.Troubles()
	if len(troubles) == 0 {
		p.Line("Nothing: no failure, blocker, harm to a workload, refusal or surprise is on record.")
	}
	for _, w := range troubles {
		p.Line("- **%s, %s: %s** (%s). %s", s.clock(w.From), plain(cmp.Or(w.Node, "the rollout")), plain(w.Reason), strings.TrimSuffix(string(w.Kind)+", for "+s.lasting(w), ", for "), plain(w.Message))
		for _, link := range w.Chain {
			p.Line("  - → %s", plain(link))
		}
		if w.Fix != "" {
			p.Line("  - Fix: %s", plain(w.Fix))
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

var signs = map[string]rune{"admission": 'a', "drain": 'd', blocked: 'B', "work": 'W', "verification": 'v', "recovery": 'r', "failed": 'F'}

// markChart draws a line for each node. A column shows what took most of its time.
func (s *Timeline) markChart(p *render.Page) {
	const columns = 72
	column := max(s.until(time.Time{}).Sub(s.Began)/columns, time.Millisecond)
	p.Line("\n## Timeline\n\nA column is %s. a admission, d drain, B blocked drain, W work, v verification, r recovery, F failed.\n", length(column))
	nodes := slices.DeleteFunc(s.Nodes(0), func(n *Node) bool { return len(n.Spans) == 0 })
	width := 0
	for _, n := range nodes {
		width = max(width, len(n.Name))
	}
	p.Line("    %*s  %-*s%s", width, "", columns-len(s.clock(s.Now)), s.clock(s.Began), s.clock(s.until(time.Time{})))
	for _, n := range nodes {
		cells, longest := slices.Repeat([]rune{'·'}, columns), make([]time.Duration, columns)
		for _, st := range append(slices.Collect(s.stretches(n)), s.blockages(n)...) {
			from, to := st.from.Sub(s.Began), st.to.Sub(s.Began)
			for at := max(0, int(from/column)); at < columns && time.Duration(at)*column <= to; at++ {
				if overlap := min(to, time.Duration(at+1)*column) - max(from, time.Duration(at)*column); overlap >= longest[at] {
					cells[at], longest[at] = signs[st.activity], overlap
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
			if cells[column] = plain(text); at == 0 {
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

// plain keeps what a cluster or a file said from being taken for Markdown or HTML.
func plain(text string) string { return markup.Replace(oneLine(text)) }

func oneLine(text string) string {
	return strings.Join(strings.FieldsFunc(text, unicode.IsControl), " ")
}
