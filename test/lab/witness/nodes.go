package witness

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/refit-k8s/refit/internal/history/invariant"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/test/lab"
	"github.com/refit-k8s/refit/test/lab/audit"
)

// nodeVersion is one version of a Node, and who wrote it, if the audit log says.
type nodeVersion struct {
	time time.Time
	node *cluster.Node
	user string
}

func nodeFacts(seen []sighting, entries []audit.Entry, start time.Time) (timeline, error) {
	versions, err := nodeVersions(seen, entries)
	var t timeline
	last := map[string]*cluster.Node{} // by UID
	for _, v := range versions {
		if old := last[v.node.UID]; old != nil {
			t.add(v.time, ownershipFacts(old, v)...)
		}
		last[v.node.UID] = v.node
		t.add(v.time, invariant.Observed{Change: cluster.Change{Node: v.node}})
	}
	for _, s := range seen {
		if n := last[string(s.object.GetUID())]; s.gone && n != nil {
			t.add(deletedAt(s, versions, entries), invariant.Observed{Change: cluster.Change{Node: n, Gone: true}})
		}
	}
	for at := range t {
		t[at].Time = later(t[at].Time, start)
	}
	return t, err
}

func ownershipFacts(old *cluster.Node, v nodeVersion) []invariant.Fact {
	var facts []invariant.Fact
	name, from, to := old.Name, old.Managed, v.node.Managed
	if from.Owner.Rollout != to.Owner.Rollout && to.Owned() {
		facts = append(facts, invariant.Admitted{Rollout: to.Owner.Rollout, Node: name, InPlace: !to.Cordoned})
	}
	if v.user == lab.RefitUser && from != to {
		facts = append(facts, invariant.NodePatched{Node: name, From: from, To: to})
	}
	if from.Owned() && !to.Owned() {
		facts = append(facts, invariant.Dropped{Rollout: from.Owner.Rollout, Node: name})
	}
	return facts
}

// nodeVersions merges the watch and the audit log, in the order of their resource versions.
func nodeVersions(seen []sighting, entries []audit.Entry) ([]nodeVersion, error) {
	byRevision := map[uint64]nodeVersion{}
	for _, s := range seen {
		if n := cluster.Trim(s.object).Node; !s.gone {
			byRevision[n.Revision] = nodeVersion{time: s.time, node: n}
		}
	}
	for _, e := range entries {
		if e.Resource != "nodes" || e.Verb == "delete" || !e.Succeeded() || len(e.Response) == 0 {
			continue
		}
		var written corev1.Node
		if err := json.Unmarshal(e.Response, &written); err != nil {
			return nil, fmt.Errorf("reading node %s in the audit log: %w", e.Name, err)
		}
		// A write that changes nothing is answered with a version that is already there.
		n := cluster.Trim(&written).Node
		if known, found := byRevision[n.Revision]; !found || (e.Received.Before(known.time) && known.user != lab.RefitUser) {
			byRevision[n.Revision] = nodeVersion{e.Received, n, e.User}
		}
	}
	versions := slices.SortedFunc(maps.Values(byRevision), func(a, b nodeVersion) int {
		return cmp.Compare(a.node.Revision, b.node.Revision)
	})
	orderTimes(versions)
	return versions, nil
}

// orderTimes makes the times agree with the order. A request is received before its write, and a sighting comes after it.
func orderTimes(versions []nodeVersion) {
	for at := len(versions) - 2; at >= 0; at-- {
		if v, next := &versions[at], versions[at+1]; v.user == "" && v.time.After(next.time) {
			v.time = next.time
		}
	}
	for at := 1; at < len(versions); at++ {
		versions[at].time = later(versions[at].time, versions[at-1].time)
	}
}

func deletedAt(s sighting, versions []nodeVersion, entries []audit.Entry) time.Time {
	var first, last time.Time
	for _, v := range versions {
		if v.node.UID == string(s.object.GetUID()) {
			first, last = cmp.Or(first, v.time), v.time
		}
	}
	for _, e := range entries {
		if e.Resource == "nodes" && e.Verb == "delete" && e.Name == s.object.GetName() && e.Succeeded() && e.Time.After(first) {
			return later(e.Received, last)
		}
	}
	return s.time
}

// heartbeatFacts dates a renewal by the Lease itself. After a gap in the watch, the kubelet is taken to have renewed throughout.
func heartbeatFacts(seen []sighting) timeline {
	var t timeline
	last := map[string]time.Time{}
	for _, s := range seen {
		lease := s.object.(*coordinationv1.Lease)
		if s.gone || lease.Spec.RenewTime == nil {
			continue
		}
		renewed := lease.Spec.RenewTime.Time
		at := renewed
		if before, known := last[lease.Name]; known && s.listed {
			at = before
		}
		last[lease.Name] = renewed
		t.add(at, invariant.Heartbeat{Node: lease.Name, Renewed: renewed})
	}
	return t
}
