package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/calendar"
	"github.com/refit-k8s/refit/internal/nats/conn"
)

// eventFilter selects events. A field that is not set selects all.
type eventFilter struct {
	rollout, node string
	// parse turns these flags into the fields below them.
	typeFlags            []string
	sinceFlag, untilFlag string
	types                []string
	since, until         time.Time
}

const typePrefix = "dev.refit."

func (f *eventFilter) parse(now time.Time) (err error) {
	f.node = nodeName(f.node)
	if _, err := (events.Event{Node: f.node, Data: &events.NodeChanged{}}).Subject(); err != nil {
		return fmt.Errorf("--node: %w", err)
	}
	for _, typed := range f.typeFlags {
		name := typePrefix + strings.TrimSuffix(strings.TrimPrefix(strings.ToLower(strings.TrimSpace(typed)), typePrefix), ".*")
		found := slices.DeleteFunc(events.Types(), func(t string) bool { return t != name && !strings.HasPrefix(t, name+".") })
		if f.types = append(f.types, found...); len(found) == 0 {
			return fmt.Errorf("there is no event type %q: use %s", typed, strings.Join(shortTypes(), ", "))
		}
	}
	var since, until calendar.Span
	if f.sinceFlag != "" {
		since, err = calendar.Before(f.sinceFlag, now)
	}
	if f.untilFlag != "" && err == nil {
		if until, err = calendar.Before(f.untilFlag, now); err == nil && until.End.Before(since.Start) {
			err = errors.New("--until is before --since: give both with their dates")
		}
	}
	f.since, f.until = since.Start, until.End
	return err
}

func shortTypes() []string {
	return strings.Split(strings.ReplaceAll(strings.Join(events.Types(), " "), typePrefix, ""), " ")
}

// isStatus reports whether only the latest event of a type is kept. Such events belong to no rollout, and are shown only if asked for.
func isStatus(name string) bool {
	return strings.HasSuffix(name, ".status") || name == typePrefix+"pool.changed"
}

func (f *eventFilter) wants(e events.Event) bool {
	status := isStatus(e.Type())
	return (f.rollout == "" || e.Rollout == f.rollout || status) && (f.node == "" || e.Node == f.node) &&
		(slices.Contains(f.types, e.Type()) || (f.types == nil && !status)) &&
		!e.Time.Before(f.since) && (f.until.IsZero() || e.Time.Before(f.until))
}

// queries returns a query for each stream, narrowed as far as subjects and times allow.
func (f *eventFilter) queries(r conn.Rollout) []events.Query {
	node, since := "*", r.Began
	if f.node != "" {
		node = events.NodeToken(f.node)
	}
	if f.since.After(since) {
		since = f.since
	}
	if !since.IsZero() {
		since = since.Add(-time.Minute) // the server's clock is not the sender's
	}
	queries := []events.Query{
		{Stream: events.StreamLog, Subjects: []string{"refit.log.*." + node + ".>", "refit.command." + node + ".>"}, Since: since},
		{Stream: events.StreamResults, Subjects: []string{"refit.result." + node + ".>"}, Since: since},
	}
	if slices.ContainsFunc(f.types, isStatus) {
		queries = append(queries, events.Query{Stream: events.StreamStatus})
	}
	return queries
}
