package witness

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/history/invariant"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/test/lab"
	"github.com/refit-k8s/refit/test/lab/audit"
)

// healthLag is how far apart Refit's view of an etcd member and the witness's may be.
const healthLag = 3 * time.Second

func isRemoval(e audit.Entry) bool {
	return e.Resource == "pods" && (e.Subresource == "eviction" || e.Verb == "delete" || e.Verb == "deletecollection")
}

// podFacts dates a pod's end by the last request that removed it, which the watch shows only later.
func podFacts(seen []sighting, entries []audit.Entry) timeline {
	removals := map[string][]audit.Entry{}
	for _, e := range entries {
		if isRemoval(e) && e.Succeeded() {
			removals[e.Namespace+"/"+e.Name] = append(removals[e.Namespace+"/"+e.Name], e)
		}
	}
	ends := map[string]time.Time{}
	for _, s := range seen {
		if uid := string(s.object.GetUID()); s.gone {
			ends[uid] = endOf(s, removals[s.object.GetNamespace()+"/"+s.object.GetName()])
		}
	}
	var t timeline
	for _, s := range seen {
		change := cluster.Trim(s.object)
		if end, ended := ends[change.Pod.UID]; s.gone {
			change.Gone = true
			t.add(end, invariant.Observed{Change: change})
		} else if !ended || s.time.Before(end) {
			t.add(s.time, invariant.Observed{Change: change})
		}
	}
	return t
}

func endOf(gone sighting, removals []audit.Entry) time.Time {
	end := gone.time
	for _, e := range removals {
		if (e.UID == "" || e.UID == string(gone.object.GetUID())) && e.Received.Before(gone.time) {
			end = e.Received
		}
	}
	return end
}

// removalFacts includes Refit's refused requests too, because the invariants restrict what it asks for.
func removalFacts(seen []sighting, entries []audit.Entry) timeline {
	nodeOf := map[string]string{}
	for _, s := range seen {
		nodeOf[string(s.object.GetUID())] = s.object.(*corev1.Pod).Spec.NodeName
	}
	var t timeline
	for _, e := range entries {
		// A request that was rejected before it was read has no body in the log.
		if isRemoval(e) && e.User == lab.RefitUser && (e.Succeeded() || len(e.Request) > 0) {
			t.add(e.Received, invariant.Removed{
				Node: nodeOf[e.UID], Pod: e.Namespace + "/" + e.Name, UID: e.UID, Outright: e.Subresource != "eviction",
			})
		}
	}
	return t
}

// etcdFacts shortens each unhealthy period by healthLag at both ends, to the part that Refit must have known about.
func etcdFacts(seen []sighting, now time.Time) timeline {
	var t timeline
	sickSince := map[string]time.Time{}
	end := func(node string, at time.Time) {
		if since, sick := sickSince[node]; sick && at.Sub(since) > 2*healthLag {
			t.add(since.Add(healthLag), invariant.EtcdHealth{Node: node})
			t.add(at.Add(-healthLag), invariant.EtcdHealth{Node: node, Healthy: true})
		}
		delete(sickSince, node)
	}
	for _, s := range seen {
		pod := s.object.(*corev1.Pod)
		switch c, is := cluster.ComponentOf(pod); {
		case !is || c.Name != events.Etcd:
		case c.Ready || s.gone:
			end(pod.Spec.NodeName, s.time)
		case sickSince[pod.Spec.NodeName].IsZero():
			sickSince[pod.Spec.NodeName] = s.time
		}
	}
	for node := range sickSince {
		end(node, now.Add(healthLag))
	}
	return t
}

// scaleFacts recognises Refit's writes to a Deployment by the surge labels, which change with each of them.
func scaleFacts(seen []sighting) timeline {
	var t timeline
	last := map[string]cluster.Scale{}
	for _, s := range seen {
		change := cluster.Trim(s.object)
		change.Gone = s.gone
		w := change.Workload
		if old, known := last[w.UID]; known && !s.listed && old.SurgedBy != w.Scale.SurgedBy {
			t.add(s.time, invariant.ScaleWritten{Deployment: w.Namespace + "/" + w.Name, From: old, To: w.Scale})
		}
		last[w.UID] = w.Scale
		t.add(s.time, invariant.Observed{Change: change})
	}
	return t
}
