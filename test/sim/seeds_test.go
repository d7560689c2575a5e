package sim

import (
	"encoding/json"
	"flag"
	"os"
	"slices"
	"testing"
)

var (
	update = flag.Bool("update", false, "replace each seed in testdata that no longer reaches its case")
	limit  = flag.Uint64("limit", 2000, "how many seeds to search for one that reaches a case")
)

// storedSeeds reads the seeds of the named cases. With -update, it writes the map back when the test ends.
func storedSeeds(t *testing.T, file string, cases []string) map[string]uint64 {
	var all map[string]uint64
	text, err := os.ReadFile(file)
	if err == nil {
		err = json.Unmarshal(text, &all)
	}
	if err != nil {
		t.Fatal(err)
	}
	seeds := map[string]uint64{}
	for _, name := range cases {
		seeds[name] = all[name]
	}
	if *update {
		t.Cleanup(func() {
			text, _ := json.MarshalIndent(seeds, "", "  ") // a map of numbers always encodes
			if err := os.WriteFile(file, append(text, '\n'), 0o600); err != nil {
				t.Error(err)
			}
		})
	}
	return seeds
}

// rareCases are keys of Run.Seen that the default number of seeds seldom reaches.
var rareCases = []string{
	"a rollout is at rest: PoolLimit",
	"a rollout is at rest: PoolPaused",
	"a node joins that is too old for the hop",
	"a node is put back in the queue",
	"the log is lost",
}

// A change to the simulation or to a core can turn a seed into another run, in which it would pass and test nothing.
func TestEachRareSeedReachesItsCaseAndPasses(t *testing.T) {
	stored := storedSeeds(t, "testdata/rare-seeds.json", rareCases)
	var stale []string
	// check reports whether a seed reaches a case, and stores it if so.
	check := func(name string, seed uint64, run Run) bool {
		if run.Seen[name] == 0 {
			return false
		}
		if stored[name] = seed; len(run.Problems) > 0 {
			t.Errorf("seed %d: %s", seed, run.Problems[0])
		}
		return true
	}
	for _, name := range rareCases {
		if !check(name, stored[name], Simulate(stored[name], Options{})) {
			stale = append(stale, name)
		}
	}
	for seed := uint64(1); *update && len(stale) > 0 && seed <= *limit; seed++ {
		run := Simulate(seed, Options{})
		stale = slices.DeleteFunc(stale, func(name string) bool { return check(name, seed, run) })
	}
	for _, name := range stale {
		t.Errorf("seed %d no longer reaches %q: run go test ./test/sim -run RareSeed -update", stored[name], name)
	}
}
