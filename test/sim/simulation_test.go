package sim

import (
	"bytes"
	"flag"
	"fmt"
	"maps"
	"os"
	"reflect"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/refit-k8s/refit/internal/history/export"
	"github.com/refit-k8s/refit/internal/history/invariant"
	"github.com/refit-k8s/refit/internal/history/verify"
)

var (
	first     = flag.Uint64("first", 1, "the first seed")
	seeds     = flag.Uint64("seeds", 25, "how many seeds to run")
	trace     = flag.Bool("tell", false, "print all that happens")
	verifying = flag.Uint64("verify", 20, "in one of how many seeds the logs are also exported and verified")
	most      = flag.Int("failures", 3, "how many failing seeds to report before stopping")
)

func TestTheInvariantsHoldThroughAnyFaults(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(1600))
	var options Options
	if *trace {
		options.Trace = os.Stdout
	}
	var next, failures atomic.Int64
	var mu sync.Mutex
	var running sync.WaitGroup
	var total invariant.Result
	seen := map[string]int{}
	for range runtime.GOMAXPROCS(0) {
		running.Go(func() {
			for n := uint64(next.Add(1)); n <= *seeds && failures.Load() < int64(*most); n = uint64(next.Add(1)) {
				seed := *first + n - 1
				run := Simulate(seed, options)
				if seed%*verifying == 0 {
					run.Problems = append(run.Problems, verifyLog(run)...)
				}
				if len(run.Problems) > 0 {
					failures.Add(1)
					t.Errorf("seed %d: %s\n\tgo test ./test/sim -run Invariants -first %[1]d -seeds 1 -tell", seed, run.Problems[0])
				}
				mu.Lock()
				total.Add(run.Invariants)
				for what, times := range run.Seen {
					seen[what] += times
				}
				mu.Unlock()
			}
		})
	}
	running.Wait()
	for _, what := range slices.Sorted(maps.Keys(seen)) {
		t.Logf("%8d  %s", seen[what], what)
	}
	for _, i := range invariant.All() {
		if t.Logf("%8d  checks of %q", total.Examined[i], i.Name()); total.Examined[i] == 0 && *seeds >= 25 {
			t.Errorf("no seed put %q to the test", i.Name())
		}
	}
	for _, f := range faults {
		if seen[f.name] == 0 && *seeds >= 500 && !t.Failed() {
			t.Errorf("in no seed: %s", f.name)
		}
	}
}

// verifyLog takes each log through a file, and has the cores decide it again.
func verifyLog(run Run) (problems []string) {
	for _, log := range run.Logs {
		if !slices.ContainsFunc(log.Records, func(r export.Record) bool { return r.Entry != nil }) {
			continue // the log was lost before it began
		}
		file, err := export.Open(bytes.NewReader(log.Export()))
		var verdict verify.Verdict
		if err == nil {
			verdict, err = verify.Verify(file)
		}
		if err != nil || len(verdict.Differences) > 0 {
			problems = append(problems, fmt.Sprintf("%s does not verify: %v %+v", log.Rollout, err, verdict.Differences))
		}
	}
	return problems
}

func TestASeedGivesTheSameRunEveryTime(t *testing.T) {
	for seed := range uint64(10) {
		var once, again bytes.Buffer
		a, b := Simulate(seed, Options{Trace: &once}), Simulate(seed, Options{Trace: &again})
		if once.Len() == 0 || once.String() != again.String() || !reflect.DeepEqual(a.Seen, b.Seen) {
			t.Errorf("seed %d ran in two ways", seed)
		}
	}
}
