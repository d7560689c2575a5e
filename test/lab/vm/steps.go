package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"strings"
	"time"
)

// script is one that has been started.
type script struct {
	cmd     *exec.Cmd
	printed bytes.Buffer
}

func (r *rig) takeSteps(ctx context.Context) error {
	background := map[string]*script{}
	for at, s := range r.scenario.Steps {
		if err := r.take(ctx, s, background); err != nil {
			return fmt.Errorf("step %d: %w", at+1, err)
		}
	}
	return nil
}

func (r *rig) take(ctx context.Context, s step, background map[string]*script) (err error) {
	if s.Run != "" {
		log.Printf("%s$ %s", s.On, strings.TrimSpace(s.Run))
	}
	switch {
	case s.Check != nil:
		return r.check(ctx, *s.Check)
	case s.Registry != "":
		log.Printf("the registry is %s", s.Registry)
		r.servers.registryDown.Store(s.Registry == "down")
	case s.Power == "cut":
		log.Printf("cutting the power of %s", s.On)
		r.guest(s.On).qemu.Kill()
	case s.Power != "":
		return r.guest(s.On).powerOn(ctx)
	case s.As != "":
		background[s.As], err = r.start(ctx, s, os.Stdout)
	case s.Await != "":
		return background[s.Await].finish(s)
	case s.Until:
		var last bytes.Buffer
		defer func() { _, _ = last.WriteTo(os.Stdout) }()
		return await(ctx, "what the step waits for", func() error { last.Reset(); return r.runScript(ctx, s, &last) })
	default:
		return r.runScript(ctx, s, os.Stdout)
	}
	return err
}

func (r *rig) runScript(ctx context.Context, s step, echo io.Writer) error {
	started, err := r.start(ctx, s, echo)
	if err != nil {
		return err
	}
	return started.finish(s)
}

func (r *rig) start(ctx context.Context, s step, echo io.Writer) (*script, error) {
	started := &script{cmd: r.here(ctx, s.Run)}
	if s.On != "" {
		started.cmd = r.guest(s.On).command(ctx, s.Run)
	}
	started.cmd.Stdout = io.MultiWriter(&started.printed, echo)
	started.cmd.Stderr, started.cmd.WaitDelay = started.cmd.Stdout, time.Second
	return started, started.cmd.Start()
}

// finish waits for the script, and holds it to what a step expects.
func (s *script) finish(expected step) error {
	err := s.cmd.Wait()
	if status := s.cmd.ProcessState.ExitCode(); status != expected.Exits {
		return errors.Join(fmt.Errorf("%s exited with %d, not %d", cmp.Or(expected.Await, "the script"), status, expected.Exits), err)
	}
	var errs []error
	for _, p := range expected.Prints {
		if !p.Match(s.printed.Bytes()) {
			errs = append(errs, fmt.Errorf("the output lacks %s", p))
		}
	}
	for _, p := range expected.Lacks {
		if found := p.Find(s.printed.Bytes()); found != nil {
			errs = append(errs, fmt.Errorf("the output should not have %q", found))
		}
	}
	return errors.Join(errs...)
}
