package plan

import (
	"slices"
	"strings"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/skew"
)

// initialState returns the changes that build the cluster to simulate. Every node has an agent. With allReady, every node is Ready.
func initialState(s *cluster.State, allReady bool) []cluster.Change {
	contents := s.Contents()
	changes := make([]cluster.Change, 0, len(contents)+2*len(s.Nodes))
	changes = append(changes, cluster.Change{Platform: &cluster.Platform{Unseen: s.Platform.Unseen, Policy: new(skew.PolicyFor(s, nil))}},
		cluster.Change{APIServers: modelServers(s, skew.SurveyNodes(s))})
	pods := podStore{pods: make([]cluster.Pod, 0, len(s.Pods)), strings: map[string]string{}}
	kubeadm := skew.KubeadmNodes(s)
	for _, c := range contents {
		switch {
		case c.Node != nil:
			changes = append(changes, modelNode(s, c.Node, kubeadm[c.Node.Name], allReady)...)
		case c.PDB != nil && c.PDB.Stale && c.PDB.SyncError == "":
			changes = append(changes, cluster.Change{PDB: s.Recount(c.PDB)})
		case c.Pod != nil:
			changes = append(changes, cluster.Change{Pod: pods.copyOf(c.Pod, s.GroupOf(c.Pod))})
		case c.PDB != nil, c.Workload != nil, c.Scaler != nil, c.Quota != nil, c.Claim != nil, c.Volume != nil,
			c.Admission != nil, c.Pool != nil:
			changes = append(changes, c)
		}
	}
	return changes
}

// podStore copies pods into one slice, with their strings interned. A large simulation spends most of its time waiting for memory.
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
		p.Deleted = epoch.AddDate(-1, 0, 0) // the real clock means nothing here, so its grace period counts as over
	}
	return p
}

func modelServers(s *cluster.State, inv *skew.Inventory) *cluster.APIServers {
	servers, oldest := &cluster.APIServers{}, inv.OldestAPIServer().String()
	for _, node := range skew.ControlPlane(s) {
		if !skew.MovesWithControlPlane(s, node) {
			continue
		}
		instance := events.APIServerInstance{Node: node, Version: oldest}
		if at := slices.IndexFunc(inv.APIServers, func(i skew.Instance) bool { return i.Node == node }); at >= 0 {
			instance.Version = inv.APIServers[at].Text
		}
		servers.Instances = append(servers.Instances, instance)
	}
	if len(servers.Instances) == 0 {
		servers.Instances = []events.APIServerInstance{{Version: oldest}}
	}
	return servers
}

func modelNode(s *cluster.State, real *cluster.Node, kubeadm, allReady bool) []cluster.Change {
	n := *real
	n.ControlPlane, n.Managed = skew.MovesWithControlPlane(s, n.Name), cluster.Managed{Cordoned: real.Managed.Undone().Cordoned}
	if allReady && !n.Ready {
		n.Ready, n.Unreachable, n.Managed.Cordoned = true, false, true // it can be upgraded, but takes no pods
	}
	status := n.Status(modelEtcd(s, n.Name))
	status.Reporter = events.ReporterAgent
	status.Driver = &events.Driver{Name: "plan", Commands: []events.CommandKind{events.CommandUpgradeKubelet}}
	if d := s.DriverOf(n.Name); d != nil {
		status.Driver.MaxMinorJump, status.Driver.Combined, status.Driver.Expect = d.MaxMinorJump, d.Combined, ofEtcd(d.Expect)
	}
	if kubeadm {
		status.Driver.Name = skew.Kubeadm
	}
	report := &cluster.Report{Node: n.Name, KubeletStatus: status}
	return []cluster.Change{{Node: &n}, {Report: report}, {Listing: &cluster.Listing{Node: n.Name}}}
}

// modelEtcd returns a node's etcd member, if it has one. Its version decides the route; its health is inspected, and not simulated.
func modelEtcd(s *cluster.State, node string) []events.Component {
	if v, is := skew.EtcdOn(s, node); is {
		return []events.Component{{Name: events.Etcd, Version: v.String(), Ready: true}}
	}
	return nil
}

// ofEtcd keeps only what a driver expects of etcd. The simulation runs no other component whose version a driver could state.
func ofEtcd(expect map[string]map[string]string) map[string]map[string]string {
	kept := map[string]map[string]string{}
	for key, components := range expect {
		if etcd, stated := components[events.Etcd]; stated {
			kept[key] = map[string]string{events.Etcd: etcd}
		}
	}
	return kept
}
