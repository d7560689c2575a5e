package cli

import (
	"errors"
	"io"

	"github.com/spf13/cobra"

	"github.com/refit-k8s/refit/internal/history/export"
)

func (a *app) export() *cobra.Command {
	cmd := &cobra.Command{
		Use: "export [ROLLOUT]", Short: "Save the latest rollout's log as one file, for refit replay", Args: cobra.MaximumNArgs(1),
		Long:    "Save a rollout's events, and the inputs of its decisions, as one file. It says so if any part is no longer stored.",
		Example: "  refit export --out spring.jsonl",
	}
	out := cmd.Flags().String("out", "-", "the file to write, or - for standard output")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		s, err := a.client.Open(ctx)
		if err != nil {
			return err
		}
		defer s.Close()
		r, err := s.Pick(ctx, optional(args))
		switch {
		case err != nil:
			return err
		case r.ID == "":
			return errors.New("the log has no rollout to export")
		case !r.Finished:
			notify("The rollout is still open, so this is its log so far.")
		}
		return saveFile(*out, func(w io.Writer) error {
			dropped, err := export.Export(ctx, s.Client, r, w)
			for _, note := range dropped {
				notify("%s", note)
			}
			return err
		})
	}
	return cmd
}
