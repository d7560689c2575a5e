package plan

import (
	"slices"
	"strings"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/skew"
)

// model returns the changes that build the cluster to play on. Every node has an agent. With mend, every node is Ready.
func model(s *cluster.State, mend bool) []cluster.Change {
	changes := make([]cluster.Change, 0, len(s.Pods)+3*len(s.Nodes)+len(s.PDBs)+len(s.Workloads)+len(s.Claims)+len(s.Volumes))
	changes = append(changes, cluster.Change{Platform: &cluster.Platform{Unseen: s.Platform.Unseen, Policy: new(skew.PolicyFor(s, nil))}},
		cluster.Change{APIServers: modelServers(s, skew.SurveyNodes(s))})
	pods := podStore{pods: make([]cluster.Pod, 0, len(s.Pods)), strings: map[string]string{}}
	kubeadm := skew.KubeadmNodes(s)
	for _, c := range s.Contents() {
		switch {
		case c.Node != nil:
			changes = append(changes, modelNode(s, c.Node, kubeadm[c.Node.Name], mend)...)
		case c.PDB != nil && c.PDB.Stale && c.PDB.SyncError == "":
			changes = append(changes, cluster.Change{PDB: s.Recount(c.PDB)})
		case c.Pod != nil:
			p := pods.copyOf(c.Pod, s.GroupOf(c.Pod))
			changes = append(changes, cluster.Change{Pod: p})
		case c.PDB != nil, c.Workload != nil, c.Scaler != nil, c.Quota != nil, c.Claim != nil, c.Volume != nil,
			c.Admission != nil, c.Pool != nil:
			changes = append(changes, c)
		}
	}
	return changes
}

// podStore makes copies that lie together and share what they can. A large play spends most of its time waiting for memory.
type podStore struct {
	pods    []cluster.Pod
	strings map[string]string
}

func (s *podStore) copyOf(real *cluster.Pod, g *cluster.Group) *cluster.Pod {
	s.pods = append(s.pods, *real)
	p := &s.pods[len(s.pods)-1]
	p.Labels, p.Name, p.UID = g.Labels, strings.Clone(p.Name), strings.Clone(p.UID)
	for _, word := range [...]*string{&p.Namespace, &p.Node, &p.OwnerKind, &p.OwnerName, &p.Phase} {
		shared, known := s.strings[*word]
		if !known {
			shared = strings.Clone(*word)
			s.strings[shared] = shared
		}
		*word = shared
	}
	if cluster.Terminating(p) {
		p.Deleted = epoch.AddDate(-1, 0, 0) // the real clock means nothing in the play, and its grace will be over
	}
	return p
}

func modelServers(s *cluster.State, f *skew.Fleet) *cluster.APIServers {
	servers, oldest := &cluster.APIServers{}, f.OldestAPIServer().String()
	for _, node := range skew.ControlPlane(s) {
		if !skew.MovesWithControlPlane(s, node) {
			continue
		}
		instance := events.APIServerInstance{Node: node, Version: oldest}
		if at := slices.IndexFunc(f.APIServers, func(i skew.Instance) bool { return i.Node == node }); at >= 0 {
			instance.Version = f.APIServers[at].Text
		}
		servers.Instances = append(servers.Instances, instance)
	}
	if len(servers.Instances) == 0 {
		servers.Instances = []events.APIServerInstance{{Version: oldest}}
	}
	return servers
}

func modelNode(s *cluster.State, real *cluster.Node, kubeadm, mend bool) []cluster.Change {
	n := *real
	n.ControlPlane, n.Managed = skew.MovesWithControlPlane(s, n.Name), cluster.Managed{Cordoned: real.Managed.Undone().Cordoned}
	if mend && !n.Ready {
		n.Ready, n.Unreachable, n.Managed.Cordoned = true, false, true // it can be upgraded, but takes no pods
	}
	status := n.Status(modelEtcd(s, n.Name))
	status.Reporter = events.ReporterAgent
	status.Driver = &events.Driver{Name: "rehearsal", Commands: []events.CommandKind{events.CommandUpgradeKubelet}}
	if d := s.DriverOf(n.Name); d != nil {
		status.Driver.MaxMinorJump, status.Driver.Combined, status.Driver.Expect = d.MaxMinorJump, d.Combined, ofEtcd(d.Expect)
	}
	if kubeadm {
		status.Driver.Name = skew.Kubeadm
	}
	return []cluster.Change{{Node: &n}, {Report: &cluster.Report{Node: n.Name, KubeletStatus: status}}, {Listing: &cluster.Listing{Node: n.Name}}}
}

// modelEtcd returns a node's etcd member, if it has one. Its version decides the route; its health is inspected, and not played.
func modelEtcd(s *cluster.State, node string) []events.Component {
	if v, is := skew.EtcdOn(s, node); is {
		return []events.Component{{Name: events.Etcd, Version: v.String(), Ready: true}}
	}
	return nil
}

func ofEtcd(expect map[string]map[string]string) map[string]map[string]string {
	var kept map[string]map[string]string
	for key, components := range expect {
		if etcd, stated := components[events.Etcd]; stated {
			if kept == nil {
				kept = map[string]map[string]string{}
			}
			kept[key] = map[string]string{events.Etcd: etcd}
		}
	}
	return kept
}
