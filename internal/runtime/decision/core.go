// Package decision defines what the three services' cores have in common: their inputs, their decisions and their effects.
//
// A core has no clock, network or goroutine, and never lets a map's order affect a decision. The same inputs
// therefore give the same outputs, whether they come from a live cluster, a journal or a simulation.
package decision

import (
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

// Version identifies the cores' behaviour. Raise it with every change to what they decide or remember on the same inputs,
// wording included: a journal of another version cannot be compared word for word, and its checkpoints cannot be read.
const Version = 2

// Core makes one service's decisions for one rollout. Apart from its cache, everything that it remembers between steps
// must be in its JSON form or be derivable from it, because checkpoints store that form. So its fields are exported.
type Core interface {
	Step(Input) Output
	// Adopt replaces Step when replaying a journal whose decisions differ from this core's, as after an upgrade of Refit. The core
	// updates its state as if it had made the recorded decisions. It need not keep what it will decide again in a new term.
	Adopt(in Input, recorded Output)
	// Wake returns when the core next wants a timer, or the zero time.
	Wake() time.Time
	// Cache is the cluster as the core's inputs have shown it.
	Cache() *cluster.State
	// Revive rebuilds the fields that the JSON form leaves out, after the core is loaded from a checkpoint.
	Revive() error
}

// Input is everything that reaches a core at one moment.
type Input struct {
	Time time.Time `json:"time"`
	// ID is a UUID from which the ids of this step's decisions derive.
	ID string `json:"id"`

	// Lead begins a leader's term. The core decides nothing until an input with Synced says that its cache is complete.
	Lead     *Lead            `json:"lead,omitempty"`
	Changes  []cluster.Change `json:"changes,omitempty"`
	Synced   bool             `json:"synced,omitempty"`
	Events   []events.Event   `json:"events,omitempty"`
	Outcomes []Outcome        `json:"outcomes,omitempty"`
	Timer    bool             `json:"timer,omitempty"`
}

// Lead identifies a leader's term.
type Lead struct {
	Rollout string `json:"rollout"`
	Log     string `json:"log"`
	Epoch   uint64 `json:"epoch"`
}

// Output is what a core decided.
type Output struct {
	Events  []events.Event `json:"events,omitempty"`
	Effects []Effect       `json:"effects,omitempty"`
	// Applied are the input's changes that made a difference. The rest need no record.
	Applied []cluster.Change `json:"-"`
}

// Effect is one call to the API server, or to Prometheus. Exactly one field is set. Every effect is
// conditional, so repeating one that a crash left in doubt does no harm.
type Effect struct {
	PatchNode *PatchNode   `json:"hold,omitempty"`
	Scale     *SetScale    `json:"scale,omitempty"`
	Remove    *RemovePod   `json:"remove,omitempty"`
	List      *ListPods    `json:"list,omitempty"`
	Query     *events.Gate `json:"query,omitempty"`
}

// Kind returns the JSON name of the field that is set. It is also a metric's label.
func (e Effect) Kind() string {
	switch {
	case e.PatchNode != nil:
		return "hold"
	case e.Scale != nil:
		return "scale"
	case e.Remove != nil:
		return "remove"
	case e.List != nil:
		return "list"
	}
	return "query"
}

// PatchNode changes the fields of a Node that Refit manages, if they still equal From.
type PatchNode struct {
	Node string          `json:"node"`
	UID  string          `json:"uid"`
	From cluster.Managed `json:"from"`
	To   cluster.Managed `json:"to"`
}

// SetScale changes a Deployment's scale, if it still equals From.
type SetScale struct {
	Namespace string        `json:"namespace"`
	Name      string        `json:"name"`
	UID       string        `json:"uid"`
	From      cluster.Scale `json:"from"`
	To        cluster.Scale `json:"to"`
}

// RemovePod evicts one pod, by UID, or deletes it.
type RemovePod struct {
	Node        string `json:"node"`
	Namespace   string `json:"namespace"`
	Name        string `json:"name"`
	UID         string `json:"uid"`
	GracePeriod *int64 `json:"gracePeriod,omitempty"`
	Delete      bool   `json:"delete,omitempty"`
	// PDB names the pod's PodDisruptionBudget, which is read again afterwards.
	PDB string `json:"budget,omitempty"`
}

// ListPods reads a node's pods afresh.
type ListPods struct {
	Node string `json:"node"`
}

// Answer classifies the API server's response to an effect.
type Answer string

const (
	Done Answer = "done"
	// Gone means that the object no longer exists with that UID.
	Gone Answer = "gone"
	// Outdated means that the effect was based on a stale cache: the object, or the pod's PDB, has changed.
	Outdated Answer = "outdated"
	// NamespaceEnding means that the pod's namespace is terminating, and will take the pod with it.
	NamespaceEnding Answer = "namespace-ending"
	Forbidden       Answer = "forbidden"
	// Errored covers the rest: a webhook, throttling, an outage.
	Errored Answer = "errored"
)

type Outcome struct {
	Effect     Effect          `json:"effect"`
	Answer     Answer          `json:"answer"`
	Message    string          `json:"message,omitempty"`
	RetryAfter events.Duration `json:"retryAfter,omitempty"`
	// Lost says that the request got no answer, or timed out, so the effect may have happened.
	Lost bool `json:"lost,omitempty"`
	// Fresh is the node, Deployment or PDB as it was after the effect.
	Fresh *cluster.Change `json:"fresh,omitempty"`
	// Pods answers ListPods with UIDs, and Objects with the pods themselves.
	Pods    []string       `json:"pods,omitempty"`
	Objects []*cluster.Pod `json:"objects,omitempty"`
	// Series answers a query with what it found.
	Series []string `json:"series,omitempty"`
}

// Listing returns the answer to ListPods for a node with the given pods.
func Listing(pods []*cluster.Pod) Outcome {
	o := Outcome{Answer: Done}
	for _, p := range pods {
		o.Pods, o.Objects = append(o.Pods, p.UID), append(o.Objects, p)
	}
	return o
}

// Role tells the engine how to create one service's cores, and which events to give them.
type Role struct {
	// Name is the service's, in events and journals.
	Name string
	New  func() Core
	// Opens picks the event at which a rollout gets a core, and Wants the later ones that the core needs.
	Opens, Wants func(events.Event) bool
	// Standing keeps a core running, with no journal, while no rollout has one.
	Standing bool
}

// Takes reports whether the service needs an event of the log.
func (r Role) Takes(e events.Event) bool {
	return e.Rollout != "" && (Is[*events.RolloutFinished](e) || r.Opens(e) || r.Wants(e))
}

// Is reports whether an event has a payload of one type.
func Is[T events.Payload](e events.Event) bool {
	_, is := e.Data.(T)
	return is
}
