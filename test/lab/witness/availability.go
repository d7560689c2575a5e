package witness

import (
	"maps"
	"slices"

	"github.com/refit-k8s/refit/internal/model/cluster"
)

// Availability is how the pods under one budget fared.
type Availability struct {
	// Budget is "namespace/name", and Terms its rule, such as "maxUnavailable: 1".
	Budget, Terms string
	// Replicas and Demanded are as they last stood.
	Replicas, Demanded int
	// Lowest is the fewest Ready pods, not terminating, that were seen at once.
	// For a budget made since Start, it counts from when the budget was first met.
	Lowest int
}

// Availability returns a line for each budget seen since Start, in order.
func (w *Witness) Availability() []Availability {
	seen := slices.Concat(w.deployments.sightings(), w.statefulSets.sightings(), w.pods.sightings(), w.budgets.sightings())
	slices.SortStableFunc(seen, func(a, b sighting) int { return a.time.Compare(b.time) })
	state, lines := cluster.New(), map[string]Availability{}
	for at, s := range seen {
		change := cluster.Trim(s.object)
		change.Gone = s.gone
		state.Apply(change)
		// A listing is one moment, and the first ones are one together.
		if at+1 == len(seen) || (seen[at+1].time.After(w.start) && seen[at+1].time.After(s.time)) {
			tally(lines, state, !s.time.After(w.start))
		}
	}
	var all []Availability
	for _, key := range slices.Sorted(maps.Keys(lines)) {
		all = append(all, lines[key])
	}
	return all
}

func tally(lines map[string]Availability, state *cluster.State, first bool) {
	for key, b := range state.PDBs {
		counted, replicas := state.Recount(b), state.Replicas(state.PodsUnder(b))
		line := Availability{Budget: key, Terms: b.Terms(), Replicas: replicas, Demanded: counted.Desired, Lowest: counted.Healthy}
		if old, known := lines[key]; known {
			line.Lowest = min(line.Lowest, old.Lowest)
		} else if !first && counted.Healthy < max(1, counted.Desired) {
			continue
		}
		lines[key] = line
	}
}
