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

var errFarEnough = errors.New("the time is reached")

// Read tells a file's story: all of it, or up to a time as [calendar.After] reads it.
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
			return errFarEnough
		}
		s.Add(r)
		return nil
	})
	switch s.Notes = log.Notes(); {
	case errors.Is(err, errFarEnough):
		s.Now = slices.MaxFunc([]time.Time{s.Now, stop.Start}, time.Time.Compare)
	case err != nil:
		return nil, err
	case s.Revision == 0:
		return nil, errors.New(strings.Join(append([]string{"the log has no record to replay."}, s.Notes...), " "))
	case stop.Start.After(s.Now):
		s.Notes = append(s.Notes, fmt.Sprintf("The log ends at %s, before %s.", s.Now.Local().Format(dated), stop.Start.Local().Format(dated)))
	}
	return s, nil
}
