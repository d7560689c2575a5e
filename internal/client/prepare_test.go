package client

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/client/exit"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/plan"
	rollout "github.com/refit-k8s/refit/services/orchestrator/core"
)

// clusterAt returns a cluster whose API server runs 1.34.3. Each node has its own name as the label pool.
func clusterAt(kubelets map[string]string) *cluster.State {
	s := cluster.New()
	s.Apply(cluster.Change{APIServers: &cluster.APIServers{Given: true, Instances: []events.APIServerInstance{{Version: "1.34.3"}}}})
	for name, kubelet := range kubelets {
		n := &cluster.Node{Name: name, UID: name, Ready: true, Kubelet: kubelet, Labels: map[string]string{"pool": name}}
		s.Apply(cluster.Change{Node: n})
		s.Apply(cluster.Change{Listing: &cluster.Listing{Node: name}})
		s.Apply(cluster.Change{Report: &cluster.Report{Node: name, KubeletStatus: n.Status(nil)}})
	}
	return s
}

func TestHowAnUpgradeEndsBeforeItStarts(t *testing.T) {
	for name, test := range map[string]struct {
		target, kubelet string
		paused          bool
		approved        *plan.Plan
		status          exit.Status
		reason          string
	}{
		"nothing is left":            {"1.34.3", "v1.34.3", false, nil, exit.Done, "already run 1.34.3"},
		"only paused nodes are left": {"1.34.3", "v1.33.4", true, nil, exit.Partial, "left behind, in a paused pool: w-2"},
		"a downgrade":                {"1.33.4", "v1.33.4", false, nil, exit.Blocked, "would be a downgrade"},
		"more than was approved":     {"1.34.3", "v1.33.4", false, &plan.Plan{}, exit.Blocked, "now also needs kubelet 1.34.3 on w-2"},
	} {
		s := clusterAt(map[string]string{"w-1": "v1.34.3", "w-2": test.kubelet})
		s.Apply(cluster.Change{Pool: &events.Pool{Name: "db", Selector: "pool=w-2", Paused: test.paused}})
		parsed, err := rollout.Check(events.Spec{Kind: events.KindUpgrade, Target: test.target})
		must(t, err)
		outline, err := parsed.Outline(s, time.Now())
		must(t, err)
		p := &Prepared{spec: parsed.Spec}
		must(t, p.planUpgrade(parsed, s, outline, Request{Approved: test.approved}))
		if p.Result == nil || exit.OfOutcome(p.Result.Outcome) != test.status || !strings.Contains(p.Result.Reason, test.reason) {
			t.Errorf("%s: got %+v", name, p.Result)
		}
	}
}

func TestADrainIsSimulatedOnlyIfAPodThatLeavesOutranksAnother(t *testing.T) {
	parsed, err := rollout.Check(events.Spec{Kind: events.KindDrain, Nodes: []string{"w-1"}})
	must(t, err)
	for name, test := range map[string]struct {
		extra cluster.Pod
		want  bool
	}{
		"all are equal":              {cluster.Pod{Node: "w-1"}, false},
		"a higher one leaves":        {cluster.Pod{Node: "w-1", Priority: 1}, true},
		"a higher one is elsewhere":  {cluster.Pod{Node: "w-2", Priority: 1}, false},
		"a higher one is a mirror":   {cluster.Pod{Node: "w-1", Priority: 1, Mirror: true}, false},
		"a lower one is on any node": {cluster.Pod{Node: "w-2", Priority: -1}, true},
	} {
		s := clusterAt(map[string]string{"w-1": "v1.34.3", "w-2": "v1.34.3"})
		test.extra.Name, test.extra.UID, test.extra.OwnerKind = "extra", "extra", "ReplicaSet"
		s.Apply(cluster.Change{Pod: &test.extra})
		s.Apply(cluster.Change{Pod: &cluster.Pod{Name: "web", UID: "web", Node: "w-1", OwnerKind: "ReplicaSet"}})
		if got := mayPreempt(s, parsed.Rules, parsed.Spec.Nodes); got != test.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

func TestPendingRebootsNarrowTheSelection(t *testing.T) {
	s := clusterAt(map[string]string{"asks": "v1.34.3", "quiet": "v1.34.3", "agentless": "v1.34.3"})
	for node, pending := range map[string]bool{"asks": true, "quiet": false} {
		report := *s.ReportOf(node)
		report.Reporter, report.RebootPending = events.ReporterAgent, pending
		s.Apply(cluster.Change{Report: &report})
	}
	for named, want := range map[string]struct {
		nodes      []string
		incomplete bool
		status     exit.Status
	}{
		"":               {nodes: []string{"asks"}},
		"quiet":          {},
		"asks agentless": {nodes: []string{"asks"}, incomplete: true},
		"agentless":      {status: exit.Blocked},
		"absent":         {status: exit.Usage},
	} {
		spec := events.Spec{Kind: events.KindMaintain, Nodes: strings.Fields(named), Work: []events.Task{{Kind: events.CommandReboot}}}
		spec.IfRebootPending = true
		parsed, err := rollout.Check(spec)
		must(t, err)
		p := &Prepared{spec: parsed.Spec}
		if err = newClient(t).keepPendingReboots(p, parsed, s); statusOf(err) != want.status {
			t.Errorf("%q: %v", named, err)
		}
		if err != nil {
			continue
		}
		if !slices.Equal(p.spec.Nodes, want.nodes) || p.Incomplete != want.incomplete || (p.Result == nil) == (want.nodes == nil) {
			t.Errorf("%q: got %+v", named, p)
		}
	}
}
