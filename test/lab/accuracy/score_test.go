package accuracy

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/refit-k8s/refit/events"
)

// outcome is what the plan said of one cluster, and what then happened.
type outcome struct {
	Seed           uint64           `json:"seed"`
	MaxUnavailable int              `json:"maxUnavailable"`
	Feasible       bool             `json:"feasible"`
	Findings       []events.Finding `json:"findings"`
	// Stuck is why the real upgrade could not go on. It is empty if that ran to the end.
	Stuck string `json:"stuck,omitempty"`
}

// doubtful reports whether the plan carries a placement warning. A warning of downtime or preemption excuses nothing.
func (o outcome) doubtful() bool {
	return slices.ContainsFunc(o.Findings, func(f events.Finding) bool {
		return f.Reason == "PlacementDependent" || f.Reason == "NotModelled"
	})
}

// predictsStop is false for a plan whose only blocker is a preemption, which violates a PDB but does not stop the rollout.
func (o outcome) predictsStop() bool {
	onlyPreempts := slices.ContainsFunc(o.Findings, func(f events.Finding) bool { return f.Severity == events.Blocker }) &&
		!slices.ContainsFunc(o.Findings, func(f events.Finding) bool { return f.Severity == events.Blocker && f.Reason != "Preempted" })
	return !o.Feasible && !onlyPreempts
}

func (o outcome) clean() bool { return o.Feasible && !o.doubtful() }

func (o outcome) String() string {
	var reasons []string
	for _, f := range o.Findings {
		reasons = append(reasons, f.Severity+" "+f.Reason)
	}
	return fmt.Sprintf("plan: feasible %t %q; upgrade: %s", o.Feasible, slices.Compact(reasons), cmp.Or(o.Stuck, "ran to the end"))
}

func (o outcome) save(folder, dump string) error {
	text, err := json.MarshalIndent(o, "", "  ")
	name := filepath.Join(folder, fmt.Sprintf("%04d", o.Seed))
	return errors.Join(err, os.MkdirAll(folder, 0o755), os.WriteFile(name+".outcome.json", text, 0o644),
		os.WriteFile(name+".dump.json", []byte(dump), 0o644))
}

func loadOutcomes(folder string) ([]outcome, error) {
	files, err := filepath.Glob(filepath.Join(folder, "*.outcome.json"))
	outcomes := make([]outcome, len(files))
	for at, file := range files {
		text, readErr := os.ReadFile(file)
		err = errors.Join(err, readErr, json.Unmarshal(text, &outcomes[at]))
	}
	return outcomes, err
}

// score lists seeds by how their plans fared.
type score struct {
	all, stuck, blocked, doubtful, missed, falseBlockers []uint64
}

func scoreOf(outcomes []outcome) (s score) {
	for _, o := range outcomes {
		stuck := o.Stuck != ""
		for list, in := range map[*[]uint64]bool{
			&s.all: true, &s.stuck: stuck, &s.blocked: !o.Feasible, &s.doubtful: o.doubtful(), &s.missed: o.clean() && stuck,
			&s.falseBlockers: o.predictsStop() && !stuck,
		} {
			if in {
				*list = append(*list, o.Seed)
			}
		}
	}
	return s
}

func (s score) String() string {
	return fmt.Sprintf("%d clusters, of which %d got stuck and %d had a plan with a blocker\n"+
		"stuck with no warning: %d %v\nplacement warnings: %d %v\nfalse blockers: %d %v",
		len(s.all), len(s.stuck), len(s.blocked), len(s.missed), s.missed, len(s.doubtful), s.doubtful,
		len(s.falseBlockers), s.falseBlockers)
}

// check applies the targets. Shares round up, and two of them mean nothing for a few seeds, whose pods land by chance.
func (s score) check() (err error) {
	limit := func(seeds []uint64, percent int, what string) {
		if len(seeds) > (len(s.all)*percent+99)/100 {
			err = errors.Join(err, fmt.Errorf("more than %d%% %s: seeds %v", percent, what, seeds))
		}
	}
	limit(s.missed, 0, "got stuck with no warning")
	limit(s.falseBlockers, 5, "had a false blocker")
	if len(s.all) < 100 {
		return err
	}
	limit(s.doubtful, 10, "carry a placement warning")
	if share := 100 * len(s.stuck) / len(s.all); share < 35 || share > 65 {
		err = errors.Join(err, fmt.Errorf("%d%% of the clusters got stuck, and the figures count only if about half do", share))
	}
	return err
}

func TestScoreFailsPastEachTarget(t *testing.T) {
	doubt, downtime := []events.Finding{{Reason: "PlacementDependent"}}, []events.Finding{{Reason: "NoRoomForReplacement"}}
	for _, tc := range []struct {
		odd     outcome
		allowed int
		want    string
	}{
		{outcome{Feasible: true, Findings: downtime, Stuck: "w-1"}, 0, "stuck with no warning"},
		{outcome{Feasible: true, Findings: doubt, Stuck: "w-1"}, 10, "placement warning"},
		{outcome{}, 5, "false blocker"},
		{outcome{Stuck: "w-1"}, 15, "about half"},
	} {
		outcomes := append(slices.Repeat([]outcome{{Feasible: true}}, 50), slices.Repeat([]outcome{{Stuck: "w-1"}}, 50)...)
		copy(outcomes, slices.Repeat([]outcome{tc.odd}, tc.allowed))
		if err := scoreOf(outcomes).check(); err != nil {
			t.Errorf("with %d like %v: %v", tc.allowed, tc.odd, err)
		}
		outcomes[tc.allowed] = tc.odd
		if err := scoreOf(outcomes).check(); err == nil || !strings.Contains(err.Error(), tc.want) {
			t.Errorf("with one more like %v: got %v, want %q", tc.odd, err, tc.want)
		}
	}
}
