// Command vm tries Refit on real hosts, which are qemu guests. Run it from the repository's root. docs/vm.md is the manual.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"
)

type options struct {
	dir           string
	timeout       time.Duration
	hold, prepare bool
}

func main() {
	var o options
	flag.StringVar(&o.dir, "dir", "out/vm", "the folder for logs and exported rollouts")
	flag.DurationVar(&o.timeout, "timeout", 90*time.Minute, "the deadline of each scenario")
	flag.BoolVar(&o.hold, "hold", false, "after a failure, keep the guests until Ctrl-C or the deadline")
	flag.BoolVar(&o.prepare, "prepare", false, "only make the scenarios' snapshots")
	flag.Parse()
	log.SetFlags(log.Ltime)
	if err := o.run(flag.Args()); err != nil {
		log.Fatalf("FAILED: %v", err)
	}
}

// run plays the named scenarios, or else all of them, and goes on after one that fails.
func (o options) run(names []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if _, err := os.Stat(source); err != nil {
		return fmt.Errorf("run this from the repository's root: %w", err)
	}
	scenarios, err := loadScenarios(filepath.Join(source, "scenarios"), names)
	if err != nil {
		return err
	}
	h, err := newHarness(ctx, o)
	if err != nil {
		return err
	}
	defer h.servers.close()
	var failures []error
	for _, s := range scenarios {
		log.Printf("=== %s: %s", s.name, s.About)
		started := time.Now()
		err := h.play(ctx, s)
		if err != nil {
			failures = append(failures, fmt.Errorf("%s: %w\nIts logs are in %s", s.name, err, filepath.Join(o.dir, s.name)))
			log.Printf("=== %s FAILED after %s: %v", s.name, time.Since(started).Round(time.Second), err)
		} else if !o.prepare {
			log.Printf("=== %s PASSED in %s", s.name, time.Since(started).Round(time.Second))
		}
		if ctx.Err() != nil {
			break
		}
	}
	return errors.Join(append(failures, ctx.Err())...)
}
