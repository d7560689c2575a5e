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
	"github.com/refit-k8s/refit/internal/client"
	"github.com/refit-k8s/refit/internal/client/exit"
	"github.com/refit-k8s/refit/internal/history/export"
	"github.com/refit-k8s/refit/internal/history/timeline"
	"github.com/refit-k8s/refit/internal/history/web"
	"github.com/refit-k8s/refit/internal/nats/conn"
)

type consoleResult struct {
	URL string `json:"url"`
}

func (a *app) console() *cobra.Command {
	var port uint16
	cmd := &cobra.Command{
		Use: "console [ROLLOUT]", Short: "Follow the latest rollout in a browser", Args: cobra.MaximumNArgs(1),
		Long: "Serve a read-only page on this machine, which follows the latest rollout and later ones, until Ctrl-C.\n" +
			"Its address is printed. Keep it secret.",
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			listener, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", port))
			if err != nil {
				return exit.Usage.Errorf("%w: give another --port", err)
			}
			defer listener.Close()
			w := consoleFeed{client: &a.client, Console: web.NewConsole(), named: optional(args)}
			if err := w.update(ctx, false); err != nil && (w.named != "" || !errors.Is(err, client.ErrNoLog)) {
				return err
			}
			server := &http.Server{Handler: w.Handler(), ReadHeaderTimeout: 10 * time.Second}
			go func() { _ = server.Serve(listener) }() // until the listener closes
			address := consoleResult{fmt.Sprintf("http://%s%s", listener.Addr(), w.Path)}
			if err := a.print(address, line("%s", address.URL)); err != nil {
				return err
			}
			notify("Open that address in a browser. Ctrl-C ends the console, and leaves rollouts running.")
			for ctx.Err() == nil {
				if err := w.update(ctx, true); err != nil && !errors.Is(err, client.ErrNoLog) {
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

// consoleFeed copies the log into a console.
type consoleFeed struct {
	*web.Console
	client *client.Client
	named  string
	// source is the rollout that is shown, and how far it has been read.
	source *export.Source
	// attached is set if the last update read from a running Refit, which may have stored more records before it exited.
	attached bool
}

// update reads what is stored. With follow, it goes on until the run ends or another rollout is asked for.
func (w *consoleFeed) update(ctx context.Context, follow bool) error {
	// Opening a state folder locks runs out of it, so do that only when a run may have left something new there.
	s, err := w.client.Attach(ctx)
	if s == nil && err == nil && (w.attached || !follow) {
		s, err = w.client.Open(ctx)
	}
	if s == nil {
		return err
	}
	defer s.Close()
	w.attached = !s.Embedded()
	after, err := s.LastSequence(ctx, events.StreamLog)
	if err != nil {
		return err
	}
	r, err := s.Pick(ctx, w.named)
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
	return s.Read(ctx, func(ctx context.Context) error {
		// When a rollout starts or finishes, another may be the latest.
		query := events.Query{Subjects: []string{"refit.log.*._.rollout.started", "refit.log.*._.rollout.finished"}, Sequence: after + 1}
		return s.Follow(ctx, query, func(events.Event) error { return client.ErrStop }, nil)
	}, func(ctx context.Context) error {
		if r.ID == "" {
			return nil
		}
		return w.source.Follow(ctx, s.JS, w.Add)
	})
}
