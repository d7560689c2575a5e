package sim

import "testing"

// Each new leader is told that its release would have decided otherwise, at whatever moment the faults bring that about.
func TestInvariantsHoldWhenEveryLeaderAdoptsTheRecordedDecisions(t *testing.T) {
	adoptions := 0
	for seed := *first; seed < *first+max(*seeds/4, 25); seed++ {
		run := Simulate(seed, Options{Adopting: true})
		if adoptions += run.Seen[adopted]; len(run.Problems) > 0 {
			t.Errorf("seed %d: %s", seed, run.Problems[0])
		}
	}
	if adoptions == 0 {
		t.Error("no leader adopted anything")
	}
}
