package witness

import (
	"maps"
	"slices"

	"github.com/refit-k8s/refit/internal/model/cluster"
)

// Availability summarises how many of one PDB's pods stayed available.
type Availability struct {
	// PDB is "namespace/name", and Terms is its limit, such as "maxUnavailable: 1".
	PDB, Terms string
	// Replicas and Desired, which is how many the PDB requires to be healthy, are the latest values.
	Replicas, Desired int
	// Lowest is the fewest Ready pods, not terminating, that were seen at once.
	// For a PDB that was created after Start, it counts from when the PDB was first satisfied.
	Lowest int
}

// Availability returns a line for each PDB seen since Start, in order.
func (w *Witness) Availability() []Availability {
	seen := slices.Concat(w.deployments.sightings(), w.statefulSets.sightings(), w.pods.sightings(), w.pdbs.sightings())
	slices.SortStableFunc(seen, func(a, b sighting) int { return a.time.Compare(b.time) })
	state, lines := cluster.New(), map[string]Availability{}
	for at, s := range seen {
		change := cluster.Trim(s.object)
		change.Gone = s.gone
		state.Apply(change)
		// Count only after all the objects of one listing are applied. The initial listings count as one.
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
		line := Availability{PDB: key, Terms: b.Terms(), Replicas: replicas, Desired: counted.Desired, Lowest: counted.Healthy}
		if old, known := lines[key]; known {
			line.Lowest = min(line.Lowest, old.Lowest)
		} else if !first && counted.Healthy < max(1, counted.Desired) {
			continue
		}
		lines[key] = line
	}
}
