package invariant

import (
	"fmt"

	"github.com/refit-k8s/refit/internal/model/cluster"
)

func (c *checker) judgeOwnership(f NodePatched) {
	from, to, wrong := f.From, f.To, ""
	switch theirs := from.Cordoned && !from.Owner.Cordon; {
	case theirs && !to.Cordoned:
		wrong = "lifted a cordon that was not Refit's"
	case theirs && to.Owner.Cordon:
		wrong = "recorded another's cordon as Refit's own"
	case !from.Cordoned && to.Cordoned && !to.Owner.Cordon:
		wrong = "cordoned with no ownership annotation"
	case ownersScaleDown(from) != ownersScaleDown(to):
		wrong = fmt.Sprintf("left the autoscaler's annotation as %q, where it was %q", ownersScaleDown(to), ownersScaleDown(from))
	case ownersDoNotDisrupt(from) != ownersDoNotDisrupt(to):
		wrong = fmt.Sprintf("left Karpenter's annotation as %q, where it was %q", ownersDoNotDisrupt(to), ownersDoNotDisrupt(from))
	case to.Cordoned && from.Owner.Cordon && !to.Owner.Cordon:
		c.node(f.Node).cordonedBy = from.Owner.Rollout
	}
	c.judge(OwnChangesOnly, f.Node, wrong)
}

// ownersScaleDown is the value of the autoscaler's annotation without Refit.
func ownersScaleDown(m cluster.Managed) string {
	if m.Owned() {
		return m.Owner.ScaleDownWas
	}
	return m.ScaleDown
}

// ownersDoNotDisrupt is the value of Karpenter's annotation without Refit.
func ownersDoNotDisrupt(m cluster.Managed) string {
	if m.Owner.DoNotDisrupt {
		return m.Owner.DoNotDisruptWas
	}
	return m.DoNotDisrupt
}

func (f ScaleWritten) apply(c *checker) {
	from, to, wrong := f.From, f.To, ""
	owners := from.Replicas
	if from.SurgedBy != "" && from.Replicas == from.SurgedFrom+1 {
		owners = from.SurgedFrom
	}
	if (to.SurgedBy == "" && to.Replicas != owners) || (to.SurgedBy != "" && (to.SurgedFrom != owners || to.Replicas != owners+1)) {
		wrong = fmt.Sprintf("scaled from %d to %d, which loses its owner's count of %d", from.Replicas, to.Replicas, owners)
	}
	c.judge(OwnChangesOnly, f.Deployment, wrong)
}

func (f Finished) apply(c *checker) {
	delete(c.open, f.Rollout)
	for _, name := range c.state.NodeNames() {
		wrong := ""
		switch n, managed := c.node(name), c.state.Nodes[name].Managed; {
		case managed.TaintedBy == f.Rollout:
			wrong = "the rollout finished and left its taint"
		case managed.Owner.Rollout == f.Rollout && (n.handedOverBy != f.Rollout || !managed.Owner.Work):
			wrong = "the rollout finished and left its ownership annotation, with no unverified work handed over"
		case managed.Cordoned && n.cordonedBy == f.Rollout:
			wrong = "the rollout finished and left its cordon, without handing it over"
		}
		c.judge(OwnChangesOnly, name, wrong)
	}
}

func (f Settled) apply(c *checker) {
	for _, key := range sortedKeys(c.state.Workloads) {
		if w := c.state.Workloads[key]; w.Scale.SurgedBy == f.Rollout {
			c.judge(OwnChangesOnly, w.Namespace+"/"+w.Name, "the rollout finished and left its surge")
		}
	}
}
