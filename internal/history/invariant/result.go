package invariant

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

type Invariant int

const (
	NoEarlyUncordon Invariant = iota + 1
	NoEarlyWork
	NoSkewViolation
	ReportsAreTrue
	PDBsHold
	UnavailableNodesCount
	AtMostOnce
	OwnChangesOnly
	NoSilentWait
)

var names = [...]string{
	NoEarlyUncordon: "no early uncordon", NoEarlyWork: "no early work", NoSkewViolation: "no skew violation",
	ReportsAreTrue: "reports are true", PDBsHold: "PDBs hold", UnavailableNodesCount: "every unavailable node counts",
	AtMostOnce: "at most once", OwnChangesOnly: "only our own changes", NoSilentWait: "no silent wait",
}

// All returns the invariants in order.
func All() []Invariant {
	var all []Invariant
	for i := NoEarlyUncordon; i <= NoSilentWait; i++ {
		all = append(all, i)
	}
	return all
}

func (i Invariant) Name() string { return names[i] }

type Violation struct {
	Invariant Invariant
	// Object is a node, a pod, a workload, a component or a rollout.
	Object  string
	Time    time.Time
	Message string
}

func (v Violation) String() string {
	at := v.Time.UTC().Format("15:04:05.000")
	return fmt.Sprintf("invariant %d (%s): %s at %s: %s", v.Invariant, v.Invariant.Name(), v.Object, at, v.Message)
}

type Result struct {
	Violations []Violation
	// Examined counts what each invariant judged, so that a vacuous pass shows. Index it by [Invariant].
	Examined [NoSilentWait + 1]int
}

// Add takes in the verdict on another timeline.
func (r *Result) Add(other Result) {
	r.Violations = append(r.Violations, other.Violations...)
	for i, n := range other.Examined {
		r.Examined[i] += n
	}
}

func (r Result) Of(i Invariant) []Violation {
	return slices.DeleteFunc(slices.Clone(r.Violations), func(v Violation) bool { return v.Invariant != i })
}

// Err lists the violations, or is nil.
func (r Result) Err() (err error) {
	for _, v := range r.Violations {
		err = errors.Join(err, errors.New(v.String()))
	}
	return err
}

// String gives a line for each invariant, and one for each violation.
func (r Result) String() string {
	var lines []string
	for _, i := range All() {
		verdict := "holds"
		if n := len(r.Of(i)); n > 0 {
			verdict = fmt.Sprintf("%d VIOLATED", n)
		} else if r.Examined[i] == 0 {
			verdict = "not exercised"
		}
		lines = append(lines, fmt.Sprintf("%d. %-29s %-13s (%d examined)", i, i.Name(), verdict, r.Examined[i]))
	}
	for _, v := range r.Violations {
		lines = append(lines, v.String())
	}
	return strings.Join(lines, "\n")
}
