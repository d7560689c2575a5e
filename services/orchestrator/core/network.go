package core

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

// network tracks a node's kube-proxy and CNI pods. The node stays cordoned until they are Ready again after the work.
type network struct {
	// Before are those pods as they were when work last began, one for each DaemonSet, and Boot is the node's boot id then.
	Before []events.NetworkPod
	Boot   string
	// Steady are the pods since all were last seen to become Ready. Renewals counts the kubelet's heartbeats since, up to Heartbeat.
	Steady    []events.NetworkPod
	Renewals  int
	Heartbeat time.Time
}

// replacementTime is how long a DaemonSet has to replace a missing pod on a node that the user has released.
const replacementTime = 30 * time.Second

// sameRole reports whether two pods are of the same DaemonSet, or are the same static pod.
func sameRole(a, b events.NetworkPod) bool {
	return a.Namespace == b.Namespace && a.DaemonSet == b.DaemonSet && (a.DaemonSet != "" || a.Name == b.Name)
}

// podInRole returns the pod in a role, preferring a Ready one: a DaemonSet that is rolling may have two.
func podInRole(pods []events.NetworkPod, role events.NetworkPod) (found events.NetworkPod, exists bool) {
	for _, p := range pods {
		if sameRole(p, role) && !found.Ready {
			found, exists = p, true
		}
	}
	return found, exists
}

// stale reports whether a pod's status is from before a reboot: no container outlasts one.
func (w *network) stale(p events.NetworkPod, boot string) bool {
	before, _ := podInRole(w.Before, p)
	return boot != w.Boot && p.Container != "" && p.Container == before.Container
}

// noteNetwork remembers the node's network pods before work. A pod that it has once seen Ready is awaited from then on.
func (c *Core) noteNetwork(op *operation) {
	r, w := c.State.ReportOf(op.Node), &op.Network
	if r == nil || slices.ContainsFunc(r.Network, func(p events.NetworkPod) bool { return w.stale(p, r.BootID) }) {
		return
	}
	w.Boot = r.BootID
	for _, p := range r.Network {
		p, _ = podInRole(r.Network, p)
		at := slices.IndexFunc(w.Before, func(old events.NetworkPod) bool { return sameRole(old, p) })
		if at < 0 {
			// Work that has begun, in an earlier rollout too, may be what broke the pod.
			p.Ready = p.Ready || op.Work.begun()
			w.Before = append(w.Before, p)
		} else {
			p.Ready = p.Ready || w.Before[at].Ready || p.Name != w.Before[at].Name
			w.Before[at] = p
		}
	}
}

// networkMissing returns what the node's network pods have yet to show, or "". The node must have a report.
func (c *Core) networkMissing(op *operation) string {
	r, w := c.State.ReportOf(op.Node), &op.Network
	var steady, restarted []events.NetworkPod
	for _, role := range slices.Concat(w.Before, r.Network) {
		before, _ := podInRole(w.Before, role)
		now, exists := podInRole(r.Network, role)
		var missing string
		switch {
		case !exists && c.stillExpected(op, role):
			missing = fmt.Sprintf("a replacement for %s: see kubectl -n %s get daemonsets", podName(role), role.Namespace)
		case !exists: // it is gone for good, so it is not awaited after the uncordon either
			gone := cluster.Owner{Kind: "DaemonSet", Namespace: role.Namespace, Name: role.DaemonSet}
			op.Recovery.DaemonSets = slices.DeleteFunc(op.Recovery.DaemonSets, func(d cluster.Owner) bool { return d == gone })
			continue
		case slices.Contains(steady, now):
			continue
		case now.Name == before.Name && !before.Ready && !now.KubeProxy:
			continue // it was broken before any work
		case !now.Ready:
			missing = toBeReady(now)
		case w.stale(now, r.BootID):
			missing = podName(now) + " to start: its status is from before the reboot"
		}
		if missing != "" {
			w.Steady = nil
			return missing
		}
		if steady = append(steady, now); now.Name != before.Name || now.Container != before.Container {
			restarted = append(restarted, now)
		}
	}
	if len(steady) == 0 {
		return ""
	}
	// A kubelet that has restarted renews its Lease before it has looked at its pods, so one more renewal has to pass.
	// A crashing pod with no probe, such as kube-proxy, is Ready between its crashes, so a restarted one has to last a whole interval.
	switch {
	case !slices.Equal(steady, w.Steady):
		w.Steady, w.Renewals, w.Heartbeat = steady, 0, r.Heartbeat
	case r.Heartbeat.After(w.Heartbeat):
		w.Renewals, w.Heartbeat = w.Renewals+1, r.Heartbeat
	}
	switch {
	case len(restarted) > 0 && w.Renewals < 2:
		return podName(restarted[0]) + " to stay Ready"
	case w.Renewals < 1:
		return podName(steady[0]) + " to stay Ready"
	}
	return ""
}

// stillExpected reports whether to wait for a pod that is missing, as one is for a moment while its DaemonSet rolls.
func (c *Core) stillExpected(op *operation, role events.NetworkPod) bool {
	if role.DaemonSet != "" && !c.daemonSetExists(role.Namespace, role.DaemonSet) {
		return false
	}
	return op.ReleasedAt.IsZero() || c.Waiting(op.ReleasedAt.Add(min(replacementTime, c.verifyTimeout()/2)))
}

// networkCause names a failing network pod on a node whose kubelet says that it is not Ready, as it does without a CNI.
func networkCause(n *cluster.Node, r *cluster.Report) string {
	for _, p := range r.Network {
		if !n.Ready && !n.Unreachable && !p.Ready && p.Trouble != "" {
			return ", and for " + toBeReady(p)
		}
	}
	return ""
}

func toBeReady(p events.NetworkPod) string {
	why := cmp.Or(p.Trouble, "it is starting, stopping or failing its probe")
	return cluster.Clip(fmt.Sprintf("%s to be Ready (%s): see kubectl -n %s describe pod %s", podName(p), why, p.Namespace, p.Name))
}

func podName(p events.NetworkPod) string { return cluster.Clip("pod " + p.Namespace + "/" + p.Name) }
