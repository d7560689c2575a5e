package timeline

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/render"
)

const dated = time.DateTime + " MST"

// clock formats a time, with the date only if the timeline spans several days.
func (s *Timeline) clock(t time.Time) string {
	if s.Began.Local().YearDay() != s.Now.Local().YearDay() {
		return t.Local().Format(time.DateTime)
	}
	return t.Local().Format(time.TimeOnly)
}

func formatDuration(d time.Duration) string {
	if d < time.Minute {
		return strconv.FormatFloat(d.Seconds(), 'f', 1, 64) + "s"
	}
	return d.Round(time.Second).String()
}

// durationOf returns how long a wait took, or "" for an incident that took no time.
func (s *Timeline) durationOf(w *Wait) string {
	switch d := s.until(w.To).Sub(w.From); {
	case w.To.IsZero() && s.Ended.IsZero():
		return formatDuration(d) + " so far"
	case d > 0:
		return formatDuration(d)
	}
	return ""
}

func (s *Timeline) forDuration(w *Wait) string {
	return strings.TrimSuffix(", for "+s.durationOf(w), ", for ")
}

func (s *Timeline) headline() string {
	took := formatDuration(s.until(time.Time{}).Sub(s.Began))
	text := fmt.Sprintf("%s, asked for by %s at %s, %s %s after %s", capital(s.Title), cmp.Or(s.User, "someone"),
		s.Began.Local().Format(dated), either(s.Ended.IsZero(), "is", "ended as"), s.State, took)
	return strings.TrimSuffix(text+": "+s.Reason, ": ")
}

type Summary struct {
	*Timeline
	Problems  []*Wait     `json:"troubles"`
	Workloads []*Workload `json:"workloads"`
	Spent     Spent       `json:"spent"`
}

func (s *Timeline) Summary() Summary {
	return Summary{s, append([]*Wait{}, s.Problems()...), append([]*Workload{}, s.Workloads()...), s.Spent()}
}

func (s Summary) Write(p *render.Page) {
	const shown = 20
	p.Line("Rollout %s\n%s\n", s.Rollout, s.headline())
	if len(s.Problems) == 0 {
		p.Line("Nothing went wrong.")
	}
	s.writeWaits(p, s.Problems[:min(shown, len(s.Problems))])
	writeRest(p, len(s.Problems)-shown)
	writeTable(p, workloadRows(s.Workloads[:min(shown, len(s.Workloads))]))
	writeRest(p, len(s.Workloads)-shown)
	writeTable(p, shareRows("THE ROLLOUT'S TIME", s.Spent.Rollout))
	writeTable(p, shareRows("THE NODES' TIME, SUMMED", s.Spent.Nodes))
}

func writeRest(p *render.Page, count int) {
	if count > 0 {
		p.Line("and %d more, which --report lists", count)
	}
}

// writeTable leaves out a table that has only its heading.
func writeTable(p *render.Page, rows [][]string) {
	if len(rows) > 1 {
		p.Line("")
		p.Table(rows...)
	}
}

func shareRows(title string, all []Share) [][]string {
	rows, total := [][]string{{title, "TOOK", "SHARE"}}, 0.0
	for _, share := range all {
		total += share.Seconds
	}
	for _, share := range all {
		took := formatDuration(time.Duration(share.Seconds * float64(time.Second)))
		rows = append(rows, []string{share.What, took, fmt.Sprintf("%.0f%%", 100*share.Seconds/total)})
	}
	return rows
}

func (s *Timeline) writeWaits(p *render.Page, waits []*Wait) {
	for _, w := range waits {
		kind := strings.ToUpper(string(w.Kind))
		p.Line("%s  %s  %s %s%s", s.clock(w.From), cmp.Or(w.Node, "the rollout"), kind, w.Reason, s.forDuration(w))
		p.Cause(w.Message, w.Chain, w.Fix)
	}
}

func (s *Timeline) WriteNode(p *render.Page, n *Node) {
	p.Line("%s, in rollout %s (%s)", n.Name, s.Rollout, s.Title)
	if len(n.States) > 0 {
		p.Line("It began at kubelet %s, and was at %s by %s.", n.States[0].Kubelet, last(n.States).Kubelet, s.Now.Local().Format(dated))
	}
	p.Line("")
	if len(n.Lines) == 0 {
		p.Line("The rollout did nothing to it.")
	}
	for _, line := range n.Lines {
		p.Line("%s  %s", s.clock(line.At), line.Text)
	}
	if len(n.Waits) > 0 {
		p.Line("\nIts waits:")
		s.writeWaits(p, slices.SortedStableFunc(slices.Values(n.Waits), func(a, b *Wait) int { return a.From.Compare(b.From) }))
	}
}

// Moment is the state of the rollout and the cluster after the last record.
type Moment struct {
	At       time.Time      `json:"at"`
	State    string         `json:"state"`
	Versions *VersionStatus `json:"versions,omitempty"`
	Nodes    []NodeMoment   `json:"nodes"`
	PDBs     []PDBMoment    `json:"budgets"`
	// Waits are those that are open, blockers among them.
	Waits []*Wait  `json:"waits"`
	Notes []string `json:"notes,omitempty"`

	timeline *Timeline
}

type NodeMoment struct {
	Name     string       `json:"name"`
	Kubelet  string       `json:"kubelet"`
	Ready    bool         `json:"ready"`
	Cordoned bool         `json:"cordoned"`
	Phase    events.Phase `json:"phase,omitempty"`
	Step     string       `json:"step,omitempty"`
	Reason   string       `json:"reason,omitempty"`
}

type PDBMoment struct {
	Name  string `json:"name"`
	Terms string `json:"terms"`
	PDBStatus
}

func (s *Timeline) Moment() Moment {
	m := Moment{At: s.Now, State: s.State, Nodes: []NodeMoment{}, PDBs: []PDBMoment{}, Notes: s.Notes, timeline: s}
	if len(s.Versions) > 0 {
		m.Versions = new(last(s.Versions))
	}
	for _, n := range s.Nodes(0) {
		if state, span := last(n.States), last(n.Spans); !state.Deleted {
			m.Nodes = append(m.Nodes, NodeMoment{n.Name, state.Kubelet, state.Ready, state.Cordoned, span.Phase, span.Step, span.Reason})
		}
	}
	for _, b := range s.PDBs(0) {
		if status := last(b.Statuses); !status.Deleted {
			m.PDBs = append(m.PDBs, PDBMoment{b.Name, b.Terms, status})
		}
	}
	m.Waits = slices.DeleteFunc(append([]*Wait{}, s.AllWaits()...), func(w *Wait) bool { return !w.To.IsZero() || !s.Ended.IsZero() })
	return m
}

func (m Moment) Write(p *render.Page) {
	elapsed := formatDuration(m.At.Sub(m.timeline.Began))
	p.Line("At %s, %s after the request, the %s was %s.", m.At.Local().Format(dated), elapsed, m.timeline.Title, m.State)
	if v := m.Versions; v != nil {
		p.Line("\nVersion %s (desired: %s)\n", v.Current, cmp.Or(v.Desired, "none"))
		p.Versions(v.Components)
		p.Line("")
		p.Conditions(v.Conditions)
	}
	nodes := [][]string{{"NODE", "KUBELET", "STATUS", "STEP", "PHASE", "DETAIL"}}
	for _, n := range m.Nodes {
		status := either(n.Ready, "Ready", "NotReady") + either(n.Cordoned, ",Cordoned", "")
		nodes = append(nodes, []string{n.Name, n.Kubelet, status, cmp.Or(n.Step, "-"), cmp.Or(string(n.Phase), "-"), n.Reason})
	}
	pdbs := [][]string{{"PDB", "TERMS", "HEALTHY", "NEEDED", "ALLOWS"}}
	for _, b := range m.PDBs {
		pdbs = append(pdbs, []string{b.Name, b.Terms, strconv.Itoa(b.Healthy), strconv.Itoa(b.Desired), strconv.Itoa(b.Allowed)})
	}
	writeTable(p, nodes)
	writeTable(p, pdbs)
	if p.Line(""); len(m.Waits) == 0 {
		p.Line("Nothing was blocked or waited for.")
	}
	m.timeline.writeWaits(p, m.Waits)
}
