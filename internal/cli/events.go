package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/client"
	"github.com/refit-k8s/refit/internal/client/exit"
	"github.com/refit-k8s/refit/internal/model/calendar"
	"github.com/refit-k8s/refit/internal/nats/conn"
	"github.com/refit-k8s/refit/internal/render"
)

func (a *app) events() *cobra.Command {
	var f eventFilter
	var all, follow bool
	cmd := &cobra.Command{
		Use: "events [ROLLOUT]", Short: "Print or follow the log", Args: cobra.MaximumNArgs(1),
		Long: "Print the log of the latest rollout, or with --all, --since or --until that of any.\n" +
			"With -o json each event is a CloudEvent on a line of its own.",
		Example: "  refit events --follow\n  refit events --node w-1 --type drain,pod.removed\n" +
			"  refit events --since 2h --type rollout.finished -o json",
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := f.parse(time.Now()); err != nil {
				return exit.Usage.Wrap(err)
			}
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt)
			defer stop()
			if err := a.printEvents(ctx, optional(args), f, all, follow); ctx.Err() == nil {
				return err
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&follow, "follow", false, "keep printing new events")
	cmd.Flags().BoolVar(&all, "all", false, "show every rollout, and what happened between them")
	cmd.Flags().StringVar(&f.node, "node", "", "show only this node's events")
	cmd.Flags().StringSliceVar(&f.typeFlags, "type", nil, "show only these types, such as node.changed, or drain for all of its kind")
	cmd.Flags().StringVar(&f.sinceFlag, "since", "", "show events from this time on: 2h ago, 14:05:00, 2026-03-01 14:05:00, or RFC 3339")
	cmd.Flags().StringVar(&f.untilFlag, "until", "", "show events up to this time")
	cmd.MarkFlagsMutuallyExclusive("follow", "until")
	return cmd
}

func (a *app) printEvents(ctx context.Context, named string, f eventFilter, all, follow bool) error {
	s, err := a.client.Open(ctx)
	if err != nil {
		return err
	}
	defer s.Close()
	var r conn.Rollout
	if named != "" || (!all && f.sinceFlag+f.untilFlag == "") {
		if r, err = s.Pick(ctx, named); err != nil {
			return err
		}
	}
	queries := f.queries(r)
	f.rollout = r.ID
	if err := a.printStored(ctx, s, f, queries); err != nil || !follow {
		return err
	}
	if s.Embedded() {
		notify("No rollout is running from here, so there is nothing to follow.")
		return nil
	}
	if named == "" {
		f.rollout = "" // later rollouts are shown too
	}
	return a.printNew(ctx, s, f, queries)
}

// printStored merges the streams by time, and advances each query past what it has read.
func (a *app) printStored(ctx context.Context, s *client.Session, f eventFilter, queries []events.Query) error {
	var stored []events.Event
	for at, query := range queries {
		err := s.Replay(ctx, query, func(e events.Event) error {
			if queries[at].Sequence = e.Sequence + 1; f.wants(e) {
				stored = append(stored, e)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	slices.SortStableFunc(stored, func(x, y events.Event) int { return x.Time.Compare(y.Time) })
	for _, e := range stored {
		if err := a.printEvent(e); err != nil {
			return err
		}
	}
	if len(stored) == 0 {
		notify("No stored event matches.")
	}
	rejected, err := s.Rejected(ctx)
	if len(rejected) > 0 {
		last := rejected[len(rejected)-1]
		notify("%d unreadable messages are set aside in stream %s. The latest, on %s: %s",
			len(rejected), events.StreamRejected, last.Subject, last.Cause)
	}
	return err
}

func (a *app) printNew(ctx context.Context, s *client.Session, f eventFilter, queries []events.Query) error {
	var printing sync.Mutex
	var readers []func(context.Context) error
	for _, query := range queries {
		readers = append(readers, func(ctx context.Context) error {
			return s.Follow(ctx, query, func(e events.Event) error {
				printing.Lock()
				defer printing.Unlock()
				if !f.wants(e) {
					return nil
				}
				return a.printEvent(e)
			}, nil)
		})
	}
	return s.Read(ctx, readers...)
}

func (a *app) printEvent(e events.Event) error {
	switch a.output {
	case "json":
		return json.NewEncoder(os.Stdout).Encode(e)
	case "yaml":
		fmt.Println("---")
	}
	return a.print(e, func(p *render.Page) {
		p.Clock = time.DateTime
		p.Event(e)
	})
}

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
