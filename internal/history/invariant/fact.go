// Package invariant verifies Refit's nine invariants over a timeline of plain facts.
//
// The facts come from a rollout's journals ([CheckLog]), or from what the API
// server and the hosts saw. On purpose, the checks share no code with the cores that
// they check or with the status fold, so that one mistake cannot hide itself.
//
// Each invariant has a file. In order: uncordon.go, work.go, skew.go, report.go, pdb.go, unavailable.go, once.go, ownership.go, wait.go.
package invariant

import (
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

// Source says where a timeline's facts come from.
type Source int

const (
	// FromJournal is one core's own view, so a decision must agree with it exactly.
	FromJournal Source = iota
	// FromCluster is the truth, which Refit learns a moment late.
	FromCluster
)

// Moment is a fact, and when it became true.
type Moment struct {
	Time time.Time
	Fact Fact
}

// Fact is one of the types that follow, up to [Settled].
type Fact interface{ apply(*checker) }

// Observed is a node, pod or workload as it now stands.
type Observed struct{ cluster.Change }

// Runs is what runs on a node beside its kubelet, which the node itself shows.
type Runs struct {
	Node string
	// Versions are by component. One that cannot be observed is empty.
	Versions map[string]string
	// Expect is as in [events.Driver].
	Expect map[string]map[string]string
}

// Serves gives the API servers' versions, by node or address. While there are any, they overrule those in [Runs].
type Serves struct{ Versions map[string]string }

type EtcdHealth struct {
	Node    string
	Healthy bool
}

// Heartbeat is a kubelet's renewal of its Lease.
type Heartbeat struct {
	Node    string
	Renewed time.Time
}

// Asked is what the user asked of a rollout.
type Asked struct {
	Rollout string
	Spec    events.Spec
}

// Forced is the user's instruction to delete one pod.
type Forced struct{ UID string }

// Released is the user's statement that their manual work on a node is over.
type Released struct{ Node string }

// GivenUp is the user's instruction to go on without a node.
type GivenUp struct{ Node string }

// Admitted says that a rollout starts work on a node.
type Admitted struct {
	Rollout, Node string
	// InPlace says that the node is to stay in service.
	InPlace bool
}

// Dropped says that a rollout is no longer working on a node.
type Dropped struct {
	Rollout, Node string
	HandedOver    bool
}

// NodePatched is Refit's write to a node. It comes before the [Observed] that shows it.
type NodePatched struct {
	Node     string
	From, To cluster.Managed
}

// ScaleWritten is Refit's write to a Deployment.
type ScaleWritten struct {
	Deployment string
	From, To   cluster.Scale
}

// Removed is Refit's request to evict or delete a pod.
type Removed struct {
	Node, Pod string
	// UID is the request's precondition.
	UID      string
	Outright bool
}

// Drained says whether a node's latest drain is complete.
type Drained struct {
	Node     string
	Complete bool
}

// Emptied is the claim that a node is empty, with the pods that a fresh listing showed on it.
type Emptied struct {
	Rollout, Node string
	Pods          []string
	// Objects are those pods as the API server has them. An agent's listing has none.
	Objects []*cluster.Pod
	// Listed says that there was such a listing.
	Listed bool
}

// Began is the sending of a command (in a journal), or its start on a host.
type Began struct {
	Node    string
	Command events.Command
	// Hook says that the command is no part of the node's work, and Combined that it moves control plane and kubelet at once.
	Hook, Combined bool
	// Leader is the epoch of the current leader, where that is known.
	Leader uint64
}

// Ended is a command's result.
type Ended struct {
	Node, Command string
	Status        events.CommandStatus
	// Finished is the moment after which the kubelet must show a heartbeat.
	Finished time.Time
}

// Claimed is the version that Refit says the cluster has.
type Claimed struct{ Status events.ClusterStatus }

// NodeWaits is what Refit says a node waits for.
type NodeWaits struct {
	Node string
	events.NodeChanged
}

// RolloutWaits is what Refit says a rollout waits for.
type RolloutWaits struct {
	Rollout string
	events.RolloutWaiting
}

// Finished ends a rollout. None of its changes may be left on the nodes.
type Finished struct{ Rollout string }

// Settled says that the workloads are as a finished rollout left them.
type Settled struct{ Rollout string }

// Statements turns events into the facts of what was asked and what was claimed. The zero value is ready to use.
type Statements struct {
	// verbs holds the user's instructions, by id.
	verbs map[string]events.Verb
}

// Of returns an event's facts. An instruction must come before its answer.
func (s *Statements) Of(e events.Event) []Fact {
	switch data := e.Data.(type) {
	case *events.RolloutStarted:
		return []Fact{Asked{e.Rollout, data.Spec}}
	case *events.Instruction:
		if s.verbs == nil {
			s.verbs = map[string]events.Verb{}
		}
		if s.verbs[e.ID] = data.Verb; data.Verb == events.VerbForce {
			return []Fact{Forced{data.PodUID}}
		}
	case *events.InstructionAnswered:
		switch verb := s.verbs[e.Cause]; {
		case data.Accepted && verb == events.VerbRelease:
			return []Fact{Released{e.Node}}
		case data.Accepted && verb == events.VerbSkip:
			return []Fact{GivenUp{e.Node}}
		}
	case *events.VersionsChanged:
		return []Fact{Claimed{data.ClusterStatus}}
	case *events.RolloutWaiting:
		return []Fact{RolloutWaits{e.Rollout, *data}}
	case *events.NodeChanged:
		if data.Phase == events.PhaseHandedOver {
			return []Fact{Dropped{Rollout: e.Rollout, Node: e.Node, HandedOver: true}}
		}
		return []Fact{NodeWaits{e.Node, *data}}
	}
	return nil
}
