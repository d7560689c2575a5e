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

// clock gives a time as briefly as the story's length allows.
func (s *Timeline) clock(t time.Time) string {
	if s.Began.Local().YearDay() != s.Now.Local().YearDay() {
		return t.Local().Format(time.DateTime)
	}
	return t.Local().Format(time.TimeOnly)
}

func length(d time.Duration) string {
	if d < time.Minute {
		return strconv.FormatFloat(d.Seconds(), 'f', 1, 64) + "s"
	}
	return d.Round(time.Second).String()
}

// lasting says how long a wait took, if it took any time.
func (s *Timeline) lasting(w *Wait) string {
	switch d := s.until(w.To).Sub(w.From); {
	case w.To.IsZero() && s.Ended.IsZero():
		return length(d) + " so far"
	case d > 0:
		return length(d)
	}
	return ""
}

func (s *Timeline) headline() string {
	text := fmt.Sprintf("%s, asked for by %s at %s, ", capital(s.Title), cmp.Or(s.User, "someone"), s.Began.Local().Format(dated))
	if took := length(s.until(time.Time{}).Sub(s.Began)); s.Ended.IsZero() {
		text += fmt.Sprintf("is %s after %s", s.State, took)
	} else {
		text += fmt.Sprintf("ended as %s after %s", s.State, took)
	}
	return strings.TrimSuffix(text+": "+s.Reason, ": ")
}

// Summary is a rollout in brief.
type Summary struct {
	*Timeline
	Troubles  []*Wait     `json:"troubles"`
	Workloads []*Workload `json:"workloads"`
	Spent     Spent       `json:"spent"`
}

// Summary returns the rollout in brief.
func (s *Timeline) Summary() Summary {
	return Summary{s, append([]*Wait{}, s.Troubles()...), append([]*Workload{}, s.Workloads()...), s.Spent()}
}

// Write adds the summary to a page.
func (s Summary) Write(p *render.Page) {
	const shown = 20
	p.Line("Rollout %s\n%s\n", s.Rollout, s.headline())
	if len(s.Troubles) == 0 {
		p.Line("Nothing went wrong.")
	}
	s.writeWaits(p, s.Troubles[:min(shown, len(s.Troubles))])
	if more := len(s.Troubles) - shown; more > 0 {
		p.Line("and %d more, which --report lists", more)
	}
	if len(s.Workloads) > 0 {
		p.Line("")
		p.Table(workloadRows(s.Workloads[:min(shown, len(s.Workloads))])...)
	}
	if more := len(s.Workloads) - shown; more > 0 {
		p.Line("and %d more, which --report lists", more)
	}
	for _, table := range [][][]string{shareRows("THE ROLLOUT'S TIME", s.Spent.Rollout), shareRows("THE NODES' TIME, SUMMED", s.Spent.Nodes)} {
		if len(table) > 1 {
			p.Line("")
			p.Table(table...)
		}
	}
}

func shareRows(title string, all []Share) [][]string {
	rows, total := [][]string{{title, "TOOK", "SHARE"}}, 0.0
	for _, share := range all {
		total += share.Seconds
	}
	for _, share := range all {
		rows = append(rows, []string{share.What, length(time.Duration(share.Seconds * float64(time.Second))), fmt.Sprintf("%.0f%%", 100*share.Seconds/total)})
	}
	return rows
}

func (s *Timeline) writeWaits(p *render.Page, waits []*Wait) {
	for _, w := range waits {
		p.Line("%s  %s  %s %s%s", s.clock(w.From), cmp.Or(w.Node, "the rollout"), strings.ToUpper(string(w.Kind)), w.Reason, strings.TrimSuffix(", for "+s.lasting(w), ", for "))
		p.Cause(w.Message, w.Chain, w.Fix)
	}
}

// WriteNode adds one node's story to a page.
func (s *Timeline) WriteNode(p *render.Page, n *Node) {
	p.Line("%s, in rollout %s (%s)", n.Name, s.Rollout, s.Title)
	if len(n.Looks) > 0 {
		p.Line("It began at kubelet %s, and was at %s by %s.", n.Looks[0].Kubelet, last(n.Looks).Kubelet, s.Now.Local().Format(dated))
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

// Moment is how things stand after the last record.
type Moment struct {
	At       time.Time    `json:"at"`
	State    string       `json:"state"`
	Versions *Standing    `json:"versions,omitempty"`
	Nodes    []NodeMoment `json:"nodes"`
	Budgets  []PDBMoment  `json:"budgets"`
	// Waits are those that are open, blockers among them.
	Waits []*Wait  `json:"waits"`
	Notes []string `json:"notes,omitempty"`

	story *Timeline
}

// NodeMoment is how a node stands.
type NodeMoment struct {
	Name     string       `json:"name"`
	Kubelet  string       `json:"kubelet"`
	Ready    bool         `json:"ready"`
	Cordoned bool         `json:"cordoned"`
	Phase    events.Phase `json:"phase,omitempty"`
	Step     string       `json:"step,omitempty"`
	Reason   string       `json:"reason,omitempty"`
}

// PDBMoment is how a budget stands.
type PDBMoment struct {
	Name  string `json:"name"`
	Terms string `json:"terms"`
	Level
}

// Moment returns how things stand.
func (s *Timeline) Moment() Moment {
	m := Moment{At: s.Now, State: s.State, Nodes: []NodeMoment{}, Budgets: []PDBMoment{}, Notes: s.Notes, story: s}
	if len(s.Versions) > 0 {
		m.Versions = new(last(s.Versions))
	}
	for _, n := range s.Nodes(0) {
		if look, span := last(n.Looks), last(n.Spans); !look.Deleted {
			m.Nodes = append(m.Nodes, NodeMoment{n.Name, look.Kubelet, look.Ready, look.Cordoned, span.Phase, span.Step, span.Reason})
		}
	}
	for _, b := range s.Budgets(0) {
		if level := last(b.Levels); !level.Deleted {
			m.Budgets = append(m.Budgets, PDBMoment{b.Name, b.Terms, level})
		}
	}
	m.Waits = slices.DeleteFunc(append([]*Wait{}, s.AllWaits()...), func(w *Wait) bool { return !w.To.IsZero() || !s.Ended.IsZero() })
	return m
}

// Write adds the moment to a page.
func (m Moment) Write(p *render.Page) {
	p.Line("At %s, %s after the request, the %s was %s.", m.At.Local().Format(dated), length(m.At.Sub(m.story.Began)), m.story.Title, m.State)
	if v := m.Versions; v != nil {
		p.Line("\nVersion %s (desired: %s)\n", v.Current, cmp.Or(v.Desired, "none"))
		p.Versions(v.Components)
		p.Line("")
		p.Conditions(v.Conditions)
	}
	nodes := [][]string{{"NODE", "KUBELET", "STATUS", "STEP", "PHASE", "DETAIL"}}
	for _, n := range m.Nodes {
		status := map[bool]string{true: "Ready", false: "NotReady"}[n.Ready] + map[bool]string{true: ",Cordoned"}[n.Cordoned]
		nodes = append(nodes, []string{n.Name, n.Kubelet, status, cmp.Or(n.Step, "-"), cmp.Or(string(n.Phase), "-"), n.Reason})
	}
	budgets := [][]string{{"BUDGET", "TERMS", "HEALTHY", "NEEDED", "ALLOWS"}}
	for _, b := range m.Budgets {
		budgets = append(budgets, []string{b.Name, b.Terms, strconv.Itoa(b.Healthy), strconv.Itoa(b.Desired), strconv.Itoa(b.Allowed)})
	}
	for _, table := range [][][]string{nodes, budgets} {
		if len(table) > 1 {
			p.Line("")
			p.Table(table...)
		}
	}
	if p.Line(""); len(m.Waits) == 0 {
		p.Line("Nothing was blocked or waited for.")
	}
	m.story.writeWaits(p, m.Waits)
}
