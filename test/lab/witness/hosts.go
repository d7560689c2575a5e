package witness

import (
	"maps"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/history/export"
	"github.com/refit-k8s/refit/internal/history/invariant"
	"github.com/refit-k8s/refit/test/lab/host"
	"github.com/refit-k8s/refit/test/lab/scenario"
)

// windDown is how long an operation whose agent was killed may keep running after the effect that Refit verifies.
const windDown = 500 * time.Millisecond

func versionFacts(changes []host.Change, s scenario.Scenario, start time.Time) timeline {
	expect := map[string]map[string]string{}
	for _, target := range s.Installable {
		if etcd, stated := s.Etcd[target]; stated {
			expect[target] = map[string]string{events.Etcd: etcd}
		}
	}
	var t timeline
	running, managed := map[string]map[string]string{}, true
	for _, c := range changes {
		if c.Component == host.Kubelet || c.Component == host.Boot {
			continue // the Node shows these
		}
		versions := map[string]string{}
		maps.Copy(versions, running[c.Node])
		versions[c.Component], running[c.Node] = c.To, versions
		managed = managed && c.Component != host.APIServer
		t.add(later(c.Time, start), invariant.Runs{Node: c.Node, Versions: versions, Expect: expect})
	}
	if managed {
		t.add(start, invariant.Serves{Versions: map[string]string{"a host outside the cluster": s.Version}})
	}
	return t
}

// operationFacts leaves out the operations that a test ran itself, which have no command id.
func operationFacts(operations []host.Operation, changes []host.Change, archives []*export.Log, start time.Time) timeline {
	var t timeline
	asked := commandsOf(archives)
	for _, op := range operations {
		if op.CommandID == "" || op.Start.Before(start) {
			continue
		}
		cmd := events.Command{
			ID: op.CommandID, Kind: events.CommandKind(op.Op), Version: op.Version, Action: op.Action, Expires: asked[op.CommandID].Expires,
		}
		t.add(op.Start, invariant.Began{Node: op.Node, Command: cmd, Hook: op.Op == host.Action && !asked[op.CommandID].Drained})
		if op.End.IsZero() {
			continue
		}
		end := invariant.Ended{Node: op.Node, Command: op.CommandID, Status: events.CommandSucceeded, Finished: restartIn(op, changes)}
		if op.Error != "" {
			end.Status = events.CommandFailed
		}
		t.add(later(op.Start, op.End.Add(-windDown)), end)
	}
	return t
}

// restartIn returns when an operation restarted the kubelet, or else when it began.
func restartIn(op host.Operation, changes []host.Change) time.Time {
	at := op.Start
	for _, c := range changes {
		if c.Node == op.Node && c.Component == host.Kubelet && !c.Time.After(op.End) {
			at = later(at, c.Time)
		}
	}
	return at
}
