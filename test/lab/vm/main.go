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
	flag.DurationVar(&o.timeout, "timeout", 90*time.Minute, "the deadline of each scenario, or of those joined with +")
	flag.BoolVar(&o.hold, "hold", false, "keep the guests afterwards, until Ctrl-C or the deadline")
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
		if err := h.play(ctx, s); err != nil {
			failures = append(failures, fmt.Errorf("%w\nIts logs are in %s", err, filepath.Join(o.dir, s[0].name)))
		}
		if ctx.Err() != nil {
			break
		}
	}
	return errors.Join(append(failures, ctx.Err())...)
}
