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

// PatchNode implements [simulator.Cluster].
func (r *run) PatchNode(e *decision.PatchNode) {
	n := *r.state.Nodes[e.Node]
	n.Managed = e.To
	if r.apply(cluster.Change{Node: &n}); e.From.Cordoned && !e.To.Cordoned {
		r.uncordoned(n.Name)
	}
}

// react answers a core's event in place of the skew service, the agents, and the provider of a managed control plane.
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

// command has an agent succeed after the assumed time. The heartbeat that verifies the node must be later than the result.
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
		result.Finished = r.Now
		r.send(node, "", result)
		r.after(events.Duration(time.Nanosecond), func() {
			report := *r.state.Reports[node]
			report.Version, report.Heartbeat = r.state.Nodes[node].Kubelet, r.Now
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
