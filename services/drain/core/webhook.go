package core

import (
	"strings"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/eviction"
	"github.com/refit-k8s/refit/internal/runtime/decision"
)

// The time between two probes of one pod doubles from the first value up to the second.
const (
	firstProbeGap = 5 * time.Second
	maxProbeGap   = 30 * time.Second
)

// webhookProbe tracks the evictions that are sent although the pod's PDB will refuse them.
// An operator's admission webhook may be waiting to see one before it moves the pod itself.
type webhookProbe struct {
	// Sent says that the request in flight is a probe.
	Sent bool
	Next time.Time
	Gap  time.Duration
	// Answer is the last refusal, unless it came from the PDB.
	Answer string
}

func (c *Core) probeDue(a *attempt, p *cluster.Pod) bool {
	return !c.ForPlan && eviction.WebhookMayListen(c.State, p) && !c.Waiting(a.Probe.Next)
}

func (s webhookProbe) refused(o decision.Outcome, now time.Time) webhookProbe {
	next := webhookProbe{Gap: min(max(2*s.Gap, firstProbeGap), maxProbeGap)}
	if next.Next = now.Add(max(next.Gap, min(time.Duration(o.RetryAfter), time.Minute))); o.Answer != decision.Outdated {
		next.Answer = o.Message
	}
	return next
}

// noteProbeAnswer adds a webhook's refusal of a probe to the obstacle of the pod's PDB.
func (d *drain) noteProbeAnswer(o *eviction.Obstacle) {
	if o.Pod == nil || d.Pods[o.Pod.UID] == nil {
		return
	}
	switch answer := d.Pods[o.Pod.UID].Probe.Answer; {
	// KubeVirt refuses both while it migrates a machine and when it cannot. Only its message tells the two apart.
	case strings.Contains(answer, "not live-migratable"):
		o.Severity, o.Reason, o.Transient, o.Message = events.Blocker, "EvictionRefused", false, refusalMessage(o.Pod, answer)
		o.Fix = "Stop the virtual machine, or restart it so that it runs on another node."
	case answer != "":
		o.Chain = append(o.Chain, "its eviction was refused: "+answer)
	}
}
