// Package sim runs the real cores, their engine and the agent's core against a simulated
// cluster, NATS and hosts, on a virtual clock, with faults. A seed decides everything.
//
// faults.go and ambush.go inject the faults, and user.go asks for rollouts. The run is checked by
// internal/history/invariant, and by outcomes.go, blockers.go, pacing.go and advice.go for what the user is told.
//
// Nothing here may depend on the order of a map, or a seed would not reproduce its run.
package sim

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"time"

	"github.com/refit-k8s/refit/internal/history/export"
	"github.com/refit-k8s/refit/internal/history/invariant"
	"github.com/refit-k8s/refit/internal/runtime/decision"
	"github.com/refit-k8s/refit/internal/simulator"
	drain "github.com/refit-k8s/refit/services/drain/core"
	rollout "github.com/refit-k8s/refit/services/orchestrator/core"
	skewcore "github.com/refit-k8s/refit/services/skew/core"
)

// Run is one seed's run.
type Run struct {
	// Problems are the ways in which Refit broke its promises.
	Problems []string
	// Invariants is the checker's verdict on the simulated cluster and on the journals.
	Invariants invariant.Result
	// Logs are the rollouts' records, in the order of their requests.
	Logs []*Log
	// Seen counts the faults that were injected, the rare cases that were reached, and how the rollouts ended.
	Seen map[string]int
}

// Log is one rollout's record, as an export would hold it.
type Log struct {
	Rollout string
	Records []export.Record
}

// Export returns the log as a file.
func (l *Log) Export() []byte {
	var file bytes.Buffer
	w := export.NewWriter(&file, l.Rollout, "simulated")
	for _, r := range l.Records {
		_ = w.Write(r) // a buffer does not fail
	}
	_, _ = w.Close()
	return file.Bytes()
}

// Options change a run from what its seed alone would give.
type Options struct {
	// Trace is told of every fault, event and write.
	Trace io.Writer
	// Workers, if set, makes it one upgrade of that many, with no fault but a PDB that allows nothing for a time.
	Workers int
	// PowerCuts is how many of each host's first installs a power cut interrupts.
	PowerCuts int
	// Download is how much longer each host takes to stage a version. If it is set, the upgrade is of two minors.
	Download time.Duration
	// Trouble is what the scheduler says of a pod that it cannot place.
	Trouble string
	// Adopting has each new leader find decisions in its journals that it would not make, as after an upgrade of Refit.
	Adopting bool
}

// epoch is when every run starts.
var epoch = time.Date(2026, time.March, 1, 6, 0, 0, 0, time.UTC)

type sim struct {
	Run
	Options
	rand *rand.Rand
	simulator.Clock
	// faultsEnd is when the faults stop.
	faultsEnd time.Time
	// lastHarm is the time of the last fault that can make a node fail. lastUnschedulable is when a pod last found no node.
	lastHarm, lastUnschedulable time.Time
	// cues holds faults by the number of changes of phase after which they are injected. cueNode is the node of the latest.
	cues    map[int][]fault
	changes int
	cueNode string

	api
	streams
	prometheus
	services   []*service
	hosts      map[string]*host
	user       user
	facts      []invariant.Moment
	statements invariant.Statements
}

// Simulate runs a seed to its end.
func Simulate(seed uint64, options Options) (run Run) {
	s := &sim{Options: options, rand: rand.New(rand.NewPCG(seed, 0)), hosts: map[string]*host{}}
	s.Now, s.Seen = epoch, map[string]int{}
	defer func() {
		if cause := recover(); cause != nil {
			s.problem("panic: %v\n%s", cause, debug.Stack())
		}
		run = s.Run
	}()
	s.newLog()
	s.build()
	for _, role := range []decision.Role{skewcore.Role, drain.Role, rollout.Role} {
		s.services = append(s.services, &service{Role: role})
		s.elect(s.services[len(s.services)-1], 0)
	}
	s.After(2*time.Second, s.begin)
	s.planFaults()
	// A run that goes on for this many turns is a livelock.
	for turns := 200_000 + 5000*options.Workers; !s.user.done && len(s.Problems) == 0; turns-- {
		if turns == 0 {
			s.problem("the run never comes to rest")
		}
		s.Step()
	}
	s.checkInvariants()
	return s.Run
}

// upTo returns a random duration above zero.
func (s *sim) upTo(d time.Duration) time.Duration { return 1 + time.Duration(s.rand.Int64N(int64(d))) }

func (s *sim) oneIn(n int) bool { return s.rand.IntN(n) == 0 }

func pick[T any](s *sim, among ...T) T { return among[s.rand.IntN(len(among))] }

func (s *sim) trace(format string, args ...any) {
	if s.Trace != nil {
		_, _ = fmt.Fprintf(s.Trace, "%s  %s\n", s.Now.Format("15:04:05.000"), fmt.Sprintf(format, args...))
	}
}

func (s *sim) count(what string) {
	s.Seen[what]++
	s.trace("* %s", what)
}

// impact says whether a fault excuses the failure of a node.
type impact bool

const harmful, harmless impact = true, false

func (s *sim) countFault(what string, i impact) {
	if s.count(what); i == harmful {
		s.lastHarm = s.Now
	}
}

func (s *sim) problem(format string, args ...any) {
	s.Problems = append(s.Problems, s.Now.Format("15:04:05.000 ")+fmt.Sprintf(format, args...))
}

func (s *sim) fact(facts ...invariant.Fact) {
	for _, f := range facts {
		s.facts = append(s.facts, invariant.Moment{Time: s.Now, Fact: f})
	}
}

// checkInvariants checks the invariants on what happened in the simulated cluster, and on what the journals record.
func (s *sim) checkInvariants() {
	slices.SortStableFunc(s.facts, func(a, b invariant.Moment) int { return a.Time.Compare(b.Time) })
	s.Invariants = invariant.Check(invariant.FromCluster, s.facts)
	for _, log := range s.Logs {
		record := &export.Log{Rollout: log.Rollout}
		for _, r := range log.Records {
			_ = record.Add(r)
		}
		own := invariant.CheckLog(record)
		for at := range own.Violations {
			own.Violations[at].Message += " (by the journal)"
		}
		s.Invariants.Add(own)
	}
	for _, v := range s.Invariants.Violations {
		s.Problems = append(s.Problems, v.String())
	}
}
