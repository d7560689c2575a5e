package cli

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/refit-k8s/refit/internal/history/export"
)

func (a *app) export() *cobra.Command {
	var out string
	cmd := &cobra.Command{
		Use: "export [ROLLOUT]", Short: "Save the latest rollout's log as one file, for refit replay", Args: cobra.MaximumNArgs(1),
		Long:    "Save a rollout's events, and all that its decisions rested on, as one file. It says so if any part is no longer stored.",
		Example: "  refit export --out spring.jsonl", ValidArgsFunction: a.completeRollouts,
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := cmd.Context()
			s, err := a.open(ctx)
			if err != nil {
				return err
			}
			defer s.close()
			r, err := s.pick(ctx, optional(args))
			if err != nil {
				return err
			}
			if r.ID == "" {
				return errors.New("the log has no rollout to export")
			}
			if !r.Finished {
				say("The rollout is still open, so this is its log so far.")
			}
			return saveFile(out, func(w io.Writer) error {
				dropped, err := export.Export(ctx, s.Client, r, w)
				for _, note := range dropped {
					say("%s", note)
				}
				return err
			})
		},
	}
	cmd.Flags().StringVar(&out, "out", "-", "the file to write, or - for standard output")
	return cmd
}

// saveFile writes beside the path and then renames, so that a failure leaves an earlier file as it was.
func saveFile(path string, write func(io.Writer) error) error {
	if path == "-" || path == "" {
		return write(os.Stdout)
	}
	draft := path + ".part"
	if existing, err := os.Lstat(path); err == nil && !existing.Mode().IsRegular() {
		draft = path // a device, a pipe or a link is written to, and never replaced
	}
	file, err := os.Create(draft)
	if err != nil {
		return usage(fmt.Errorf("%w: name a file in a folder that you can write to", err))
	}
	if err := errors.Join(write(file), file.Close()); draft == path {
		return err
	} else if err != nil {
		return errors.Join(err, os.Remove(draft))
	}
	return os.Rename(draft, path)
}
