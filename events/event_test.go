package events

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"
	"time"
)

const cloudEvent = `{"specversion":"1.0","id":"e-2","source":"orchestrator","type":"dev.refit.node.changed","subject":"w-1.example.com",` +
	`"time":"2026-03-01T06:00:00Z","schemaversion":1,"rollout":"r-1","causeid":"e-1","datacontenttype":"application/json",` +
	`"data":{"phase":"drained","reason":"the node is empty"}}`

func TestAnEventIsAStructuredCloudEvent(t *testing.T) {
	want := Event{
		ID: "e-2", Source: "orchestrator", Time: time.Date(2026, 3, 1, 6, 0, 0, 0, time.UTC),
		Node: "w-1.example.com", Rollout: "r-1", Cause: "e-1",
		Data: &NodeChanged{Phase: PhaseDrained, Reason: "the node is empty"},
	}
	if text, err := json.Marshal(want); err != nil || string(text) != cloudEvent {
		t.Errorf("wrote %s, %v", text, err)
	}
	withNewFields := strings.NewReplacer(`"id"`, `"traceparent":"t","id"`, `"phase"`, `"mood":[1],"phase"`).Replace(cloudEvent)
	got, err := Decode("refit.log.r-1.w-1_example_com.node.changed", []byte(withNewFields))
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("read %+v, %v", got, err)
	}
}

func TestAnIncompleteEventIsNotWritten(t *testing.T) {
	for _, e := range []Event{{}, {Data: &Pool{}}, New("", &Pool{}), New("cli", nil), New("cli", (*Pool)(nil))} {
		if _, err := e.MarshalJSON(); err == nil || !strings.Contains(err.Error(), "events.New") {
			t.Errorf("%+v gave %v", e, err)
		}
	}
}

func TestSubjects(t *testing.T) {
	for want, e := range map[string]Event{
		"refit.status.a_b.kubelet":           {Node: "a.b", Data: &KubeletStatus{}},
		"refit.status.a.pods.1":              {Node: "a", Data: &PodStatus{Page: 1, Pages: 2}},
		"refit.cluster.status":               {Data: &ClusterStatus{}},
		"refit.cluster.pool.gpu_eu":          {Data: &Pool{Name: "gpu.eu"}},
		"refit.command.a.reboot":             {Node: "a", Rollout: "r", Data: &Command{Kind: CommandReboot}},
		"refit.log.r.a.command.sent":         {Node: "a", Rollout: "r", Data: &Command{Kind: CommandManual}},
		"refit.result.a.progress":            {Node: "a", Data: &CommandProgress{}},
		"refit.result.a.finished":            {Node: "a", Data: &CommandResult{}},
		"refit.log.r._.rollout.started":      {Rollout: "r", Data: &RolloutStarted{}},
		"refit.log._._.versions.changed":     {Data: &VersionsChanged{}},
		"refit.log.r.a.instruction.answered": {Node: "a", Rollout: "r", Data: &InstructionAnswered{}},
	} {
		if got, err := e.Subject(); got != want || err != nil {
			t.Errorf("want %s, got %s, %v", want, got, err)
		}
	}
}

func TestWhatCannotBeInASubjectIsRefused(t *testing.T) {
	for want, all := range map[string][]Event{
		"is not a node name": {
			{Node: "a_b", Data: &NodeChanged{}}, {Node: "a b", Data: &NodeChanged{}}, {Node: "*", Data: &NodeChanged{}},
			{Node: "a\n", Data: &NodeChanged{}}, {Node: strings.Repeat("a", 254), Data: &NodeChanged{}},
		},
		"is not a rollout id":      {{Rollout: "a.b", Data: &NodeChanged{}}, {Rollout: ">", Data: &NodeChanged{}}},
		"is not a kind of command": {{Node: "a", Data: &Command{}}, {Node: "a", Data: &Command{Kind: "re.boot"}}},
		"is not a pool name":       {{Data: &Pool{Name: "GPU"}}},
		"is no page of pods":       {{Node: "a", Data: &PodStatus{}}, {Node: "a", Data: &PodStatus{Pages: MaxPodPages + 1}}},
		"must name its node":       {{Data: &KubeletStatus{}}, {Data: &Command{Kind: CommandReboot}}, {Data: &CommandResult{}}},
		"no data":                  {{}},
	} {
		for _, e := range all {
			if subject, err := e.Subject(); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%+v: want %q, got %q, %v", e, want, subject, err)
			}
		}
	}
}

func TestADurationIsText(t *testing.T) {
	var options DrainOptions
	if err := json.Unmarshal([]byte(`{"timeout":"30m"}`), &options); err != nil {
		t.Fatal(err)
	}
	if text, _ := json.Marshal(options); string(text) != `{"timeout":"30m0s"}` {
		t.Errorf("got %s", text)
	}
	if err := json.Unmarshal([]byte(`{"timeout":"30"}`), &options); err == nil {
		t.Error("a duration with no unit was read")
	}
}
