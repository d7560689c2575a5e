package plan

import (
	"math/rand/v2"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/scheduler"
)

const (
	// podsPerPlan is how many pods the runs move in all.
	// A larger cluster gets fewer runs: they cost more, and where one pod lands matters less.
	podsPerPlan         = 30_000
	fewestRuns, maxRuns = 2, 96
)

// simulateAll simulates the rollout several times in parallel. In the second run the scheduler makes the worst choices.
func simulateAll(start []cluster.Change, pods int, spec events.Spec, times Times) []*record {
	records := make([]*record, min(max(podsPerPlan/max(pods, 1), fewestRuns), maxRuns))
	var runs errgroup.Group
	runs.SetLimit(runtime.GOMAXPROCS(0))
	for at := range records {
		runs.Go(func() error {
			choice := scheduler.Choice{Rand: rand.New(rand.NewPCG(uint64(at), 0)), WorstCase: at == 1, Noisy: at%2 == 1}
			r := newRun(start, spec, vary(times, at), choice)
			r.simulate()
			r.took, r.typical = r.Now.Sub(epoch), !choice.WorstCase
			records[at] = new(r.record)
			return nil
		})
	}
	_ = runs.Wait() // no run fails
	return records
}

// vary changes which comes first, the end of an evicted pod or the start of its replacement, in some runs.
func vary(t Times, run int) Times {
	if run%3 == 2 {
		t.PodStart, t.PodStop = t.PodStop, t.PodStart
	}
	return t
}

// blocker is a finding that stopped a run. Which replica causes it is down to chance, so runs are compared by workload.
type blocker struct {
	workload string
	events.Finding
}

// block records a finding as a blocker, whatever its severity was.
func (r *record) block(workload string, f events.Finding) {
	f.Severity = events.Blocker
	r.blockers = append(r.blockers, blocker{workload, f})
}

func workloadOf(p *cluster.Pod) string {
	if p.OwnerKind == "" {
		return p.Key()
	}
	return p.OwnerKind + " " + p.Namespace + "/" + p.OwnerName
}

// mergeRuns turns the runs' blockers into findings. A workload that stops nine typical runs in ten is a blocker of the plan.
// If as many runs are stopped by one workload or another, as when capacity is short, those of one run stand for all.
// Any other blocker depends on the scheduler's choices, and becomes a warning.
func mergeRuns(runs []*record) []events.Finding {
	always := func(met func(blocker) bool) bool {
		typical, passed := 0, 0
		for _, r := range runs {
			if r.typical {
				if typical++; !slices.ContainsFunc(r.blockers, met) {
					passed++
				}
			}
		}
		return 10*passed <= typical
	}
	example := runs[max(0, slices.IndexFunc(runs, func(r *record) bool { return r.typical && len(r.blockers) > 0 }))]
	certain := map[string]bool{}
	for _, s := range example.blockers {
		certain[s.workload] = certain[s.workload] || always(func(other blocker) bool { return other.workload == s.workload })
	}
	oneOrAnother := always(func(s blocker) bool { return !certain[s.workload] })
	findings, reported := slices.Clone(runs[0].warnings), map[string]bool{}
	for _, s := range example.blockers {
		if certain[s.workload] || oneOrAnother {
			findings, reported[s.workload] = append(findings, s.Finding), true
		}
	}
	if len(reported) > 0 {
		return findings // what else might go wrong depends on how these are fixed
	}
	for _, r := range runs {
		for _, s := range r.blockers {
			if !reported[s.workload] {
				s.Severity, s.Reason, s.Message = events.Warning, "PlacementDependent", "If the scheduler chooses badly: "+s.Message
				findings, reported[s.workload] = append(findings, s.Finding), true
			}
		}
	}
	return findings
}
