// Package verify runs the cores over a rollout's recorded inputs, and compares what they decide with what was recorded.
package verify

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/history/export"
	"github.com/refit-k8s/refit/internal/history/invariant"
	"github.com/refit-k8s/refit/internal/runtime/decision"
	"github.com/refit-k8s/refit/internal/runtime/journal"
	drain "github.com/refit-k8s/refit/services/drain/core"
	rollout "github.com/refit-k8s/refit/services/orchestrator/core"
	skewcore "github.com/refit-k8s/refit/services/skew/core"
)

// Verifier takes a log's records in order.
type Verifier struct {
	verdict Verdict
	players map[string]*player
	copies  map[string]*copies
}

// player is one service's core. Once it is given up, only the invariants are checked.
type player struct {
	core    decision.Core
	checker *invariant.Journal
	step    uint64
	// broken says that entries are missing, without which nothing later can be judged.
	broken, closed bool
	// differs says that the core has decided otherwise. All that follows would differ too.
	differs bool
	// earlier says that the term is an earlier release's, whose copy of an event lacks the fields that it did not know.
	earlier bool
}

// copies are the places that hold one event: the log, and the journals that decided it and took it in.
type copies struct {
	digest          [sha256.Size]byte
	at              time.Time
	source, name    string
	logged, decided bool
}

// NewVerifier returns a verifier of one rollout's log.
func NewVerifier(id string) *Verifier {
	v := &Verifier{players: map[string]*player{}, copies: map[string]*copies{}}
	for _, role := range []decision.Role{rollout.Role, drain.Role, skewcore.Role} {
		v.players[role.Name] = &player{core: role.New(), checker: invariant.NewJournal(role.Name, id)}
	}
	return v
}

// Add takes the next record.
func (v *Verifier) Add(r export.Record) error {
	v.add(r)
	return nil
}

// A file may hold what no cluster leads to, so a core's panic is the file's fault.
func (v *Verifier) add(r export.Record) {
	if r.Event != nil {
		v.note(r.At, *r.Event).logged = true
	}
	p := v.players[r.Service]
	if r.Entry == nil || p == nil || p.broken {
		return
	}
	defer func() {
		if cause := recover(); cause != nil {
			p.broken = true
			v.differ(Difference{At: r.At, Message: fmt.Sprintf("step %d of the %s journal holds what no run leads to: %v", r.Entry.Step, r.Service, cause)})
		}
	}()
	if p.step++; r.Entry.Step != p.step {
		p.broken = true
		v.skip("The %s journal lacks step %d, so nothing in it is judged from there on.", r.Service, p.step)
		return
	}
	if r.Entry.Input.Lead != nil {
		p.earlier = r.Entry.Cores < decision.Version
	}
	if !p.earlier {
		for _, e := range r.Entry.Input.Events {
			v.note(r.At, e)
		}
	}
	for _, e := range r.Entry.Output.Events {
		v.note(r.At, e).decided = true
	}
	p.checker.Read(*r.Entry)
	v.decide(p, r)
}

func (v *Verifier) decide(p *player, r export.Record) {
	switch entry := r.Entry; {
	case entry.Closed:
		p.closed = true
	case entry.Failure != "":
		p.core = nil
		v.skip("At step %d the %s service gave up on the rollout: %s.", entry.Step, r.Service, entry.Failure)
	case p.core == nil, p.differs:
	case entry.Adopted != nil:
		p.core = nil
		v.skip("From step %d, the %s journal goes on from adopted decisions: only the invariants are checked.", entry.Step, r.Service)
	case entry.Input.Lead != nil && entry.Cores != decision.Version:
		p.core = nil
		v.skip("From step %d, the %s journal is by version %d of the cores, and this release has version %d: only the invariants are checked.", entry.Step, r.Service, entry.Cores, decision.Version)
	default:
		v.verdict.Steps, v.verdict.Decisions = v.verdict.Steps+1, v.verdict.Decisions+len(entry.Output.Events)+len(entry.Output.Effects)
		if recorded, replayed, differs := journal.Compare(entry.Output, p.core.Step(entry.Input)); differs {
			p.differs = true
			v.differ(Difference{r.At, fmt.Sprintf("at step %d the %s core decides otherwise", entry.Step, r.Service), recorded, replayed})
		}
	}
}

// note compares an event with its earlier copies.
func (v *Verifier) note(at time.Time, e events.Event) *copies {
	text, _ := json.Marshal(e) // it was read from JSON
	digest, c := sha256.Sum256(text), v.copies[e.ID]
	if c == nil {
		c = &copies{digest: digest, at: at, source: e.Source, name: e.Type()}
		v.copies[e.ID] = c
		_, c.logged = e.Data.(*events.ClusterStatus) // which is not kept: versions.changed is its lasting copy
		// Earlier releases ended another release's rollout without a journal entry.
		if end, is := e.Data.(*events.RolloutFinished); is && strings.HasPrefix(end.Reason, "another release of Refit began this rollout") {
			c.decided = true
		}
	}
	if c.digest != digest {
		v.differ(Difference{At: at, Message: fmt.Sprintf("event %s differs from its earlier copy in the file", e.ID), Recorded: string(text)})
	}
	return c
}

func (v *Verifier) differ(d Difference) {
	if len(v.verdict.Differences) < decision.MaxListed {
		v.verdict.Differences = append(v.verdict.Differences, d)
	}
}

func (v *Verifier) skip(format string, args ...any) {
	v.verdict.Notes = append(v.verdict.Notes, fmt.Sprintf(format, args...))
}

// Verdict ends the verification. In a whole file, a closed journal and the log must hold the same decisions.
func (v *Verifier) Verdict(whole bool) Verdict {
	for _, id := range slices.Sorted(maps.Keys(v.copies)) {
		switch c, p := v.copies[id], v.players[v.copies[id].source]; {
		case !whole || p == nil || !p.closed || c.logged == c.decided:
		case c.logged:
			v.differ(Difference{At: c.at, Message: fmt.Sprintf("the log has %s event %s, which the %s journal never decided", c.name, id, c.source)})
		default:
			v.differ(Difference{At: c.at, Message: fmt.Sprintf("the %s journal decided %s event %s, which the log lacks", c.source, c.name, id)})
		}
	}
	for _, service := range export.Services {
		v.verdict.Invariants.Add(v.players[service].checker.Result())
	}
	for _, violation := range v.verdict.Invariants.Violations {
		v.verdict.Violations = append(v.verdict.Violations, violation.String())
	}
	v.verdict.Passed = len(v.verdict.Differences)+len(v.verdict.Violations) == 0
	return v.verdict
}
