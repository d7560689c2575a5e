package events

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// The streams.
const (
	// StreamLog holds requests, decisions and commands.
	StreamLog = "REFIT_LOG"
	// StreamResults holds what agents say about commands, bounded per node.
	StreamResults = "REFIT_RESULTS"
	// StreamStatus holds only the latest status of each node, of each pool and of the cluster.
	StreamStatus = "REFIT_STATUS"
	// StreamJournal holds each service's inputs and decisions, per rollout. Its entries are not events.
	StreamJournal = "REFIT_JOURNAL"
	// StreamRejected holds the messages that could not be read, each with its cause.
	StreamRejected = "REFIT_REJECTED"
)

const (
	// formatKey holds the version of the streams' and buckets' layout.
	formatKey, format = "refit.dev/format", 1
	logIDKey          = "refit.dev/log-id"
	// maxMessage leaves space for the headers, which a stream counts too.
	maxMessage = MaxSize + 4<<10
	// maxResult is enough for the UIDs of 1,500 pods.
	maxResult = 64 << 10
)

// ErrNoLog means that the NATS server has no Refit streams.
var ErrNoLog = errors.New("this NATS server holds no Refit log: start Refit's services against it, or check the address")

// ErrTooLarge means that an event is above [MaxSize], and so can never be published.
var ErrTooLarge = fmt.Errorf("the limit is %d", MaxSize)

// Log is Refit's streams on one NATS server or cluster.
type Log struct {
	js jetstream.JetStream
	id string
}

// SetupOptions apply to the streams that [Setup] creates.
type SetupOptions struct {
	// Replicas defaults to 1.
	Replicas int
}

// Setup creates the streams that are missing, and opens the log. It leaves existing streams as they are, so any number
// of processes may call it at any time. The log has no age limit, because the orchestrator removes old rollouts.
// In a NATS cluster it can fail while another process's new stream has no leader yet: call it again.
func Setup(ctx context.Context, nc *nats.Conn, opts SetupOptions) (*Log, error) {
	js, err := jetstream.New(nc)
	if err != nil {
		return nil, err
	}
	// StreamLog is created last, so a client that finds it can rely on the others.
	for _, config := range []jetstream.StreamConfig{
		{Name: StreamStatus, Subjects: []string{"refit.status.>", "refit.cluster.>"}, MaxMsgsPerSubject: 1, MaxMsgSize: maxMessage},
		{Name: StreamResults, Subjects: []string{"refit.result.>"}, MaxMsgsPerSubject: 1000, MaxMsgSize: maxResult},
		{Name: StreamJournal, Subjects: []string{"refit.journal.>"}},
		{Name: StreamRejected, Subjects: []string{"refit.rejected.>"}, MaxAge: 90 * 24 * time.Hour, MaxMsgs: 10_000, MaxBytes: 64 << 20},
		{Name: StreamLog, Subjects: []string{"refit.log.>", "refit.command.>"}, MaxMsgSize: maxMessage,
			AllowDirect: true, // so that an agent's right to read can be confined to its own subjects
			Metadata:    map[string]string{logIDKey: NewID(), formatKey: strconv.Itoa(format)}},
	} {
		config.Replicas = max(opts.Replicas, 1)
		if _, err := js.CreateStream(ctx, config); err != nil && !errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) {
			return nil, fmt.Errorf("creating stream %s%s: %w", config.Name, hint(err), err)
		}
	}
	return Open(ctx, nc)
}

// hint suggests the cause of a failed request to JetStream.
func hint(err error) string {
	if errors.Is(err, context.DeadlineExceeded) {
		return " (NATS is slow, or has no quorum)"
	}
	return " (is JetStream enabled?)"
}

// Open opens a log that has been set up.
func Open(ctx context.Context, nc *nats.Conn) (*Log, error) {
	js, err := jetstream.New(nc)
	if err != nil {
		return nil, err
	}
	stream, err := js.Stream(ctx, StreamLog)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil, ErrNoLog
	}
	if err != nil {
		return nil, fmt.Errorf("opening stream %s%s: %w", StreamLog, hint(err), err)
	}
	metadata := stream.CachedInfo().Config.Metadata
	if found, _ := strconv.Atoi(metadata[formatKey]); found > format {
		return nil, fmt.Errorf("the streams have format %d, and this release reads up to %d: upgrade Refit", found, format)
	}
	return &Log{js: js, id: metadata[logIDKey]}, nil
}

// ID distinguishes this log from any other, including one made after this one's data was lost.
func (l *Log) ID() string { return l.id }

// Publish stores an event, and returns when the server has acknowledged it.
// An event that is published again within two minutes is stored once.
func (l *Log) Publish(ctx context.Context, e Event) error {
	message, err := e.MarshalJSON()
	if err != nil {
		return err
	}
	if len(message) > MaxSize {
		return fmt.Errorf("publishing a %s event of %d bytes: %w", e.Type(), len(message), ErrTooLarge)
	}
	subject, err := e.Subject()
	if err != nil {
		return err
	}
	if _, err := l.js.Publish(ctx, subject, message, jetstream.WithMsgID(e.ID)); err != nil {
		return fmt.Errorf("publishing on %s: %w", subject, err)
	}
	return nil
}
