package cli

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/refit-k8s/refit/internal/client/exit"
	"github.com/refit-k8s/refit/internal/history/export"
	"github.com/refit-k8s/refit/internal/history/timeline"
	"github.com/refit-k8s/refit/internal/history/verify"
	"github.com/refit-k8s/refit/internal/history/web"
	"github.com/refit-k8s/refit/internal/render"
)

type replayFlags struct {
	at, node, report string
	verify           bool
}

func (a *app) replay() *cobra.Command {
	var f replayFlags
	cmd := &cobra.Command{
		Use: "replay FILE", Short: "Show what happened in an exported rollout, with no cluster", Args: cobra.ExactArgs(1),
		Long: "Show what went wrong in an exported rollout, and where the time went. It needs no cluster and no server. FILE may be -.\n" +
			"With --verify, the exit status is 1 if a decision differs or an invariant is broken.",
		Example: "  refit replay spring.jsonl --report spring.html\n  refit replay spring.jsonl --at 14:05:00\n" +
			"  refit replay spring.jsonl --node w-1\n  refit replay spring.jsonl --verify",
		Annotations: map[string]string{offline: ""},
		RunE: func(_ *cobra.Command, args []string) error {
			file := os.Stdin
			if args[0] != "-" {
				var err error
				if file, err = os.Open(args[0]); err != nil {
					return exit.Usage.Errorf("%w: make a log with refit export --out", err)
				}
				defer file.Close()
			}
			return a.runReplay(file, f)
		},
	}
	cmd.Flags().StringVar(&f.at, "at", "", "show the state at a time: 14:05:00, 2026-03-01 14:05:00, RFC 3339, or 90s after the request")
	cmd.Flags().StringVar(&f.node, "node", "", "show one node's timeline")
	cmd.Flags().BoolVar(&f.verify, "verify", false, "recompute each decision from its recorded inputs, and check the invariants")
	cmd.Flags().StringVar(&f.report, "report", "", "write a postmortem to a file that ends in .md or .html, or as Markdown to -")
	cmd.MarkFlagsMutuallyExclusive("verify", "at")
	cmd.MarkFlagsMutuallyExclusive("verify", "node", "report")
	return cmd
}

func (a *app) runReplay(file *os.File, f replayFlags) error {
	write, err := reportWriter(f.report)
	if f.report == "-" && a.output != "" {
		err = fmt.Errorf("--report - prints Markdown, and -o asks for %s: give the report a file's name", a.output)
	}
	if err != nil {
		return exit.Usage.Wrap(err)
	}
	unreadable := func(err error) error { return exit.Usage.Errorf("replaying %s: %w", file.Name(), err) }
	log, err := export.Open(file)
	if err != nil {
		return unreadable(err)
	}
	if f.verify {
		verdict, err := verify.Verify(log)
		if err != nil {
			return unreadable(err)
		}
		if err := a.print(verdict, verdict.Write); err != nil || verdict.Passed {
			return err
		}
		return exit.Failed.Err()
	}
	s, err := timeline.Read(log, f.at)
	if err != nil {
		return unreadable(err)
	}
	return a.printTimeline(s, f, write)
}

func (a *app) printTimeline(s *timeline.Timeline, f replayFlags, write func(io.Writer, *timeline.Timeline) error) error {
	for _, note := range s.Notes {
		notify("%s", note)
	}
	switch {
	case f.report == "-":
		return write(os.Stdout, s)
	case f.report != "":
		if err := saveFile(f.report, func(w io.Writer) error { return write(w, s) }); err != nil {
			return err
		}
		notify("The report is in %s", f.report)
		return a.print(s.Summary(), func(*render.Page) {})
	case f.node != "":
		n := s.Node(nodeName(f.node))
		if n == nil {
			return exit.Usage.Errorf("the log has no node named %s: --at lists them", f.node)
		}
		return a.print(n, func(p *render.Page) { s.WriteNode(p, n) })
	case f.at != "":
		moment := s.Moment()
		return a.print(moment, moment.Write)
	}
	summary := s.Summary()
	return a.print(summary, summary.Write)
}

func reportWriter(path string) (func(io.Writer, *timeline.Timeline) error, error) {
	switch extension := strings.ToLower(filepath.Ext(path)); {
	case extension == ".html" || extension == ".htm":
		return web.Write, nil
	case extension == ".md" || extension == ".markdown" || path == "-" || path == "":
		return func(w io.Writer, s *timeline.Timeline) error {
			_, err := io.WriteString(w, s.Markdown())
			return err
		}, nil
	}
	return nil, fmt.Errorf("--report is %q: name a file that ends in .md or .html", path)
}
