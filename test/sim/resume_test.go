package sim

import (
	"slices"
	"strings"
	"testing"

	"github.com/refit-k8s/refit/events"
)

// A host that loses power in mid-install may boot the new kubelet, and still have a package unconfigured or unheld.
func TestAnInterruptedUpgradeIsRunToItsEndBeforeTheNodeIsUncordoned(t *testing.T) {
	const controlPlanes, workers = 3, 2
	for seed := range uint64(5) {
		run := Simulate(seed, Options{Workers: workers, PowerCuts: 2})
		if resumed := countResumed(t, seed, run.Logs[0]); len(run.Problems) > 0 || resumed != controlPlanes+workers {
			t.Errorf("seed %d: the upgrade was resumed on %d hosts, with the problems %q", seed, resumed, run.Problems)
		}
	}
}

func TestAnUpgradeThatIsInterruptedAgainAndAgainFailsWithThatCause(t *testing.T) {
	interruptions := 0
	for _, record := range Simulate(1, Options{Workers: 1, PowerCuts: 100}).Logs[0].Records {
		if record.Event == nil {
			continue
		}
		switch data := record.Event.Data.(type) {
		case *events.Command:
			if data.Kind == events.CommandUpgradeControlPlane {
				interruptions++
			}
		case *events.RolloutPaused:
			if interruptions != 3 || !strings.Contains(data.Reason, "the host lost power") {
				t.Errorf("after %d interruptions the rollout paused with %q", interruptions, data.Reason)
			}
			return
		}
	}
	t.Error("the rollout never paused")
}

func countResumed(t *testing.T, seed uint64, log *Log) (resumed int) {
	installs := []events.CommandKind{events.CommandUpgradeControlPlane, events.CommandUpgradeKubelet, events.CommandRollBackKubelet}
	unfinished, answered := map[string]bool{}, map[string]bool{}
	for _, record := range log.Records {
		if record.Event == nil {
			continue
		}
		switch node := record.Event.Node; data := record.Event.Data.(type) {
		case *events.CommandResult:
			if answered[data.Command] || !slices.Contains(installs, data.Kind) || data.Status == events.CommandRefused {
				continue
			}
			if unfinished[node] && data.Status == events.CommandSucceeded {
				resumed++
			}
			answered[data.Command], unfinished[node] = true, data.Status == events.CommandUnknown
		case *events.Instruction:
			unfinished[node] = unfinished[node] && data.Verb != events.VerbRelease
		case *events.NodeChanged:
			if data.Phase == events.PhaseReturning && unfinished[node] {
				t.Errorf("seed %d: %s was uncordoned with its upgrade unfinished", seed, node)
			}
		}
	}
	return resumed
}
