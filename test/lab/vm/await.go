package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/wait"
)

// patience is how long any one condition may take to come true.
const patience = 15 * time.Minute

// errHopeless ends a wait at once.
var errHopeless = errors.New("it cannot happen any more")

// await waits until check passes.
func await(ctx context.Context, what string, check func() error) error {
	var last error
	err := wait.PollUntilContextTimeout(ctx, 2*time.Second, patience, true, func(ctx context.Context) (bool, error) {
		result := check()
		if errors.Is(result, errHopeless) {
			return false, result
		}
		if ctx.Err() == nil {
			last = result
		}
		return result == nil, nil
	})
	if err != nil {
		return fmt.Errorf("waiting for %s: %w", what, errors.Join(err, last))
	}
	log.Printf("saw %s", what)
	return nil
}

// onEach does something to all guests at once.
func onEach(ctx context.Context, guests []*guest, do func(*guest, context.Context) error) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, g := range guests {
		group.Go(func() error { return do(g, ctx) })
	}
	return group.Wait()
}
