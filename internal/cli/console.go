package cli

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/history/export"
	"github.com/refit-k8s/refit/internal/history/timeline"
	"github.com/refit-k8s/refit/internal/history/web"
	"github.com/refit-k8s/refit/internal/nats/conn"
	"github.com/refit-k8s/refit/internal/render"
)

type consoleResult struct {
	URL string `json:"url"`
}

func (a *app) console() *cobra.Command {
	var port uint16
	cmd := &cobra.Command{
		Use: "console [ROLLOUT]", Short: "Follow the latest rollout in a browser", Args: cobra.MaximumNArgs(1), ValidArgsFunction: a.completeRollouts,
		Long: "Serve a read-only page on this machine, which follows the latest rollout and those to come, until Ctrl-C.\nIts address is printed, and is secret.",
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			listener, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", port))
			if err != nil {
				return usage(fmt.Errorf("%w: give another --port", err))
			}
			defer listener.Close()
			w := watcher{app: a, Console: web.NewConsole(), named: optional(args)}
			if err := w.look(ctx, false); err != nil && (w.named != "" || !errors.Is(err, errNoLog)) {
				return err
			}
			go func() { _ = (&http.Server{Handler: w.Handler(), ReadHeaderTimeout: 10 * time.Second}).Serve(listener) }() // until the listener closes
			address := consoleResult{fmt.Sprintf("http://%s%s", listener.Addr(), w.Path)}
			if err := show(a, address, func(p *render.Page) { p.Line("%s", address.URL) }); err != nil {
				return err
			}
			say("Open that address in a browser. Ctrl-C ends the console, and no rollout.")
			for ctx.Err() == nil {
				if err := w.look(ctx, true); err != nil && !errors.Is(err, errNoLog) {
					w.Warn("The log cannot be read at present, so this may be out of date: " + err.Error())
				}
				_ = conn.Sleep(ctx, time.Second)
			}
			return nil
		},
	}
	cmd.Flags().Uint16Var(&port, "port", 0, "the port on 127.0.0.1 (default: a free one)")
	return cmd
}

// watcher keeps a console up with the log.
type watcher struct {
	*app
	*web.Console
	named string
	// source is the rollout that is shown, and how far it has been read.
	source *export.Source
	// attached says that the last look was at a run, whose last records may have come after it.
	attached bool
}

// look reads what is stored. With follow, it goes on until the run ends or another rollout is asked for.
func (w *watcher) look(ctx context.Context, follow bool) error {
	// To open a state folder keeps a run out of it, so that is done only when a run has left something new there.
	s, err := w.running(ctx)
	if s == nil && err == nil && (w.attached || !follow) {
		s, err = w.open(ctx)
	}
	if s == nil {
		return err
	}
	defer s.close()
	w.attached = s.server == nil
	after, err := s.LastSequence(ctx, events.StreamLog)
	if err != nil {
		return err
	}
	r, err := s.pick(ctx, w.named)
	if err != nil {
		return err
	}
	if w.source == nil || w.source.Rollout != r.ID {
		w.Begin(r.ID)
		w.source = export.NewSource(r, timeline.Journal)
	}
	if r.ID != "" {
		err = w.source.Stored(ctx, s.JS, w.Add)
	}
	if w.Warn(""); err != nil || !follow || !w.attached {
		return err
	}
	return s.whileOpen(ctx, func(ctx context.Context) error {
		return s.awaitAnother(ctx, after)
	}, func(ctx context.Context) error {
		if r.ID == "" {
			return nil
		}
		return w.source.Follow(ctx, s.JS, w.Add)
	})
}

// awaitAnother ends the following when a rollout starts or ends, which may change the one that is the latest.
func (s *session) awaitAnother(ctx context.Context, after uint64) error {
	query := events.Query{Subjects: []string{"refit.log.*._.rollout.started", "refit.log.*._.rollout.finished"}, Sequence: after + 1}
	return s.Follow(ctx, query, func(events.Event) error { return errFound }, nil)
}
