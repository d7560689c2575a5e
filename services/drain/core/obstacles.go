package core

import (
	"fmt"
	"slices"
	"strings"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/eviction"
	"github.com/refit-k8s/refit/internal/runtime/decision"
)

// Obstacles returns what holds up the drain of a node now.
func (c *Core) Obstacles(node string) []eviction.Obstacle {
	if d := c.drainOf(node); d != nil {
		return c.obstacles(d)
	}
	return nil
}

// obstacles adds to those in the state the ones that only the answers to this drain's requests show.
func (c *Core) obstacles(d *drain) []eviction.Obstacle {
	var own []eviction.Obstacle
	add := func(severity string, transient bool, reason, object, message, fix string) {
		f := events.Finding{Severity: severity, Reason: reason, Node: d.Node, Object: object, Message: message, Fix: fix}
		own = append(own, eviction.Obstacle{Finding: f, Transient: transient})
	}
	found := c.rules.Obstacles(c.State, d.Node, c.Now, func(p *cluster.Pod) bool {
		switch a := d.Pods[p.UID]; {
		case a == nil:
			return false
		case a.Looping:
			add(events.Blocker, false, "PodReturns", p.Key(),
				p.Key()+" has replaced an evicted pod on "+d.Node+", for the second time: it tolerates the cordon, or names the node.",
				"Remove its toleration of node.kubernetes.io/unschedulable, or its nodeName; or let it stay, with a skip rule in --rules.")
		case a.Refusal != nil && a.Refusal.Answer == decision.NamespaceEnding:
			add(events.Warning, false, "NamespaceTerminating", p.Key(),
				fmt.Sprintf("Namespace %s is terminating, so %s cannot be evicted and goes with it.", p.Namespace, p.Key()),
				"Wait. If it lasts, see what holds the namespace: kubectl describe namespace "+p.Namespace)
		case a.Refusal != nil && c.rules.CheckPDBs(c.State, p).Allowed:
			add(events.Blocker, a.Refusal.Answer == decision.Outdated, "EvictionRefused", p.Key(), refusalMessage(p, a.Refusal.Message),
				"Refit asks again, up to every 10 seconds. "+
					"A webhook may be moving the workload itself; otherwise remove the cause that the message names.")
		default:
			return a.Accepted || a.Gone || (c.InFlight[p.UID] != nil && !a.Probe.Sent)
		}
		return true
	})
	for at := range found {
		c.noteFailedSurge(&found[at])
		d.noteProbeAnswer(&found[at])
	}
	switch {
	case c.State.Listings[d.Node] == nil:
		add(events.Blocker, true, "NodeUnreported", d.Node, "Nothing has reported the pods on "+d.Node+".",
			"Check that its agent or the skew service is running.")
	case d.Check.Error != "":
		add(events.Blocker, true, "NodeUnreported", d.Node, "The node cannot be confirmed empty: "+d.Check.Error,
			"Check that the API server is running.")
	}
	return append(found, own...)
}

func refusalMessage(p *cluster.Pod, answer string) string {
	return fmt.Sprintf("The API server refuses to remove %s: %s", p.Key(), answer)
}

// findingsOf lists blockers before warnings.
func findingsOf(obstacles []eviction.Obstacle) []events.Finding {
	findings := eviction.Findings(obstacles)
	slices.SortStableFunc(findings, func(a, b events.Finding) int { return strings.Compare(a.Severity, b.Severity) })
	findings, _ = decision.Listed(findings)
	return findings
}
