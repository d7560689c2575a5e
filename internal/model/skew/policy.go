package skew

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/version"
)

var (
	Upstream  = events.Policy{Name: "upstream", Base: "upstream"}
	OpenShift = events.Policy{Name: "openshift", Base: "openshift"}
)

// Builtin returns the built-in policy of that name, in any letter case.
func Builtin(name string) (events.Policy, bool) {
	for _, p := range []events.Policy{Upstream, OpenShift} {
		if strings.EqualFold(strings.TrimSpace(name), p.Name) {
			return p, true
		}
	}
	return events.Policy{}, false
}

// PolicyFor returns the chosen policy or, with none, the skew service's, or else the platform's own.
func PolicyFor(s *cluster.State, chosen *events.Policy) events.Policy {
	switch {
	case chosen != nil:
		return *chosen
	case s.Platform.Policy != nil:
		return *s.Platform.Policy
	case s.Status.Policy.Base != "":
		return s.Status.Policy
	case s.Platform.OpenShift:
		return OpenShift
	}
	return Upstream
}

// ValidatePolicy checks a user's own policy.
func ValidatePolicy(p events.Policy) error {
	const widest = 10
	if base, known := Builtin(p.Base); !known || base.Base != p.Base {
		return fmt.Errorf("base is %q: use upstream or openshift", p.Base)
	}
	limits := []int{p.Kubelet, p.KubeProxy, p.ControllerManager, p.Scheduler, p.APIServer}
	for i, key := range []string{"kubelet", "kubeProxy", "controllerManager", "scheduler", "apiServer"} {
		if limits[i] < 0 || limits[i] > widest {
			return fmt.Errorf("%s is %d: give a lag of 1 to %d minors", key, limits[i], widest)
		}
	}
	return nil
}

// allowedLag returns how many minors a component, itself at minor own, may be behind an API server at minor api.
func allowedLag(p events.Policy, component string, own, api int) int {
	switch component {
	case events.Kubelet:
		return cmp.Or(p.Kubelet, nodeLag(p.Base, own, api))
	case events.KubeProxy:
		return cmp.Or(p.KubeProxy, nodeLag(p.Base, own, api))
	case events.ControllerManager:
		return cmp.Or(p.ControllerManager, 1)
	case events.Scheduler:
		return cmp.Or(p.Scheduler, 1)
	}
	return cmp.Or(p.APIServer, 1)
}

func nodeLag(base string, own, api int) int {
	const (
		firstOfOpenShift5 = 36 // 5.0, 5.1 and 5.2 allow 1, 2 and 3, and so on in threes
		openShift4Offset  = 13 // 4.N is Kubernetes 1.(N+13): an odd N allows 1, an even N 2
		firstWithLag3     = 25
	)
	switch {
	case base == OpenShift.Base && api >= firstOfOpenShift5:
		return (api-firstOfOpenShift5)%3 + 1
	case base == OpenShift.Base && (api-openShift4Offset)%2 != 0:
		return 1
	case base == OpenShift.Base || own < firstWithLag3:
		return 2
	}
	return 3
}

// skew is how far an instance is outside the policy, in minors, summed over the API servers:
// a violation against two is worse than one against a single server.
type skew struct{ behind, ahead int }

// skewOf judges an instance against the given API servers: all of them, or its
// own node's if it is pinned to that. Unknown versions are the caller's to deal with.
func skewOf(p events.Policy, i Instance, servers []Instance) skew {
	var total skew
	if !i.Version.Known() || i.Component == events.Etcd {
		return total
	}
	for _, api := range serversOf(i, servers) {
		if !api.Version.Known() {
			continue
		}
		newest := api.Version.Minor()
		total.behind += max(0, newest-i.Version.Minor()-allowedLag(p, i.Component, i.Version.Minor(), newest))
		if i.Component != events.APIServer {
			// A controller may emulate along with its API server; a kubelet cannot.
			total.ahead += max(0, i.Version.Minor()-api.limitFor(i))
		}
	}
	return total
}

func (api Instance) limitFor(client Instance) int {
	if client.Component == events.Kubelet || client.Component == events.KubeProxy {
		return api.Serves
	}
	return api.Version.Minor()
}

func serversOf(i Instance, servers []Instance) []Instance {
	if i.Pinned {
		if at := slices.IndexFunc(servers, func(api Instance) bool { return api.Node == i.Node }); at >= 0 {
			return servers[at : at+1]
		}
	}
	return servers
}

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
