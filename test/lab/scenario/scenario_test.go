package scenario_test

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/refit-k8s/refit/test/lab/host"
	"github.com/refit-k8s/refit/test/lab/scenario"
	"github.com/refit-k8s/refit/test/lab/scenarios"
)

func TestDemoReadsTheSameWithBOMAndCRLF(t *testing.T) {
	plain, err := scenario.Parse(scenarios.Demo)
	if err != nil {
		t.Fatal(err)
	}
	if got := strings.Join(plain.Nodes[0].NodeNames(), " "); got != "cp-1 cp-2 cp-3" {
		t.Errorf("the control-plane nodes are %s", got)
	}
	windows, err := scenario.Parse([]byte("\ufeff" + strings.ReplaceAll(string(scenarios.Demo), "\n", "\r\n")))
	if err != nil || !reflect.DeepEqual(plain, windows) {
		t.Errorf("got %+v, %v; want %+v", windows, err, plain)
	}
}

const oneWorker = "version: 1.34.3\nnodes: [{count: 1}]\n"

func TestFaultIsRead(t *testing.T) {
	s, err := scenario.Parse([]byte(oneWorker + "faults: [{node: w-1, op: reboot, kind: late, for: 3s, times: 1}]"))
	want := []scenario.Fault{{Node: "w-1", Fault: host.Fault{Op: host.Reboot, Kind: host.Late, For: 3 * time.Second, Times: 1}}}
	if err != nil || !reflect.DeepEqual(s.Faults, want) {
		t.Errorf("got %+v, %v; want %+v", s.Faults, err, want)
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for _, c := range []struct{ text, want string }{
		{"", "version:"},
		{"version: 1.30", `"1.30" is not an exact`},
		{"version: 1.34.3\nnodes: [{count: 1, zone: a}]", "line 2: field zone not found"},
		{"version: 1.34.3\nnodes: [{count: 1}, {count: 2}]", "already a node w-1"},
		{"version: 1.34.3\nnodes: [{count: 1, memory: lots}]", `memory "lots"`},
		{oneWorker + "---\n" + oneWorker, "one YAML document"},
		{oneWorker + "timings: {lease: 10s, nodeGrace: 5s}", "nodeGrace"},
		{oneWorker + "faults: [{node: w-2, op: stage, kind: fail}]", `no node "w-2"`},
		{oneWorker + "faults: [{node: w-1, op: stage, kind: slow}]", "needs a duration"},
		{oneWorker + "faults: [{node: w-1, op: upgrade-control-plane, kind: fail}]", "not a control-plane node"},
		{oneWorker + "workloads: [{name: web, budget: {}}]", "Deployment default/web: its budget needs exactly one"},
	} {
		if _, err := scenario.Parse([]byte(c.text)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("parsing %q: got %v, want an error with %q", c.text, err, c.want)
		}
	}
}
