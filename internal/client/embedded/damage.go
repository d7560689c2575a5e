package embedded

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/history/export"
	"github.com/refit-k8s/refit/internal/nats/conn"
	"github.com/refit-k8s/refit/internal/runtime/journal"
	rollout "github.com/refit-k8s/refit/services/orchestrator/core"
)

// Damage describes a log whose files were truncated, as by a power cut. nats-server opens
// what it can of each stream without an error, so the streams may then contradict each other.
type Damage struct {
	Cause error
	// SetAside is the folder that now holds the damaged streams.
	SetAside string
}

func (d *Damage) Error() string { return "the log is damaged: " + d.Cause.Error() }

func damaged(format string, args ...any) error { return &Damage{Cause: fmt.Errorf(format, args...)} }

// storedStreams names the streams that have files in a state folder.
func storedStreams(dir string) []string {
	folders, _ := filepath.Glob(filepath.Join(dir, storeName, "*", "streams", "*"))
	for at, folder := range folders {
		folders[at] = filepath.Base(folder)
	}
	return folders
}

// checkStreams returns a [*Damage] unless the server has recovered each stream that has files.
func checkStreams(ctx context.Context, nc *nats.Conn, stored []string) error {
	js, err := jetstream.New(nc)
	for _, name := range stored {
		if err == nil && name[0] != '.' { // with a dot, it is a stream that was being deleted
			if _, err = js.Stream(ctx, name); errors.Is(err, jetstream.ErrStreamNotFound) {
				return damaged("stream %s cannot be read", name)
			}
		}
	}
	return err
}

// checkJournals returns a [*Damage] unless the services can resume from their journals.
func checkJournals(ctx context.Context, log *conn.Client) error {
	rollouts, err := log.Rollouts(ctx)
	if err != nil {
		return err
	}
	logged := map[string]bool{}
	for _, r := range rollouts {
		logged[r.ID] = true
	}
	for _, service := range export.Services {
		closed, err := journal.List(ctx, log.JS, service)
		if err != nil {
			return unreadable(ctx, err)
		}
		for _, r := range rollouts {
			if over, journaled := closed[r.ID]; service == rollout.Name && !r.Finished && (over || (r.Started && !journaled)) {
				return damaged("the log and the journal disagree on whether rollout %s has ended", r.ID)
			}
		}
		for id, over := range closed {
			if over {
				continue
			}
			if !logged[id] {
				return damaged("the log has lost rollout %s", id)
			}
			if err := checkOpenJournal(ctx, log, service, id); err != nil {
				return err
			}
		}
	}
	return nil
}

func checkOpenJournal(ctx context.Context, log *conn.Client, service, id string) error {
	var last journal.Entry
	if err := journal.Of(log.JS, service, id).Read(ctx, func(e journal.Entry) error { last = e; return nil }); err != nil {
		return unreadable(ctx, err)
	}
	for _, stream := range []string{events.StreamLog, events.StreamResults} {
		end, err := log.LastSequence(ctx, stream)
		if err != nil {
			return err
		}
		if end < last.Cursor[stream] {
			return damaged("stream %s has lost its end", stream)
		}
	}
	return nil
}

// unreadable treats a failure to read a journal as damage, unless it has another cause.
func unreadable(ctx context.Context, err error) error {
	if ctx.Err() != nil || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, journal.ErrNewer) {
		return err
	}
	return &Damage{Cause: err}
}
