package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// trial is a cluster with Refit installed, and what is needed to judge it from this machine.
type trial struct {
	*cluster
	cli, etcdutl string
}

// upgrade has Refit move the node by a minor, and checks that it did.
func (t trial) upgrade(ctx context.Context) error {
	if err := t.checkRelease(ctx, from); err != nil {
		return err
	}
	before, after, err := t.rollout(ctx, "upgrade", "--to", to.version, "--yes")
	if err != nil {
		return err
	}
	return errors.Join(t.checkRelease(ctx, to), t.checkSnapshot(ctx), same("the boot id", after.boot, before.boot))
}

// reboot has Refit reboot the node, and checks that it did.
func (t trial) reboot(ctx context.Context) error {
	before, after, err := t.rollout(ctx, "maintain", nodeName, "--reboot")
	if err != nil {
		return err
	}
	return errors.Join(changed("the boot id", after.boot, before.boot), t.checkRelease(ctx, to))
}

// rollout runs a command that drains the node, and checks what must be true after any such.
func (t trial) rollout(ctx context.Context, args ...string) (before, after sighting, err error) {
	if before, err = t.look(ctx); err != nil {
		return before, after, err
	}
	started := time.Now()
	if err := t.refit(ctx, args...); err != nil {
		return before, after, err
	}
	log.Printf("refit %s took %s", args[0], time.Since(started).Round(time.Second))
	if err := errors.Join(t.checkReturned(ctx), t.awaitServing(ctx)); err != nil {
		return before, after, err
	}
	if after, err = t.look(ctx); err != nil {
		return before, after, err
	}
	record := filepath.Join(t.dir, args[0]+".jsonl")
	return before, after, errors.Join(
		same("Refit's own pods", after.refitPods, before.refitPods),
		changed("the workload's pod", after.workloadPods, before.workloadPods),
		inOrder(func() error { return t.refit(ctx, "export", "--out", record) }, func() error { return checkLog(record) },
			func() error { return t.refit(ctx, "replay", record, "--verify") }),
	)
}

// refit runs the CLI, which is given a kubeconfig and must find the rest.
func (t trial) refit(ctx context.Context, args ...string) error {
	line := "refit " + strings.Join(args, " ")
	log.Print(line)
	cmd := exec.CommandContext(ctx, t.cli, append(args, "--kubeconfig", t.kubeconfig)...)
	cmd.Env = []string{"HOME=" + filepath.Join(t.dir, "home")}
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%s: %w", line, err)
	}
	return nil
}
