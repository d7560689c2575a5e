// Package verify runs the cores over a rollout's recorded inputs, and compares what they decide with what was recorded.
package verify

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/history/export"
	"github.com/refit-k8s/refit/internal/history/invariant"
	"github.com/refit-k8s/refit/internal/render"
	"github.com/refit-k8s/refit/internal/runtime/decision"
	"github.com/refit-k8s/refit/internal/runtime/journal"
	drain "github.com/refit-k8s/refit/services/drain/core"
	orchestrator "github.com/refit-k8s/refit/services/orchestrator/core"
	skew "github.com/refit-k8s/refit/services/skew/core"
)

// Verifier takes a log's records in order.
type Verifier struct {
	verdict Verdict
	replays map[string]*replay
	copies  map[string]*copies
}

// replay is the state of one service's journal. core is nil once it cannot be replayed, and then only the invariants are checked.
type replay struct {
	core    decision.Core
	checker *invariant.Journal
	step    uint64
	// broken is set when entries are missing. Nothing after that can be checked.
	broken, closed bool
	// differs is set at the first different decision. Replaying stops there, since all later ones would differ too.
	differs bool
	// earlier is set during an earlier release's term. Its copies of events lack the fields that it did not know.
	earlier bool
}

// copies are the places that hold one event: the log, and the journals that decided and consumed it.
type copies struct {
	digest          [sha256.Size]byte
	at              time.Time
	source, name    string
	logged, decided bool
}

func NewVerifier(id string) *Verifier {
	v := &Verifier{replays: map[string]*replay{}, copies: map[string]*copies{}}
	for _, role := range []decision.Role{orchestrator.Role, drain.Role, skew.Role} {
		v.replays[role.Name] = &replay{core: role.New(), checker: invariant.NewJournal(role.Name, id)}
	}
	return v
}

// Add takes the next record. It never fails. A damaged file can make a core panic, which is reported as a difference.
func (v *Verifier) Add(r export.Record) (_ error) {
	if r.Event != nil {
		v.compareCopy(r.At, *r.Event).logged = true
	}
	p := v.replays[r.Service]
	if r.Entry == nil || p == nil || p.broken {
		return nil
	}
	defer func() {
		if cause := recover(); cause != nil {
			p.broken = true
			v.differf(r.At, "step %d of the %s journal holds what no run leads to: %v", r.Entry.Step, r.Service, cause)
		}
	}()
	if p.step++; r.Entry.Step != p.step {
		p.broken = true
		v.addNote("The %s journal lacks step %d, so nothing in it is judged from there on.", r.Service, p.step)
		return nil
	}
	if r.Entry.Input.Lead != nil {
		p.earlier = r.Entry.Cores < decision.Version
	}
	if !p.earlier {
		for _, e := range r.Entry.Input.Events {
			v.compareCopy(r.At, e)
		}
	}
	for _, e := range r.Entry.Output.Events {
		v.compareCopy(r.At, e).decided = true
	}
	p.checker.Read(*r.Entry)
	v.decide(p, r)
	return nil
}

func (v *Verifier) decide(p *replay, r export.Record) {
	switch entry := r.Entry; {
	case entry.Closed:
		p.closed = true
	case entry.Failure != "":
		p.core = nil
		v.addNote("At step %d the %s service gave up on the rollout: %s.", entry.Step, r.Service, entry.Failure)
	case p.core == nil, p.differs:
	case entry.Adopted != nil:
		p.core = nil
		v.addNote("From step %d, the %s journal goes on from adopted decisions: only the invariants are checked.", entry.Step, r.Service)
	case entry.Input.Lead != nil && entry.Cores != decision.Version:
		p.core = nil
		v.addNote("From step %d, the %s journal is by version %d of the cores, and this release has version %d: "+
			"only the invariants are checked.", entry.Step, r.Service, entry.Cores, decision.Version)
	default:
		v.verdict.Steps++
		v.verdict.Decisions += len(entry.Output.Events) + len(entry.Output.Effects)
		if recorded, replayed, differs := journal.Compare(entry.Output, p.core.Step(entry.Input)); differs {
			p.differs = true
			v.differ(Difference{r.At, fmt.Sprintf("at step %d the %s core decides otherwise", entry.Step, r.Service), recorded, replayed})
		}
	}
}

// compareCopy checks that an event equals its earlier copies in the file.
func (v *Verifier) compareCopy(at time.Time, e events.Event) *copies {
	text, _ := json.Marshal(e) // it was read from JSON
	digest, c := sha256.Sum256(text), v.copies[e.ID]
	if c == nil {
		c = &copies{digest: digest, at: at, source: e.Source, name: e.Type()}
		v.copies[e.ID] = c
		_, c.logged = e.Data.(*events.ClusterStatus) // the log never has this type: it has versions.changed instead
		// Earlier releases ended another release's rollout without a journal entry. Only their fixed wording identifies that event.
		end, isEnd := e.Data.(*events.RolloutFinished)
		c.decided = isEnd && strings.HasPrefix(end.Reason, "another release of Refit began this rollout")
	}
	if c.digest != digest {
		v.differ(Difference{At: at, Message: "event " + e.ID + " differs from its earlier copy in the file", Recorded: string(text)})
	}
	return c
}

func (v *Verifier) differ(d Difference) {
	if len(v.verdict.Differences) < decision.MaxListed {
		v.verdict.Differences = append(v.verdict.Differences, d)
	}
}

func (v *Verifier) differf(at time.Time, format string, args ...any) {
	v.differ(Difference{At: at, Message: fmt.Sprintf(format, args...)})
}

func (v *Verifier) addNote(format string, args ...any) {
	v.verdict.Notes = append(v.verdict.Notes, fmt.Sprintf(format, args...))
}

// Verdict ends the verification. In a whole file, a closed journal and the log must hold the same decisions.
func (v *Verifier) Verdict(whole bool) Verdict {
	for _, id := range slices.Sorted(maps.Keys(v.copies)) {
		switch c, p := v.copies[id], v.replays[v.copies[id].source]; {
		case !whole || p == nil || !p.closed || c.logged == c.decided:
		case c.logged:
			v.differf(c.at, "the log has %s event %s, which the %s journal never decided", c.name, id, c.source)
		default:
			v.differf(c.at, "the %s journal decided %s event %s, which the log lacks", c.source, c.name, id)
		}
	}
	for _, service := range export.Services {
		v.verdict.Invariants.Add(v.replays[service].checker.Result())
	}
	for _, violation := range v.verdict.Invariants.Violations {
		v.verdict.Violations = append(v.verdict.Violations, violation.String())
	}
	v.verdict.Passed = len(v.verdict.Differences)+len(v.verdict.Violations) == 0
	return v.verdict
}

type Verdict struct {
	// Passed says that nothing was found wrong in what could be checked.
	Passed bool `json:"passed"`
	// Steps counts the journals' entries that were replayed, and Decisions the events and effects in them.
	Steps     int `json:"steps"`
	Decisions int `json:"decisions"`
	// Notes say what is wrong with the file, and what was not checked.
	Notes       []string     `json:"notes,omitempty"`
	Differences []Difference `json:"differences,omitempty"`
	// Violations are those of the invariants.
	Violations []string         `json:"violations,omitempty"`
	Invariants invariant.Result `json:"-"`
}

// Difference is a record that does not follow from the inputs before it.
type Difference struct {
	At       time.Time `json:"at"`
	Message  string    `json:"message"`
	Recorded string    `json:"recorded,omitempty"`
	Replayed string    `json:"replayed,omitempty"`
}

// Verify reads a file to its end.
func Verify(log *export.Reader) (Verdict, error) {
	v := NewVerifier(log.Rollout)
	if err := log.Each(v.Add); err != nil {
		return Verdict{}, err
	}
	verdict := v.Verdict(log.Whole())
	if verdict.Steps+len(verdict.Differences) == 0 && verdict.Invariants.Examined == (invariant.Result{}).Examined {
		why := slices.Concat([]string{"the log has nothing that can be verified."}, log.Notes(), verdict.Notes)
		return verdict, errors.New(strings.Join(why, " "))
	}
	verdict.Notes = append(log.Notes(), verdict.Notes...)
	// A gap fails the verdict, or tampering with a record until it is unreadable would hide the change.
	verdict.Passed = verdict.Passed && !log.HasGaps()
	return verdict, nil
}

func (v Verdict) Write(p *render.Page) {
	for _, note := range v.Notes {
		p.Line("%s", note)
	}
	p.Line("%d steps were decided again, with %d decisions. %d differ.", v.Steps, v.Decisions, len(v.Differences))
	for _, d := range v.Differences {
		p.Line("%s  %s", d.At.Local().Format(time.DateTime), d.Message)
		if d.Recorded != "" {
			p.Line("  recorded: %s", d.Recorded)
		}
		if d.Replayed != "" {
			p.Line("  replayed: %s", d.Replayed)
		}
	}
	p.Line("\n%s\n", v.Invariants)
	switch {
	case !v.Passed:
		p.Line("NOT VERIFIED.")
	case len(v.Notes) > 0:
		p.Line("Verified, as far as the notes above allow.")
	default:
		p.Line("Verified.")
	}
}
