// Package decision is what the three pure cores share: inputs, decisions, and effects.
//
// A core has no clock, network or goroutine, and never lets a map's order into
// a decision. The same inputs therefore give the same outputs, whether they come
// from a live cluster, a journal or a rehearsal.
package decision

import (
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

// Version names the cores' behaviour. It goes up with every change that has them decide or remember otherwise
// on the same inputs, wording included: a log of another version cannot be compared word for word, nor its memory read.
const Version = 2

// Core decides for one service in one rollout. Beside its world, all that it remembers from one step
// to the next is in its JSON form, or follows from that. So the fields of its parts are exported.
type Core interface {
	Step(Input) Output
	// Adopt takes the place of Step for a journal in which this core would have decided otherwise: it remembers the recorded
	// decisions as its own, and makes none. What a new leader's term decides again need not be kept.
	Adopt(in Input, recorded Output)
	// Wake returns when the core next wants a timer, or the zero time.
	Wake() time.Time
	// Cache is the cluster as the core's inputs have shown it.
	Cache() *cluster.State
	// Revive derives again what its JSON form leaves out.
	Revive() error
}

// Input is everything that reaches a core at one moment.
type Input struct {
	Time time.Time `json:"time"`
	// ID is a UUID from which the ids of this step's decisions derive.
	ID string `json:"id"`

	// Lead begins a leader's term. The core decides nothing until Synced says that its world is whole again.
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

// Kind names the field that is set.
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

// PatchNode changes a node's hold, if it still is From.
type PatchNode struct {
	Node string          `json:"node"`
	UID  string          `json:"uid"`
	From cluster.Managed `json:"from"`
	To   cluster.Managed `json:"to"`
}

// SetScale changes a Deployment's scale, if it still is From.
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
	// PDB names the pod's budget, which is read again afterwards.
	PDB string `json:"budget,omitempty"`
}

// ListPods reads a node's pods afresh.
type ListPods struct {
	Node string `json:"node"`
}

// Answer is how the API server took an effect.
type Answer string

// The answers.
const (
	Done Answer = "done"
	// Gone means that the object no longer exists with that UID.
	Gone Answer = "gone"
	// Outdated means that the effect rested on an old view: the object, or the pod's budget, has changed.
	Outdated Answer = "outdated"
	// NamespaceEnding means that the pod's namespace is terminating, and will take the pod with it.
	NamespaceEnding Answer = "namespace-ending"
	Forbidden       Answer = "forbidden"
	// Errored covers the rest: a webhook, throttling, an outage.
	Errored Answer = "errored"
)

// Outcome is the result of an effect.
type Outcome struct {
	Effect     Effect          `json:"effect"`
	Answer     Answer          `json:"answer"`
	Message    string          `json:"message,omitempty"`
	RetryAfter events.Duration `json:"retryAfter,omitempty"`
	// Fresh is the node, Deployment or budget as it stood afterwards.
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
