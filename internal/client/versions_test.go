package client

import (
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/nats/conn"
	"github.com/refit-k8s/refit/internal/plan"
	rollout "github.com/refit-k8s/refit/services/orchestrator/core"
)

// The agents are simulated. They report after the cluster was read, and each is still looking when it is first asked.
func TestAnUpgradeWaitsForNewAgentsAndPinsWhatTheyFind(t *testing.T) {
	ctx, s := installed(t)
	state := cluster.New()
	state.Apply(cluster.Change{Workload: &cluster.Workload{Kind: "DaemonSet"}})
	var asked sync.Map
	for node, patches := range map[string][]int{"cp": {5, 4, 3}, "w": {4, 3}} {
		n := &cluster.Node{Name: node, UID: node, Ready: true, Kubelet: "v1.32.3", ControlPlane: node == "cp"}
		labels := map[string]string{cluster.PartLabel: "agent"}
		pod := &cluster.Pod{Name: node, UID: node, Node: node, OwnerKind: "DaemonSet", Labels: labels}
		state.Apply(cluster.Change{Node: n})
		state.Apply(cluster.Change{Pod: pod})
		state.Apply(cluster.Change{Report: &cluster.Report{Node: node, KubeletStatus: n.Status(nil)}})
		status := n.Status(nil)
		status.Reporter, status.Driver = events.ReporterAgent, &events.Driver{Name: "kubeadm", FindsVersions: true}
		e := events.New("agent", &status)
		e.Node = node
		must(t, s.Publish(ctx, e))
		_, err := s.Conn.Subscribe(conn.PingSubject(node), func(m *nats.Msg) {
			var q conn.Question
			var answer conn.Answer
			_ = json.Unmarshal(m.Data, &q) // the minor 0 would fail the test
			if _, again := asked.LoadOrStore(node+q.ID, true); again {
				answer.Offer = &cluster.Offer{}
				for _, patch := range patches {
					answer.Offer.Versions = append(answer.Offer.Versions, fmt.Sprintf("1.%d.%d", q.Minor, patch))
				}
			}
			text, _ := json.Marshal(answer)
			_ = m.Respond(text)
		})
		must(t, err)
	}
	spec := events.Spec{Kind: events.KindUpgrade, Target: "1.34", Drain: events.DrainOptions{IgnoreDaemonSets: true}}
	parsed, err := rollout.Check(spec)
	must(t, err)
	must(t, s.awaitAgents(ctx, parsed, state))
	must(t, s.FindVersions(ctx, parsed, state))
	plan, err := plan.Simulate(state, spec, plan.Times{})
	must(t, err)
	spec = pin(spec, plan)
	if !plan.Feasible || spec.Target != "1.34.4" || !slices.Equal(spec.Via, []string{"1.33.4", "1.34.4"}) {
		t.Errorf("the rollout would go to %s via %v: %+v", spec.Target, spec.Via, plan.Findings)
	}
}
