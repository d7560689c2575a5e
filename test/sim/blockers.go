package sim

import (
	"maps"
	"slices"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/version"
)

// This file checks that the reason which a rollout at rest gives is true. It reads the hosts, and uses nothing of the skew model.
// The simulation's versions all have the same length, so they compare as strings.

func (s *sim) checkBlocker(r *followed) {
	if r.Waiting == nil {
		s.problem("%s is at rest, and names no reason", r.ID)
		return
	}
	if s.count("a rollout is at rest: " + r.Waiting.Reason); !s.blockerHolds(r) {
		s.problem("%s is at rest for no true reason: %+v", r.ID, *r.Waiting)
	}
}

func (s *sim) blockerHolds(r *followed) bool {
	switch r.Waiting.Reason {
	case "Paused":
		return r.Pause != nil
	case "Operator", "NoRoomForReplacement", "BudgetExhausted": // the last two only beside a node that awaits the user
		return slices.ContainsFunc(r.Nodes, awaitsUser)
	case "AnotherRollout":
		return len(s.open()) > 1
	case "Unavailable", "PoolLimit":
		return len(s.truth.Unavailable()) > 0
	case "PoolPaused":
		return slices.ContainsFunc(slices.Collect(maps.Values(s.truth.Pools)), func(p *events.Pool) bool { return p.Paused })
	case "Window":
		return len(r.Spec.Pacing.Windows) > 0 && s.Now.Add(-clockSlack).Format(timeOfDay) < r.Spec.Pacing.Windows[0].Start
	case "SkewViolation":
		return s.anyNode(r, s.violatesSkew)
	case "Downgrade":
		return s.anyNode(r, func(r *followed, h *host) bool {
			return h.apiServer > r.Spec.Target || (h.kubelet > r.Spec.Target && !s.leftOut(r, h))
		})
	}
	return false
}

// anyNode reports whether a rollout is an upgrade, and a condition holds for one of the cluster's nodes.
func (s *sim) anyNode(r *followed, holds func(*followed, *host) bool) bool {
	return r.Spec.Kind == events.KindUpgrade &&
		slices.ContainsFunc(s.truth.NodeNames(), func(name string) bool { return holds(r, s.hosts[name]) })
}

// violatesSkew reports whether a host is too old for the control plane's next hop, and the upgrade cannot change that.
func (s *sim) violatesSkew(r *followed, h *host) bool {
	minor := func(text string) int { return version.Read(text).Minor() }
	oldest, newest := s.apiServerVersions()
	hop, maxLag := max(minor(newest), min(minor(oldest)+1, minor(r.Spec.Target))), 3
	if s.usesKubeadm() && h.apiServer == "" {
		if maxLag = 1; minor(newest)-minor(h.kubelet) > maxLag {
			return true // no kubeadm can upgrade it
		}
	}
	return s.leftOut(r, h) && (hop-minor(h.kubelet) > maxLag || (h.scheduler != "" && minor(h.scheduler) < hop))
}

// leftOut reports whether a rollout may not touch a host: it is excluded, skipped, or in a paused pool.
func (s *sim) leftOut(r *followed, h *host) bool {
	pool := s.truth.Pools["pool-"+s.truth.Nodes[h.name].Labels["pool"]]
	return slices.Contains(r.Spec.Exclude, h.name) || r.factsOf(h.name).left || (pool != nil && pool.Paused)
}

// apiServerVersions counts an API server that is down as well.
func (s *sim) apiServerVersions() (oldest, newest string) {
	if s.managed {
		return releases[1], releases[1]
	}
	var versions []string
	for _, h := range s.hosts {
		if h.apiServer != "" {
			versions = append(versions, h.apiServer)
		}
	}
	return slices.Min(versions), slices.Max(versions)
}
