package cluster

import "strings"

// The labels that the chart puts on Refit's own pods.
const (
	PartLabel = "refit.dev/part"
	// PinnedLabel marks the pod that has the only copy of the log.
	PinnedLabel = "refit.dev/pinned"
)

// PartNATS is the [PartLabel] of a NATS server.
const PartNATS = "nats"

// IsRefit reports whether a pod is one of Refit's services or NATS servers.
func IsRefit(p *Pod) bool {
	return strings.HasPrefix(p.OwnerName, "refit-") && p.OwnerKind != "DaemonSet" && p.Labels[PartLabel] != ""
}

// Immovable reports whether a pod is Refit's own, and evicting it would stop Refit: it is pinned, or no other node is available.
func (s *State) Immovable(p *Pod) bool {
	if !IsRefit(p) || p.Labels[PinnedLabel] == "true" {
		return IsRefit(p)
	}
	for name, n := range s.Nodes {
		if name != p.Node && !n.Unavailable() {
			return false
		}
	}
	return true
}

// ImmovableOn names the pods on a node that are [State.Immovable].
func (s *State) ImmovableOn(node string) (names []string) {
	for _, p := range s.PodsOn(node) {
		if !Finished(p) && s.Immovable(p) {
			names = append(names, p.Key())
		}
	}
	return names
}
