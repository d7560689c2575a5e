package cli

import (
	"github.com/spf13/cobra"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/client/exit"
)

func (a *app) controls() []*cobra.Command {
	return []*cobra.Command{
		a.orPool(a.control(events.VerbPause, "Let the nodes in progress finish, and start no other; or pause a pool"), true),
		a.orPool(a.control(events.VerbResume, "Go on after a pause; or resume a pool"), false),
		a.control(events.VerbAbort, "Let running host work finish, then undo Refit's changes"),
		a.control(events.VerbRetry, "Try a failed or skipped node again"),
		a.control(events.VerbSkip, "Go on without a node"),
	}
}

type controlResult struct {
	ID     string `json:"id"`
	Answer string `json:"answer"`
}

// control returns a command that sends one instruction to an open rollout.
func (a *app) control(verb events.Verb, short string) *cobra.Command {
	cmd := &cobra.Command{Use: string(verb) + " [ROLLOUT]", Short: short, Args: cobra.MaximumNArgs(1)}
	aboutNode := verb == events.VerbRetry || verb == events.VerbSkip
	if aboutNode {
		cmd.Use, cmd.Args = string(verb)+" NODE [ROLLOUT]", cobra.RangeArgs(1, 2)
	}
	follow := cmd.Flags().Bool("follow", false, "follow the rollout afterwards")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx, node := a.interruptible(cmd.Context()), ""
		if aboutNode {
			node, args = nodeName(args[0]), args[1:]
		}
		s, err := a.client.Connect(ctx, verb)
		if err != nil {
			return err
		}
		defer s.Close()
		run, err := s.Find(ctx, optional(args), verb, node)
		if err != nil {
			return err
		}
		answer, err := run.Instruct(ctx, node, events.Instruction{Verb: verb})
		if err != nil {
			return err
		}
		if !*follow && !s.Embedded() { // embedded services stop with this process, so it stays until they are done
			return a.print(controlResult{run.ID, answer}, line("%s", answer))
		}
		notify("%s", answer)
		return a.follow(ctx, run, verb)
	}
	return cmd
}

// orPool makes pause or resume act on a pool instead of a rollout, if --pool is given.
func (a *app) orPool(cmd *cobra.Command, paused bool) *cobra.Command {
	pool, onRollout := events.Pool{Paused: paused}, cmd.RunE
	cmd.Flags().StringVar(&pool.Name, "pool", "", "act on this pool of nodes, in open rollouts and later ones")
	cmd.Flags().StringVarP(&pool.Selector, "selector", "l", "", "the labels of the pool's nodes; needed the first time")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		switch {
		case pool.Name == "" && pool.Selector == "":
			return onRollout(cmd, args)
		case pool.Name == "":
			return exit.Usage.Errorf("a selector describes a pool: name it with --pool")
		case len(args) > 0:
			return exit.Usage.Errorf("name a rollout or a pool, not both")
		}
		if err := a.client.SetPool(cmd.Context(), &pool); err != nil {
			return err
		}
		if paused {
			return a.print(pool, line("pool %s (%s) is paused: no upgrade or maintenance starts on its nodes", pool.Name, pool.Selector))
		}
		return a.print(pool, line("pool %s is resumed: an open upgrade includes its nodes, or else the next one does", pool.Name))
	}
	return cmd
}
