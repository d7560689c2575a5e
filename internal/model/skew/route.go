package skew

import (
	"fmt"
	"maps"
	"slices"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/prose"
	"github.com/refit-k8s/refit/internal/model/version"
)

// MaxHops is the most minors that one rollout crosses.
const MaxHops = 20

// Goal is where a rollout is to take the cluster.
type Goal struct {
	Target version.Version
	// Via pins minors on the way.
	Via    []version.Version
	Policy events.Policy
	// Movable says whether the rollout may touch a node. The others still count for skew.
	Movable func(node string) bool
}

// Route is the way to a goal with the fewest drains.
type Route struct {
	// Target is the goal's, pinned to a patch where a driver offers one.
	Target version.Version
	// Hops are the control plane's versions, in order.
	Hops []string
	// Steps go as far as is legal. If Blockers has any, that is short of the goal.
	Steps    []events.Step
	Blockers []events.Finding
	// Open lists the minors whose patch the goal left to the drivers.
	Open []int
}

// Via returns what a later goal must name to come to the same versions.
func (r Route) Via() (via []string) {
	for _, step := range r.Steps {
		if v := version.Read(step.Version); v.Exact() && !v.Reached(r.Target) && !slices.Contains(via, step.Version) {
			via = append(via, step.Version)
		}
	}
	return via
}

// router builds a route, and tracks the version that each node would run after the steps so far.
type router struct {
	Goal
	*Inventory
	route    Route
	kubelets map[string]version.Version
	// api is the version that every API server will have reached by now.
	api version.Version
	// pinned has the version that was chosen for each minor.
	pinned map[int]version.Version
	// kubeadm has the nodes that kubeadm upgrades.
	kubeadm map[string]bool
	// members are the etcd members, as they will be by now.
	members []member
}

// Plan finds the route. The control plane takes one minor at a time. A kubelet
// moves only when the next hop needs it, and then as far as it may. With kubeadm, every hop needs the kubelets on the API servers' minor.
func Plan(s *cluster.State, goal Goal) Route {
	r := &router{Goal: goal, Inventory: Survey(s), kubelets: map[string]version.Version{}, pinned: map[int]version.Version{}}
	for _, i := range r.Of(events.Kubelet) {
		r.kubelets[i.Node] = i.Version
	}
	r.api, r.kubeadm = oldest(r.APIServers).Release(), KubeadmNodes(s)
	r.members = r.etcdMembers()
	if !r.Target.Exact() {
		r.Target = r.pin(r.Target.Minor())
	}
	r.route.Target = r.Target
	if r.refuse(); len(r.route.Blockers) > 0 {
		return r.route
	}
	r.blockStranded()
	for minor := min(r.firstHop(), r.Target.Minor()); minor <= r.Target.Minor(); minor++ {
		if to := r.pin(minor); !r.prepareEtcd(to) || !r.hop(to) {
			return r.route
		}
	}
	r.upgradeKubelets(func(_ string, v version.Version) bool { return !v.Reached(r.Target) })
	return r.route
}

// firstHop is the API servers' next minor, or their present one if an interrupted hop left a part of the control plane short of it.
func (r *router) firstHop() int {
	short := func(i Instance) bool {
		return i.Component != events.Etcd && i.movesWith(events.PartControlPlane) && r.Movable(i.Node) &&
			i.Version.Known() && i.Version.Minor() < r.api.Minor() && r.Expected(i, r.api).Known()
	}
	if slices.ContainsFunc(r.Clients, short) {
		return r.api.Minor()
	}
	return r.api.Minor() + 1
}

func (r *router) block(reason string, culprits []Instance, message, fix string) {
	nodes := NodesOf(culprits)
	if len(nodes) == 0 {
		nodes = []string{""}
	}
	for _, node := range nodes {
		f := events.Finding{Severity: events.Blocker, Reason: reason, Node: node, Object: node, Message: message, Fix: fix}
		r.route.Blockers = append(r.route.Blockers, f)
	}
}

// refuse records the blockers that rule out every route.
func (r *router) refuse() {
	skewed := r.where(func(i Instance) bool { return i.Component == events.APIServer || i.Component == events.Kubelet })
	if unknown := filter(skewed, func(i Instance) bool { return !i.Version.Known() }); len(unknown) > 0 {
		fix := "Check that it is running, or delete the node if it is gone for good."
		if r.Source == FromNowhere {
			fix = "Name the API server's version with --api-server-version."
		}
		r.block("VersionUnknown", unknown, "The version of "+Describe(unknown)+" cannot be read.", fix)
	}
	newer := filter(skewed, func(i Instance) bool {
		if i.Component == events.APIServer {
			return r.Expected(i, r.Target).Known() && r.Expected(i, r.Target).Older(i.Version)
		}
		return r.Movable(i.Node) && r.Target.Older(i.Version)
	})
	if len(newer) > 0 {
		r.block("Downgrade", newer, fmt.Sprintf("%s would be a downgrade of %s.", r.Target, Describe(newer)),
			"Choose a version no older than what runs. Refit never downgrades.")
	}
	emulating := filter(r.APIServers, func(i Instance) bool { return i.Serves < min(i.Version.Minor(), r.Target.Minor()) })
	if len(emulating) > 0 {
		r.block("SkewViolation", emulating,
			fmt.Sprintf("%s emulates 1.%d, so nothing may run %s.", Describe(emulating), emulating[0].Serves, r.Target),
			"Finish that upgrade first, by taking --emulated-version off the control plane.")
	}
	if r.api.Known() && r.Target.Minor()-r.api.Minor() > MaxHops {
		r.block("SkewViolation", nil, fmt.Sprintf("%s is more than %d minors past %s.", r.Target, MaxHops, r.api),
			"Check the version, or go part of the way first.")
	}
}

// hop takes the control plane to a version, and reports whether the route can go on from there.
func (r *router) hop(to version.Version) bool {
	behind := slices.DeleteFunc(ControlPlane(r.state), func(node string) bool {
		return !MovesWithControlPlane(r.state, node) || r.hasHopped(node, to)
	})
	if len(behind) == 0 && r.api.Minor() == to.Minor() {
		return true
	}
	tooOld := func(v version.Version) bool {
		return to.Minor()-v.Minor() > allowedLag(r.Policy, events.Kubelet, v.Minor(), to.Minor())
	}
	if to.Minor() > r.api.Minor() {
		r.upgradeKubelets(func(node string, v version.Version) bool {
			return tooOld(v) || (r.kubeadm[node] && v.Minor() < r.api.Minor())
		})
		if !r.allows(to, tooOld) || !r.keepsKubeadmUpgradable(to) {
			return false
		}
	}
	return r.moveControlPlane(behind, to)
}

// moveControlPlane adds the step for the nodes that are behind a version, and reports whether the route can go on.
func (r *router) moveControlPlane(behind []string, to version.Version) bool {
	step := events.Step{Part: events.PartControlPlane, Version: to.String(), Nodes: []string{}}
	var stuck []Instance
	for _, node := range behind {
		if !r.Movable(node) {
			stuck = append(stuck, Instance{Node: node})
			continue
		}
		step.Nodes = append(step.Nodes, node)
		if d := r.state.DriverOf(node); d != nil && d.Combined {
			r.kubelets[node] = to
		}
	}
	short := filter(stuck, func(i Instance) bool {
		return !slices.ContainsFunc(r.APIServers, func(api Instance) bool {
			return api.Node == i.Node && api.Version.Minor() >= to.Minor()
		})
	})
	if len(short) > 0 && to.Minor() > r.api.Minor() {
		r.block("SkewViolation", short,
			fmt.Sprintf("The control plane on %s is left out, and nothing may run %s until every API server does.",
				prose.List(NodesOf(short)), to),
			"Include every control-plane node in the rollout.")
		return false
	}
	if len(step.Nodes) > 0 || len(stuck) == 0 {
		r.route.Hops, r.route.Steps = append(r.route.Hops, step.Version), append(r.route.Steps, step)
	}
	r.api = to
	r.moveEtcd(step.Nodes, to)
	return true
}

// hasHopped reports whether a node's control plane needs no step to a version.
func (r *router) hasHopped(node string, to version.Version) bool {
	parts := SurveyNodes(r.state, node).partOf(node, events.PartControlPlane)
	if len(parts) == 0 {
		parts = r.APIServers
	}
	return !slices.ContainsFunc(parts, func(i Instance) bool {
		want := r.Expected(i, to)
		// On the way to a later minor, any patch of this one will do.
		passing := i.Component != events.Etcd && to.Minor() < r.Target.Minor() && i.Version.Minor() >= to.Minor()
		return want.Known() && !passing && !i.Version.Reached(want) && !want.Older(i.Version)
	})
}

// allows reports whether what the rollout cannot move would be legal after a hop, and records the blockers if not.
func (r *router) allows(to version.Version, tooOld func(version.Version) bool) bool {
	next := []Instance{{Component: events.APIServer, Version: to, Serves: to.Minor()}}
	left := filter(r.Clients, func(i Instance) bool {
		if i.Component == events.Kubelet {
			return tooOld(r.kubelets[i.Node])
		}
		// The driver moves these with each hop, so that only the first hop meets them as they are now.
		follows := len(r.route.Hops) > 0 && r.Expected(i, r.api).Known()
		return !follows && skewOf(r.Policy, i, next).behind > 0
	})
	if len(left) > 0 {
		r.block("SkewViolation", left,
			fmt.Sprintf("With API servers at %s, the %s policy would not allow %s, which the rollout may not move.",
				to, r.Policy.Name, Describe(left)),
			fmt.Sprintf("Include those nodes, resume their pool, or stop at 1.%d.", to.Minor()-1))
	}
	return len(left) == 0
}

// upgradeKubelets adds the steps that move each movable kubelet until it is no longer behind.
func (r *router) upgradeKubelets(behind func(node string, runs version.Version) bool) {
	for {
		byMinor := map[int][]string{}
		for _, node := range r.state.NodeNames() {
			if now := r.kubelets[node]; r.Movable(node) && behind(node, now) && !r.stranded(node, r.clusterMinor()) {
				minor := r.api.Minor()
				if d := r.state.DriverOf(node); r.kubeadm[node] {
					minor = min(minor, now.Minor()+1)
				} else if d != nil && d.MaxMinorJump > 0 {
					minor = min(minor, now.Minor()+d.MaxMinorJump)
				}
				if to := r.pin(minor); !now.Reached(to) && !to.Older(now) {
					byMinor[minor] = append(byMinor[minor], node)
				}
			}
		}
		if len(byMinor) == 0 {
			return
		}
		// The furthest behind go first, and join the others' step when they have caught up.
		minor := slices.Min(slices.Collect(maps.Keys(byMinor)))
		for _, node := range byMinor[minor] {
			r.kubelets[node] = r.pin(minor)
		}
		r.route.Steps = append(r.route.Steps, events.Step{Part: events.PartKubelet, Version: r.pin(minor).String(), Nodes: byMinor[minor]})
	}
}
