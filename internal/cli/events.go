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
	"github.com/refit-k8s/refit/internal/model/calendar"
	"github.com/refit-k8s/refit/internal/nats/conn"
	"github.com/refit-k8s/refit/internal/render"
)

// eventFilter picks events. A field that is not set picks all.
type eventFilter struct {
	rollout, node string
	types         []string
	since, until  time.Time
}

type eventFlags struct {
	node, since, until string
	types              []string
	all, follow        bool
}

func (a *app) events() *cobra.Command {
	var flags eventFlags
	cmd := &cobra.Command{
		Use: "events [ROLLOUT]", Short: "Print or follow the log", Args: cobra.MaximumNArgs(1), ValidArgsFunction: a.completeRollouts,
		Long: "Print the log of the latest rollout, or with --all, --since or --until that of any.\n" +
			"With -o json each event is a CloudEvent on a line of its own.",
		Example: "  refit events --follow\n  refit events --node w-1 --type drain,pod.removed\n  refit events --since 2h --type rollout.finished -o json",
		RunE: func(cmd *cobra.Command, args []string) error {
			f, err := flags.filter(time.Now())
			if err != nil {
				return usage(err)
			}
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt)
			defer stop()
			if err := a.printEvents(ctx, optional(args), flags, f); ctx.Err() == nil {
				return err
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&flags.follow, "follow", false, "go on with new events")
	cmd.Flags().BoolVar(&flags.all, "all", false, "take every rollout, and what happened between them")
	cmd.Flags().StringVar(&flags.node, "node", "", "take only this node's events")
	cmd.Flags().StringSliceVar(&flags.types, "type", nil, "take only these types, such as node.changed, or drain for all of its kind")
	cmd.Flags().StringVar(&flags.since, "since", "", "take events from this time on: 2h ago, 14:05:00, 2026-03-01 14:05:00, or RFC 3339")
	cmd.Flags().StringVar(&flags.until, "until", "", "take events up to this time")
	cmd.MarkFlagsMutuallyExclusive("follow", "until")
	return cmd
}

const typePrefix = "dev.refit."

func (flags eventFlags) filter(now time.Time) (f eventFilter, err error) {
	f.node = nodeName(flags.node)
	if _, err := (events.Event{Node: f.node, Data: &events.NodeChanged{}}).Subject(); err != nil {
		return f, fmt.Errorf("--node: %w", err)
	}
	for _, typed := range flags.types {
		name := typePrefix + strings.TrimSuffix(strings.TrimPrefix(strings.ToLower(strings.TrimSpace(typed)), typePrefix), ".*")
		found := slices.DeleteFunc(events.Types(), func(t string) bool { return t != name && !strings.HasPrefix(t, name+".") })
		if f.types = append(f.types, found...); len(found) == 0 {
			return f, fmt.Errorf("there is no event type %q: use %s", typed, strings.Join(shortTypes(), ", "))
		}
	}
	var since, until calendar.Span
	if flags.since != "" {
		since, err = calendar.Before(flags.since, now)
	}
	if flags.until != "" && err == nil {
		if until, err = calendar.Before(flags.until, now); err == nil && until.End.Before(since.Start) {
			err = errors.New("--until is before --since: give both with their dates")
		}
	}
	f.since, f.until = since.Start, until.End
	return f, err
}

func shortTypes() []string {
	return strings.Split(strings.ReplaceAll(strings.Join(events.Types(), " "), typePrefix, ""), " ")
}

// isStatus is true of the types of which only the latest is kept. They belong to no rollout, and are shown only if asked for.
func isStatus(name string) bool {
	return strings.HasSuffix(name, ".status") || name == typePrefix+"pool.changed"
}

func (f eventFilter) wants(e events.Event) bool {
	status := isStatus(e.Type())
	return (f.rollout == "" || e.Rollout == f.rollout || status) && (f.node == "" || e.Node == f.node) &&
		(slices.Contains(f.types, e.Type()) || (f.types == nil && !status)) &&
		!e.Time.Before(f.since) && (f.until.IsZero() || e.Time.Before(f.until))
}

// queries has the server leave out what it can.
func (f eventFilter) queries(r conn.Rollout) []events.Query {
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

func (a *app) printEvents(ctx context.Context, named string, flags eventFlags, f eventFilter) error {
	s, err := a.open(ctx)
	if err != nil {
		return err
	}
	defer s.close()
	var r conn.Rollout
	if named != "" || (!flags.all && flags.since+flags.until == "") {
		if r, err = s.pick(ctx, named); err != nil {
			return err
		}
	}
	queries := f.queries(r)
	f.rollout = r.ID
	if err := a.printStored(ctx, s, f, queries); err != nil || !flags.follow {
		return err
	}
	if s.server != nil {
		say("No rollout is running from here, so there is nothing to follow.")
		return nil
	}
	if named == "" {
		f.rollout = "" // the rollouts to come are shown too
	}
	return a.printNew(ctx, s, f, queries)
}

// printStored merges the streams by time, and moves each query on to what comes next.
func (a *app) printStored(ctx context.Context, s *session, f eventFilter, queries []events.Query) error {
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
		say("No stored event matches.")
	}
	rejected, err := s.Rejected(ctx)
	if len(rejected) > 0 {
		last := rejected[len(rejected)-1]
		say("%d unreadable messages are set aside in stream %s. The latest, on %s: %s", len(rejected), events.StreamRejected, last.Subject, last.Cause)
	}
	return err
}

func (a *app) printNew(ctx context.Context, s *session, f eventFilter, queries []events.Query) error {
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
	return s.whileOpen(ctx, readers...)
}

func (a *app) printEvent(e events.Event) error {
	switch a.output {
	case "json":
		return json.NewEncoder(os.Stdout).Encode(e)
	case "yaml":
		fmt.Println("---")
	}
	return show(a, e, func(p *render.Page) {
		p.Clock = time.DateTime
		p.Event(e)
	})
}
