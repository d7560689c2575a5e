package cli

import (
	"errors"
	"flag"
	"os"
	"os/exec"
	"strconv"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/refit-k8s/refit/test/sim"
)

var update = flag.Bool("update", false, "rewrite the files that a script's cmp expects")

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"refit": func() { os.Exit(Run()) }})
}

// TestScripts runs testdata/*.txtar. A script inherits no environment and has
// a home of its own, so it cannot find a kubeconfig or a log that it did not make.
func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata", UpdateScripts: *update, RequireExplicitExec: true, RequireUniqueNames: true,
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": exits, "grow": grow, "simulate": simulate},
		Setup: func(env *testscript.Env) error {
			env.Setenv("HOME", env.WorkDir)
			env.Setenv("USERPROFILE", env.WorkDir)
			return nil
		},
	})
}

// exits runs a program as exec does, and requires one exit status: exits 3 refit check -f nodes.txt.
func exits(ts *testscript.TestScript, negated bool, args []string) {
	if negated || len(args) < 2 {
		ts.Fatalf("usage: exits STATUS PROGRAM [ARG...]")
	}
	status, err := 0, ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		status, err = exit.ExitCode(), nil
	}
	ts.Check(err)
	if strconv.Itoa(status) != args[0] {
		ts.Fatalf("the exit status is %d, want %s", status, args[0])
	}
}

// grow extends a file to some MiB with a hole, which takes no space on disk: grow nodes.yaml 257.
func grow(ts *testscript.TestScript, negated bool, args []string) {
	if negated || len(args) != 2 {
		ts.Fatalf("usage: grow FILE MIB")
	}
	mebibytes, err := strconv.ParseInt(args[1], 10, 32)
	ts.Check(err)
	ts.Check(os.Truncate(ts.MkAbs(args[0]), mebibytes<<20))
}

// simulate writes the export of a simulated upgrade: simulate log.jsonl.
func simulate(ts *testscript.TestScript, negated bool, args []string) {
	if negated || len(args) != 1 {
		ts.Fatalf("usage: simulate FILE")
	}
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), sim.Simulate(1, sim.Options{Workers: 2}).Logs[0].Export(), 0o600))
}
