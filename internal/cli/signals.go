package cli

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"
	"time"
)

var errInterrupted = errors.New("interrupted before anything was changed")

// interruption is the request to stop, for a command that has something to clean up first.
type interruption struct {
	context.Context
	request context.CancelFunc
}

// catchSignals turns Ctrl-C, SIGTERM and SIGHUP into an interruption, for the rest of the process's life.
func catchSignals() interruption {
	// GNU timeout signals its child and then the whole process group, so only a later signal means "at once".
	const repeat = time.Second
	ctx, request := context.WithCancel(context.Background())
	stops, hangups := make(chan os.Signal, 1), make(chan os.Signal, 1)
	signal.Notify(stops, os.Interrupt, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		signal.Notify(hangups, syscall.SIGHUP)
	}
	// With this, a write to a closed pipe fails, and does not end the process. Ignoring the signal would pass on to the operator's programs.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	go func() {
		select {
		case <-stops:
		case <-hangups:
		case <-ctx.Done():
		}
		request()
		time.Sleep(repeat)
		signal.Stop(stops)
	}()
	return interruption{ctx, request}
}

// bound returns a context that the interruption also ends, with [errInterrupted] as its cause.
func (i interruption) bound(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(i, func() { cancel(errInterrupted) })
	return ctx, func() { stop(); cancel(nil) }
}

// Write writes progress to standard error. A reader that has gone, as with | head, is an interruption.
func (i interruption) Write(p []byte) (int, error) {
	n, err := os.Stderr.Write(p)
	if errors.Is(err, syscall.EPIPE) {
		i.request()
	}
	return n, err
}
