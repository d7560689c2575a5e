package decision

import (
	"encoding/json"
	"strconv"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

// MaxListed bounds the nodes or findings that one event lists.
const MaxListed = 100

// Base is embedded by every core. It holds the cache, the current time and the output of the step in progress.
type Base struct {
	Lead
	State *cluster.State `json:"-"`
	Now   time.Time
	// Synced is set once the cache is complete. The core must not decide before that.
	Synced bool
	// Heard holds the id of every event that the core has consumed.
	Heard map[string]bool

	source   string
	borrowed bool
	seed     string
	ids      uint64
	cause    string
	wake     time.Time
	out      Output
}

// NewBase returns the base of the named service's core. With a borrowed cache, as in a plan, the caller applies
// each change to it before passing the change to the core. With nil, the core has its own.
func NewBase(source string, borrowed *cluster.State) Base {
	if borrowed != nil {
		return Base{State: borrowed, source: source, borrowed: true}
	}
	return Base{State: cluster.New(), source: source}
}

func (b *Base) Cache() *cluster.State { return b.State }

func (b *Base) Wake() time.Time { return b.wake }

// Revive implements [Core], for a core whose JSON form is complete.
func (*Base) Revive() error { return nil }

// Begin starts a step: it applies the input to the cache, and reports whether the input holds anything to decide on.
func (b *Base) Begin(in Input) bool {
	b.out = Output{}
	for _, c := range in.Changes {
		if b.borrowed || b.State.Apply(c) {
			b.out.Applied = append(b.out.Applied, c)
		}
	}
	if len(b.out.Applied) == 0 && in.OnlyChanges() {
		return false
	}
	for _, o := range in.Outcomes {
		if o.Fresh != nil {
			b.State.Refresh(*o.Fresh)
		}
	}
	if in.Lead != nil {
		b.Lead, b.Synced = *in.Lead, false
	}
	b.Synced = b.Synced || in.Synced
	b.Now, b.seed, b.ids, b.cause, b.wake = in.Time, in.ID, 0, "", time.Time{}
	return true
}

// OnlyChanges reports whether the input holds nothing but changes to the cache.
func (in Input) OnlyChanges() bool {
	return in.Lead == nil && !in.Synced && !in.Timer && len(in.Events) == 0 && len(in.Outcomes) == 0
}

// Unheard returns the events that the core has not consumed before. NATS drops duplicate ids for only two minutes.
func (b *Base) Unheard(all []events.Event) (unheard []events.Event) {
	if b.Heard == nil {
		b.Heard = map[string]bool{}
	}
	for _, e := range all {
		if !b.Heard[e.ID] {
			b.Heard[e.ID], unheard = true, append(unheard, e)
		}
	}
	return unheard
}

// End returns the step's decisions.
func (b *Base) End() Output { return b.out }

// Applied returns the changes that made a difference in this step.
func (b *Base) Applied() []cluster.Change { return b.out.Applied }

// NewID returns a UUID derived from the input's, so that a replay gives the same one.
func (b *Base) NewID() string {
	const counter = 5 // hexadecimal digits
	b.ids++
	digits := strconv.FormatUint(1<<(4*counter)+b.ids, 16)[1:]
	return b.seed[:max(0, len(b.seed)-counter)] + digits
}

// Because sets the Cause of the events that are emitted from now until the end of the step.
func (b *Base) Because(id string) { b.cause = id }

// Emit decides to publish an event, and returns its id.
func (b *Base) Emit(node string, data events.Payload) string {
	e := events.Event{ID: b.NewID(), Source: b.source, Time: b.Now, Node: node, Rollout: b.Rollout, Cause: b.cause, Data: data}
	b.out.Events = append(b.out.Events, e)
	return e.ID
}

// Do decides on an effect.
func (b *Base) Do(e Effect) { b.out.Effects = append(b.out.Effects, e) }

// Due reports whether a time has come, and otherwise asks for a timer then. The zero time never comes.
// Timers last for one step: a core asks again each time that it decides.
func (b *Base) Due(at time.Time) bool {
	if at.IsZero() {
		return false
	}
	if !b.Now.Before(at) {
		return true
	}
	if b.wake.IsZero() || at.Before(b.wake) {
		b.wake = at
	}
	return false
}

// Waiting reports whether a time is still to come, and asks for a timer then.
func (b *Base) Waiting(until time.Time) bool { return !until.IsZero() && !b.Due(until) }

// Reply answers a user's instruction.
func (b *Base) Reply(to events.Event, accepted bool, reason string) {
	b.Because(to.ID)
	b.Emit(to.Node, &events.InstructionAnswered{Accepted: accepted, Reason: reason})
}

// Listed returns as much of a list as an event may carry, and how much is left out.
func Listed[T any](list []T) ([]T, int) {
	n := min(len(list), MaxListed)
	return list[:n:n], len(list) - n
}

// Table is a map that has a JSON form although its keys are structs.
type Table[K comparable, V any] map[K]V

type row[K, V any] struct {
	Key   K
	Value V
}

// MarshalJSON writes the rows, in no order.
func (t Table[K, V]) MarshalJSON() ([]byte, error) {
	rows := make([]row[K, V], 0, len(t))
	for key, value := range t {
		rows = append(rows, row[K, V]{key, value})
	}
	return json.Marshal(rows)
}

func (t *Table[K, V]) UnmarshalJSON(text []byte) error {
	var rows []row[K, V]
	err := json.Unmarshal(text, &rows)
	*t = make(Table[K, V], len(rows))
	for _, r := range rows {
		(*t)[r.Key] = r.Value
	}
	return err
}
