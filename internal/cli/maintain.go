package cli

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"

	"github.com/spf13/cobra"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/client"
	"github.com/refit-k8s/refit/internal/client/exit"
)

func (a *app) maintain() *cobra.Command {
	cmd := &cobra.Command{
		Use: "maintain NODE... [-- COMMAND...]", Short: "Cordon and drain nodes, do some work, verify, and uncordon",
		Long: "Cordon and drain nodes, do some work, verify, and uncordon. If the work fails, the node stays cordoned.\n" +
			"It simulates the rollout first, and changes nothing if it finds a blocker.\n" +
			"COMMAND runs on this machine, with the node's name in REFIT_NODE. It and --manual need only a kubeconfig.",
		Example: "  refit maintain cp-1 --delete-emptydir-data -- ./migrate.sh\n  refit maintain w-1 --manual\n" +
			"  refit maintain --reboot --pending\n  refit maintain -l pool=web --action patch --reboot",
	}
	flags := cmd.Flags()
	in := newSpecInput(events.KindMaintain, flags)
	hostActions := flags.StringArray("action", nil, "an action that the node's agent runs on the drained host")
	reboot := flags.Bool("reboot", false, "have the agent reboot the host, after any other work")
	flags.BoolVar(&in.IfRebootPending, "pending", false, "with --reboot, only nodes with a pending reboot; of all, if none is named")
	manual := flags.Bool("manual", false, "leave each drained node to you, until refit release")
	before := flags.String("before-drain-local", "", "a program that runs on this machine between the cordon and the drain")
	after := flags.String("after-return-local", "", "a program that runs on this machine after the uncordon")
	detach := flags.Bool("detach", false, "return once an installed Refit has started the rollout")
	cmd.RunE = func(cmd *cobra.Command, nodes []string) error {
		var command []string
		if dash := cmd.ArgsLenAtDash(); dash >= 0 {
			nodes, command = nodes[:dash], nodes[dash:]
		}
		spec, err := in.resolve(flags, nodes)
		if err != nil {
			return err
		}
		// The log records only a program's role. Its command line stays on this machine.
		programs := map[string]client.Program{}
		local := func(role string, args ...string) []events.Task {
			if len(args) == 0 || args[0] == "" {
				return nil
			}
			_, missing := exec.LookPath(args[0])
			programs[role], err = a.program(args), cmp.Or(err, missing)
			return []events.Task{{Kind: events.CommandLocal, Action: role}}
		}
		spec.BeforeDrain = append(spec.BeforeDrain, local("before-drain", *before)...)
		spec.AfterReturn = append(spec.AfterReturn, local("after-return", *after)...)
		spec.Work = append(actions(*hostActions), local("command", command...)...)
		if *manual {
			spec.Work = append(spec.Work, events.Task{Kind: events.CommandManual})
		}
		if *reboot {
			spec.Work = append(spec.Work, events.Task{Kind: events.CommandReboot})
		}
		if err != nil {
			return exit.Usage.Errorf("nothing was changed, because a program cannot be run: %w", err)
		}
		if *detach && (a.client.Installed == nil || len(programs) > 0) {
			return a.client.NotInstalled("--detach needs an installed Refit, and no program that runs on this machine")
		}
		return a.runRollout(cmd.Context(), client.Request{Spec: spec, Assume: in.Assume, Programs: programs}, false, *detach)
	}
	return cmd
}

// program runs a command line on the user's terminal. With -o, its output goes to standard error, away from the result.
func (a *app) program(args []string) client.Program {
	return func(node string) error {
		program := exec.Command(args[0], args[1:]...)
		program.Env = append(os.Environ(), "REFIT_NODE="+node)
		if program.Stdin, program.Stdout, program.Stderr = os.Stdin, os.Stdout, os.Stderr; a.output != "" {
			program.Stdout = os.Stderr
		}
		if err := program.Run(); err != nil {
			return fmt.Errorf("%s: %w", args[0], err)
		}
		return nil
	}
}
