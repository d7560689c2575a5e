package verify

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/refit-k8s/refit/internal/history/export"
	"github.com/refit-k8s/refit/internal/history/invariant"
	"github.com/refit-k8s/refit/internal/render"
)

// Verdict is what verifying a log found.
type Verdict struct {
	// Passed says that nothing was found wrong in what could be checked.
	Passed bool `json:"passed"`
	// Steps counts the journals' entries that were replayed, and Decisions the events and effects in them.
	Steps     int `json:"steps"`
	Decisions int `json:"decisions"`
	// Notes say what is wrong with the file, and what was not checked.
	Notes       []string     `json:"notes,omitempty"`
	Differences []Difference `json:"differences,omitempty"`
	// Violations are those of the invariants.
	Violations []string         `json:"violations,omitempty"`
	Invariants invariant.Result `json:"-"`
}

// Difference is a record that does not follow from the inputs before it.
type Difference struct {
	At       time.Time `json:"at"`
	Message  string    `json:"message"`
	Recorded string    `json:"recorded,omitempty"`
	Replayed string    `json:"replayed,omitempty"`
}

// Verify reads a file to its end.
func Verify(log *export.Reader) (Verdict, error) {
	v := NewVerifier(log.Rollout)
	if err := log.Each(v.Add); err != nil {
		return Verdict{}, err
	}
	verdict := v.Verdict(log.Whole())
	if verdict.Steps+len(verdict.Differences) == 0 && verdict.Invariants.Examined == (invariant.Result{}).Examined {
		why := slices.Concat([]string{"the log has nothing that can be verified."}, log.Notes(), verdict.Notes)
		return verdict, errors.New(strings.Join(why, " "))
	}
	verdict.Notes = append(log.Notes(), verdict.Notes...)
	// A gap fails the verdict, or tampering with a record until it is unreadable would hide the change.
	verdict.Passed = verdict.Passed && !log.HasGaps()
	return verdict, nil
}

// Write adds the verdict to a page.
func (v Verdict) Write(p *render.Page) {
	for _, note := range v.Notes {
		p.Line("%s", note)
	}
	p.Line("%d steps were decided again, with %d decisions. %d differ.", v.Steps, v.Decisions, len(v.Differences))
	for _, d := range v.Differences {
		p.Line("%s  %s", d.At.Local().Format(time.DateTime), d.Message)
		if d.Recorded != "" {
			p.Line("  recorded: %s", d.Recorded)
		}
		if d.Replayed != "" {
			p.Line("  replayed: %s", d.Replayed)
		}
	}
	p.Line("\n%s\n", v.Invariants)
	switch {
	case !v.Passed:
		p.Line("NOT VERIFIED.")
	case len(v.Notes) > 0:
		p.Line("Verified, as far as the notes above allow.")
	default:
		p.Line("Verified.")
	}
}
