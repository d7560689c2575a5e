package skew

import (
	"fmt"
	"slices"

	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/prose"
	"github.com/refit-k8s/refit/internal/model/version"
)

// This file chooses each minor's patch.

// pin returns the exact version for a minor if anything gives one, and else the bare minor.
func (r *router) pin(minor int) version.Version {
	if !r.pinned[minor].Known() {
		r.pinned[minor] = r.choose(minor)
	}
	return r.pinned[minor]
}

func (r *router) choose(minor int) version.Version {
	if r.Target.Exact() && r.Target.Minor() == minor {
		return r.Target
	}
	if via := r.via(minor); via.Known() {
		return via
	}
	var running version.Version
	for _, api := range r.APIServers {
		if v := api.Version.Release(); v.Exact() && v.Minor() == minor && version.Compare(v, running) > 0 {
			running = v
		}
	}
	o, passing := r.offers(minor), minor < r.Target.Minor()
	// On the way to a later minor, what lags catches up with the patch that the control plane already runs.
	if passing && running.Known() && o.allHave(running) && !o.revised() {
		return running
	}
	if passing && !running.Known() && r.etcdNeedsRepair() {
		if repairing := r.repairing(o, minor); repairing.Known() {
			return repairing
		}
	}
	switch common := o.common(); {
	case len(common) > 0 && !o.failed():
		return common[0]
	case passing && running.Known():
		return running
	case o.asked:
		r.blockUnavailable(o, minor)
	case running.Known():
		return running
	}
	return version.OfMinor(minor)
}

func (r *router) via(minor int) version.Version {
	if at := slices.IndexFunc(r.Via, func(v version.Version) bool { return v.Exact() && v.Minor() == minor }); at >= 0 {
		return r.Via[at]
	}
	return version.Version{}
}

// offer is the patches of one minor that some nodes can all install.
type offer struct {
	cluster.Offer
	nodes []Instance
}

// offers groups the movable nodes by the patches of one minor that they can install.
type offers struct {
	all []*offer
	// asked says that some agent has searched its repositories, and not just listed the versions in its configuration.
	asked bool
}

func (r *router) offers(minor int) (o offers) {
	if !slices.Contains(r.route.Open, minor) {
		r.route.Open = append(r.route.Open, minor)
	}
	for _, node := range r.state.NodeNames() {
		d := r.state.DriverOf(node)
		if d == nil || !r.Movable(node) {
			continue
		}
		offered, asked := r.state.ReportOf(node).Offers[minor]
		if !asked && len(d.Versions) == 0 {
			continue
		}
		if o.asked = o.asked || asked; !asked {
			offered.Versions = d.Versions
		}
		offered.Versions = slices.DeleteFunc(slices.Clone(offered.Versions), func(text string) bool {
			v := version.Read(text)
			return !v.Exact() || !v.Kubernetes() || v.Minor() != minor
		})
		at := slices.IndexFunc(o.all, func(other *offer) bool {
			return other.Error == offered.Error && other.AndOlder == offered.AndOlder && slices.Equal(other.Versions, offered.Versions)
		})
		if at < 0 {
			at, o.all = len(o.all), append(o.all, &offer{Offer: offered})
		}
		o.all[at].nodes = append(o.all[at].nodes, Instance{Node: node})
	}
	return o
}

func (o offers) failed() bool {
	return slices.ContainsFunc(o.all, func(one *offer) bool { return one.Error != "" })
}

// revised reports whether the versions have a vendor's revision, which an API server's release does not spell.
func (o offers) revised() bool {
	return slices.ContainsFunc(o.common(), func(v version.Version) bool { return v.String() != v.Release().String() })
}

func (o offers) allHave(v version.Version) bool {
	return !slices.ContainsFunc(o.all, func(one *offer) bool {
		return !slices.ContainsFunc(one.Versions, func(text string) bool {
			has := version.Read(text)
			return has.Reached(v) || (one.AndOlder && v.Older(has))
		})
	})
}

// common returns the versions that some node names and every node can get, newest first.
func (o offers) common() (common []version.Version) {
	for _, one := range o.all {
		for _, text := range one.Versions {
			if v := version.Read(text); o.allHave(v) {
				common = append(common, v)
			}
		}
	}
	slices.SortStableFunc(common, func(a, b version.Version) int { return version.Compare(b, a) })
	return common
}

func (r *router) blockUnavailable(o offers, minor int) {
	flag := "--via"
	if minor == r.Target.Minor() {
		flag = "--to"
	}
	for _, one := range o.all {
		nodes := prose.List(NodesOf(one.nodes))
		switch {
		case one.Error != "":
			r.block("VersionUnavailable", one.nodes, fmt.Sprintf("No patch of 1.%d can be found on %s: %s.", minor, nodes, one.Error),
				fmt.Sprintf("Put that right and plan again. If the patch can be downloaded and only the search fails, "+
					"name it, as in %s 1.%d.3.", flag, minor))
		case !o.failed():
			has := "none"
			if len(one.Versions) > 0 {
				has = prose.List(one.Versions)
			}
			r.block("VersionUnavailable", one.nodes,
				fmt.Sprintf("No patch of 1.%d is on offer to every node. %s can get %s.", minor, nodes, has),
				"Bring the nodes' repositories, or the versions in their agents' configuration, into line.")
		}
	}
}
