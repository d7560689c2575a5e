package skew

import (
	"fmt"
	"slices"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/version"
)

// Judge says whether a node may move a part to a version now: it may if that
// neither creates nor worsens a violation of the policy.
func Judge(s *cluster.State, p events.Policy, node string, part events.Part, to version.Version) events.Verdict {
	inv := SurveyNodes(s, node) // a kubelet's move changes no one else's skew
	if part == events.PartControlPlane {
		inv = Survey(s)
	}
	deny := func(culprits []Instance, reason string) events.Verdict {
		return events.Verdict{Reason: reason, Nodes: NodesOf(culprits)}
	}
	if !to.Kubernetes() {
		return deny(nil, "the version to move to is "+to.String())
	}
	moves := func(i Instance) bool { return i.Node == node && i.movesWith(part) && i.Component != events.Etcd }
	moving := inv.where(moves)
	if newer := filter(moving, func(i Instance) bool { return to.Older(i.Version) }); len(newer) > 0 {
		return deny(newer, "that would downgrade "+Describe(newer))
	}
	unknown := inv.where(func(i Instance) bool { return !i.Version.Known() && !moves(i) && affectsVerdict(i, part) })
	if len(unknown) > 0 {
		return deny(unknown, "the version of "+Describe(unknown)+" cannot be read")
	}
	if skips := filter(moving, func(i Instance) bool {
		return i.Component == events.APIServer && i.Version.Known() && to.Minor() > i.Serves+1
	}); len(skips) > 0 {
		return deny(skips, Describe(skips)+" would skip a minor")
	}
	moved := func(i Instance) Instance {
		if moves(i) {
			i.Version, i.Serves = to, to.Minor()
		}
		return i
	}
	servers := make([]Instance, 0, len(inv.APIServers)+1)
	for _, api := range inv.APIServers {
		servers = append(servers, moved(api))
	}
	// An API server known only by its address may be this node's.
	if part == events.PartControlPlane && !slices.ContainsFunc(servers, moves) {
		servers = append(servers, Instance{Component: events.APIServer, Node: node, Version: to, Serves: to.Minor()})
	}
	worse := inv.where(func(i Instance) bool {
		before, after := skewOf(p, i, inv.APIServers), skewOf(p, moved(i), servers)
		return after.behind > before.behind || after.ahead > before.ahead
	})
	if len(worse) > 0 {
		for at, i := range worse {
			worse[at] = moved(i)
		}
		return deny(worse, fmt.Sprintf("with API servers at %s, the %s policy would not allow %s",
			versionsOf(servers), p.Name, Describe(worse)))
	}
	return events.Verdict{Allowed: true, Reason: fmt.Sprintf("%s %s on %s is within the %s policy", part, to, node, p.Name)}
}

// Tolerates reports whether the policy allows a kubelet of some version beside the present API servers.
func Tolerates(s *cluster.State, p events.Policy, kubelet version.Version) bool {
	servers := SurveyNodes(s).APIServers
	return kubelet.Known() && oldest(servers).Known() && skewOf(p, Instance{Component: events.Kubelet, Version: kubelet}, servers) == skew{}
}

func affectsVerdict(i Instance, part events.Part) bool {
	return i.Component == events.APIServer || (part == events.PartControlPlane && i.Component != events.Etcd)
}
