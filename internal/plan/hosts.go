package plan

import (
	"slices"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/skew"
	"github.com/refit-k8s/refit/internal/model/version"
	"github.com/refit-k8s/refit/internal/runtime/decision"
)

// perform is the API server.
func (r *run) perform(e decision.Effect) decision.Outcome {
	switch {
	case e.PatchNode != nil:
		n := *r.state.Nodes[e.PatchNode.Node]
		reopened := n.Managed.Cordoned && !e.PatchNode.To.Cordoned
		n.Managed = e.PatchNode.To
		r.apply(cluster.Change{Node: &n})
		if reopened {
			r.uncordoned(n.Name)
		}
	case e.Scale != nil:
		r.scale(e.Scale)
	case e.Remove != nil:
		if p := r.state.Pods[e.Remove.UID]; p != nil {
			r.noteEviction(p, e.Remove.PDB)
			r.terminate(p)
		}
	case e.List != nil:
		return decision.Listing(r.state.PodsOn(e.List.Node))
	}
	return decision.Outcome{Answer: decision.Done}
}

// react is the skew service, the agents, and the provider of a control plane that is not on the nodes.
func (r *run) react(e events.Event) {
	switch data := e.Data.(type) {
	case *events.VerdictRequested:
		verdict := skew.Judge(r.state, skew.PolicyFor(r.state, r.spec.Policy), e.Node, data.Part, version.Read(data.Version))
		r.send(e.Node, e.ID, &verdict)
	case *events.StepStarted:
		if data.Part == events.PartControlPlane && len(data.Nodes) == 0 {
			r.moveAPIServer("", data.Version)
		}
	case *events.Command:
		r.command(e.Node, data)
	case *events.RolloutFinished:
		r.finished = true
	}
}

func (r *run) command(node string, cmd *events.Command) {
	result := &events.CommandResult{Command: cmd.ID, Kind: cmd.Kind, Epoch: cmd.Epoch, Status: events.CommandSucceeded}
	r.send(node, "", &events.CommandProgress{Command: cmd.ID})
	lasts, controlPlane := r.times.Kubelet, cmd.Kind == events.CommandUpgradeControlPlane
	if controlPlane {
		lasts = r.times.ControlPlane
	}
	r.after(lasts-1, func() {
		if controlPlane {
			r.moveAPIServer(node, cmd.Version)
			r.moveEtcd(node, cmd.Version)
		}
		if n := *r.state.Nodes[node]; cmd.Version != "" && (!controlPlane || r.state.DriverOf(node).Combined) {
			n.Kubelet = cmd.Version
			r.apply(cluster.Change{Node: &n})
		}
		result.Finished = r.now
		r.send(node, "", result)
		r.after(events.Duration(time.Nanosecond), func() {
			report := *r.state.Reports[node]
			report.Version, report.Heartbeat = r.state.Nodes[node].Kubelet, r.now
			r.apply(cluster.Change{Report: &report})
		})
	})
}

func (r *run) moveAPIServer(node, to string) {
	instances := slices.Clone(r.state.APIServers.Instances)
	for at := range instances {
		if instances[at].Node == node {
			instances[at].Version = to
		}
	}
	r.apply(cluster.Change{APIServers: &cluster.APIServers{Instances: instances}})
}

func (r *run) moveEtcd(node, to string) {
	if report := *r.state.Reports[node]; len(report.Components) > 0 {
		etcd := skew.EtcdAfter(r.state, node, version.Read(to))
		report.Components = []events.Component{{Name: events.Etcd, Version: etcd.String(), Ready: true}}
		r.apply(cluster.Change{Report: &report})
	}
}
