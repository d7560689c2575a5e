package timeline

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/refit-k8s/refit/internal/history/export"
	"github.com/refit-k8s/refit/internal/model/calendar"
)

var errReached = errors.New("the time is reached")

// Read builds the timeline of an exported log: all of it, or up to a time in a form that [calendar.After] accepts.
func Read(log *export.Reader, until string) (*Timeline, error) {
	s := New(log.Rollout)
	var stop calendar.Span
	err := log.Each(func(r export.Record) (err error) {
		if until != "" && s.Revision == 0 {
			if stop, err = calendar.After(until, r.At); err != nil {
				return fmt.Errorf("--at: %w", err)
			}
			if !stop.End.After(r.At) {
				return fmt.Errorf("--at %s is before the rollout, which was asked for at %s", until, r.At.Local().Format(dated))
			}
		}
		if until != "" && !r.At.Before(stop.End) {
			return errReached
		}
		s.Add(r)
		return nil
	})
	switch s.Notes = log.Notes(); {
	case errors.Is(err, errReached):
		s.Now = slices.MaxFunc([]time.Time{s.Now, stop.Start}, time.Time.Compare)
	case err != nil:
		return nil, err
	case s.Revision == 0:
		return nil, errors.New(strings.Join(append([]string{"the log has no record to replay."}, s.Notes...), " "))
	case stop.Start.After(s.Now):
		end, asked := s.Now.Local().Format(dated), stop.Start.Local().Format(dated)
		s.Notes = append(s.Notes, fmt.Sprintf("The log ends at %s, before %s.", end, asked))
	}
	return s, nil
}
