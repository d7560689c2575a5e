package journal

import (
	"encoding/json"
	"reflect"
	"slices"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/runtime/decision"
)

// Compare returns, as JSON, the first decision in which two outputs differ. One that an output lacks is "nothing".
func Compare(a, b decision.Output) (first, second string, differ bool) {
	if first, second, differ = compare(a.Events, b.Events); differ {
		return first, second, true
	}
	return compare(a.Effects, b.Effects)
}

func compare[T any](a, b []T) (first, second string, differ bool) {
	show := func(list []T, at int) string {
		if at >= len(list) {
			return "nothing"
		}
		text, _ := json.Marshal(list[at]) // a decision that cannot be encoded is in no journal
		return string(text)
	}
	if reflect.DeepEqual(a, b) {
		return "", "", false
	}
	for at := range max(len(a), len(b)) {
		if first, second = show(a, at), show(b, at); first != second {
			return first, second, true
		}
	}
	return "", "", false
}

// Agree reports whether two outputs hold the same decisions. It compares codes and ids, and leaves out wording,
// times and details, which a release may change without changing what happens to the cluster.
func Agree(a, b decision.Output) bool {
	return slices.EqualFunc(a.Events, b.Events, func(a, b events.Event) bool { return eventCode(a) == eventCode(b) }) &&
		slices.EqualFunc(a.Effects, b.Effects, func(a, b decision.Effect) bool { return effectCode(a) == effectCode(b) })
}

// code holds the parts of a decision that [Agree] compares.
type code struct {
	id, kind, node string
	// object is the command, drain, pod or workload that it is about, and state what becomes of that.
	object, state, version string
	count                  int
	flag                   bool
}

func eventCode(e events.Event) code {
	c := code{id: e.ID, kind: e.Type(), node: e.Node}
	switch data := e.Data.(type) {
	case *events.RolloutStarted:
		c.version, c.count = data.Spec.Target, data.MaxUnavailable
	case *events.StepStarted:
		c.state, c.version, c.count = string(data.Part), data.Version, len(data.Nodes)+data.MoreNodes
	case *events.NodeChanged:
		c.state, c.version, c.flag = string(data.Phase), data.Version, data.Operator
	case *events.Command:
		c.object, c.state, c.version = data.ID, string(data.Kind)+" "+data.Action, data.Version
	case *events.RolloutWaiting:
		c.state = data.Reason
	case *events.RolloutPaused:
		c.state = string(data.Outcome)
	case *events.RolloutFinished:
		c.state = string(data.Outcome)
	case *events.InstructionAnswered:
		c.flag = data.Accepted
	case *events.VerdictRequested:
		c.state, c.version = string(data.Part), data.Version
	case *events.Verdict:
		c.flag = data.Allowed
	case *events.ClusterStatus:
		c.version, c.count = data.Current, int(data.Revision)
	case *events.DrainRequested:
		c.object = data.Drain
	case *events.DrainCancelled:
		c.object = data.Drain
	case *events.DrainFinished:
		c.object, c.state = data.Drain, string(data.Outcome)
	case *events.SurgeChanged:
		c.object, c.state = data.Deployment, data.State
	}
	return c
}

func effectCode(e decision.Effect) code {
	c := code{kind: e.Kind()}
	switch {
	case e.PatchNode != nil:
		to := e.PatchNode.To
		c.node, c.object, c.state, c.flag = e.PatchNode.Node, to.Owner.Command, to.Owner.Rollout+" "+to.TaintedBy, to.Cordoned
	case e.Scale != nil:
		c.object, c.count = e.Scale.UID, e.Scale.To.Replicas
	case e.Remove != nil:
		c.object, c.flag = e.Remove.UID, e.Remove.Delete
	case e.List != nil:
		c.node = e.List.Node
	}
	return c
}
