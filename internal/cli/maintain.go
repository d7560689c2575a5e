package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"

	"github.com/spf13/cobra"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/client/exit"
	rollout "github.com/refit-k8s/refit/services/orchestrator/core"
)

type maintenance struct {
	settings
	actions                []string
	reboot, manual, detach bool
	pending                bool
	before, after          string
}

func (a *app) maintain() *cobra.Command {
	var m maintenance
	cmd := &cobra.Command{
		Use: "maintain NODE... [-- COMMAND...]", Short: "Cordon and drain nodes, do some work, verify, and uncordon",
		Long: "Cordon and drain nodes, do some work, verify, and uncordon. If the work fails, the node stays cordoned.\n" +
			"It rehearses first, and changes nothing if it finds a blocker.\n" +
			"COMMAND runs on this machine, with the node's name in REFIT_NODE. It and --manual need only a kubeconfig.",
		Example: "  refit maintain cp-1 --delete-emptydir-data -- ./migrate.sh\n  refit maintain w-1 --manual\n  refit maintain --reboot --pending\n  refit maintain -l pool=web --action patch --reboot",
		RunE: func(cmd *cobra.Command, args []string) error {
			nodes, command := args, []string(nil)
			if dash := cmd.ArgsLenAtDash(); dash >= 0 {
				nodes, command = args[:dash], args[dash:]
			}
			spec, err := m.spec(cmd.Flags(), events.KindMaintain, nodes)
			if err != nil {
				return err
			}
			programs, err := m.addWork(&spec, command)
			if err == nil {
				err = m.possible(a, spec, programs)
			}
			if err != nil {
				return usage(err)
			}
			return m.run(cmd.Context(), a, spec, programs)
		},
	}
	flags := cmd.Flags()
	m.addJobFlags(flags)
	flags.StringArrayVar(&m.actions, "action", nil, "an action that the node's agent runs on the drained host")
	flags.BoolVar(&m.reboot, "reboot", false, "have the agent reboot the host, after any other work")
	flags.BoolVar(&m.pending, "pending", false, "with --reboot, take only the nodes whose agents report a pending reboot; of all nodes, unless some are named")
	flags.BoolVar(&m.manual, "manual", false, "leave each drained node to you, until refit release")
	flags.StringVar(&m.before, "before-drain-local", "", "a program that runs on this machine between the cordon and the drain")
	flags.StringVar(&m.after, "after-return-local", "", "a program that runs on this machine after the uncordon")
	flags.BoolVar(&m.detach, "detach", false, "return once an installed Refit has started the rollout")
	return cmd
}

func (m *maintenance) run(ctx context.Context, a *app, spec events.Spec, programs map[string][]string) (err error) {
	if a.selectsNothing(ctx, spec) {
		return a.nothingToDo(spec, noneSelected(spec))
	}
	var unlessFailed error
	if spec.IfRebootPending = m.pending; m.pending {
		var inDoubt bool
		if spec.Nodes, inDoubt, err = a.pendingReboots(ctx, spec); err != nil {
			return err
		}
		if inDoubt {
			unlessFailed = exitWith(exit.Partial)
		}
		if len(spec.Nodes) == 0 {
			return cmp.Or(a.nothingToDo(spec, "no node has a reboot pending"), unlessFailed)
		}
	}
	if _, err := rollout.Check(spec); err != nil {
		return usage(err)
	}
	if err := a.mayAsk(); err != nil {
		return err
	}
	if err := a.rehearse(ctx, spec, m.Assume); err != nil {
		return err
	}
	return cmp.Or(a.runJob(ctx, spec, driver{programs: programs, detach: m.detach}), unlessFailed)
}

// addWork puts the tasks in the spec, and returns the programs that stay on this machine. The log names only their roles.
func (m *maintenance) addWork(spec *events.Spec, command []string) (map[string][]string, error) {
	programs := map[string][]string{}
	var missing error
	local := func(role string, args ...string) []events.Task {
		if len(args) == 0 || args[0] == "" {
			return nil
		}
		if _, err := exec.LookPath(args[0]); err != nil {
			missing = fmt.Errorf("nothing was changed, because a program cannot be run: %w", err)
		}
		programs[role] = args
		return []events.Task{{Kind: events.CommandLocal, Action: role}}
	}
	spec.BeforeDrain, spec.AfterReturn = append(spec.BeforeDrain, local("before-drain", m.before)...), append(spec.AfterReturn, local("after-return", m.after)...)
	spec.Work = append(actions(m.actions), local("command", command...)...)
	if m.manual {
		spec.Work = append(spec.Work, events.Task{Kind: events.CommandManual})
	}
	if m.reboot {
		spec.Work = append(spec.Work, events.Task{Kind: events.CommandReboot})
	}
	return programs, missing
}

func (m *maintenance) possible(a *app, spec events.Spec, programs map[string][]string) error {
	needsAgent := slices.ContainsFunc(slices.Concat(spec.Work, spec.BeforeDrain, spec.AfterReturn), func(t events.Task) bool { return t.Kind.ForAgent() })
	switch {
	case m.pending && !m.reboot:
		return errors.New("--pending picks the nodes that need a reboot: add --reboot")
	case a.nats == "" && needsAgent:
		return errors.New("an action or a reboot needs an agent on the node: name an installed Refit with --nats")
	case m.detach && (a.nats == "" || len(programs) > 0):
		return errors.New("--detach needs an installed Refit, and no program that runs on this machine")
	}
	return nil
}
