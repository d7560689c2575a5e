package plan

import (
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/scheduler"
)

const (
	// podsPerPlan is how many pods the runs move in all. A larger cluster gets fewer runs: they cost more, and one pod's luck matters less.
	podsPerPlan         = 30_000
	fewestRuns, maxRuns = 2, 96
)

// simulateAll runs several placements side by side. The second is the unlucky one.
func simulateAll(start []cluster.Change, pods int, spec events.Spec, times Times) []*record {
	records := make([]*record, min(max(podsPerPlan/max(pods, 1), fewestRuns), maxRuns))
	var playing sync.WaitGroup
	cores := make(chan struct{}, runtime.GOMAXPROCS(0))
	for at := range records {
		cores <- struct{}{}
		playing.Go(func() {
			choice := scheduler.Choice{Rand: rand.New(rand.NewPCG(uint64(at), 0)), WorstCase: at == 1, Noisy: at%2 == 1}
			r := newRun(start, spec, vary(times, at), choice)
			r.simulate()
			r.took, r.typical = r.now.Sub(epoch), !choice.WorstCase
			records[at] = new(r.record)
			<-cores
		})
	}
	playing.Wait()
	return records
}

// vary changes which comes first, the end of an evicted pod or the start of its replacement, in some runs.
func vary(t Times, run int) Times {
	if run%3 == 2 {
		t.PodStart, t.PodStop = t.PodStop, t.PodStart
	}
	return t
}

// blocker is a blocker that a run has met. Which replica meets it is down to chance, so runs are compared by workload.
type blocker struct {
	workload string
	events.Finding
}

func (r *record) block(workload string, f events.Finding) {
	r.blockers = append(r.blockers, blocker{workload, f})
}

func workloadOf(p *cluster.Pod) string {
	if p.OwnerKind == "" {
		return p.Key()
	}
	return p.OwnerKind + " " + p.Namespace + "/" + p.OwnerName
}

// mergeRuns turns the runs' stops into findings. A workload that stops nine ordinary runs in ten is a blocker. So are the other stops
// of such a run if as many have others, as when room is short for one pod or another. The rest is down to the scheduler.
func mergeRuns(runs []*record) []events.Finding {
	always := func(met func(blocker) bool) bool {
		ordinary, spared := 0, 0
		for _, r := range runs {
			if r.typical {
				if ordinary++; !slices.ContainsFunc(r.blockers, met) {
					spared++
				}
			}
		}
		return 10*spared <= ordinary
	}
	witness := runs[max(0, slices.IndexFunc(runs, func(r *record) bool { return r.typical && len(r.blockers) > 0 }))]
	certain := map[string]bool{}
	for _, s := range witness.blockers {
		certain[s.workload] = certain[s.workload] || always(func(other blocker) bool { return other.workload == s.workload })
	}
	oneOrAnother := always(func(s blocker) bool { return !certain[s.workload] })
	findings, said := slices.Clone(runs[0].warnings), map[string]bool{}
	for _, s := range witness.blockers {
		if certain[s.workload] || oneOrAnother {
			findings, said[s.workload] = append(findings, s.Finding), true
		}
	}
	if len(said) > 0 {
		return findings // what else might go wrong depends on how these are mended
	}
	for _, r := range runs {
		for _, s := range r.blockers {
			if !said[s.workload] {
				s.Severity, s.Reason, s.Message = events.Warning, "PlacementDependent", "If the scheduler chooses badly: "+s.Message
				findings, said[s.workload] = append(findings, s.Finding), true
			}
		}
	}
	return findings
}
