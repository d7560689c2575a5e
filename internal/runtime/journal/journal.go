// Package journal keeps one ordered record, per service and rollout, of every
// input that changed a core's state, with the decisions that followed.
//
// An entry is appended by compare-and-set before its decisions are acted on.
// A deposed leader's append fails, and so it never acts.
package journal

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/nats/stream"
	"github.com/refit-k8s/refit/internal/runtime/decision"
)

// Format is the version of the entries that this release writes, and the newest that it reads.
const Format = 1

// ErrFenced means that another process has written to the journal since this one last did.
var ErrFenced = errors.New("another leader has written to the journal")

// ErrIncomplete means that an entry is missing or unreadable. [Journal.Read] returns it after it has delivered all the others.
var ErrIncomplete = errors.New("its journal has lost an entry")

// Entry is one step of a core. The first entries of a term, up to the one whose input is Synced, are its snapshot.
type Entry struct {
	Format int `json:"format"`
	// Step counts the entries from 1, so that a lost one is detected.
	Step uint64 `json:"step"`
	// Cores is the [decision.Version] of the leader whose term the entry begins, or whose memory it holds.
	Cores  int             `json:"cores,omitempty"`
	Input  decision.Input  `json:"input"`
	Output decision.Output `json:"output,omitzero"`
	// Cursor is the sequence of the last event consumed from each stream.
	Cursor map[string]uint64 `json:"cursor,omitempty"`
	// Adopted is the JSON form of a core that has adopted the earlier entries' decisions. See [decision.Core].
	Adopted json.RawMessage `json:"adopted,omitempty"`
	// Failure is why the service has given up on the rollout.
	Failure string `json:"failure,omitempty"`
	// Closed ends the journal.
	Closed bool `json:"closed,omitempty"`
}

// Numbered returns the entry as this release writes it at some step.
func (e Entry) Numbered(step uint64) Entry {
	if e.Format, e.Step = Format, step; e.Input.Lead != nil || e.Adopted != nil {
		e.Cores = decision.Version
	}
	return e
}

// Journal is one service's record of one rollout. It is not safe for concurrent use.
type Journal struct {
	js      jetstream.JetStream
	subject string
	// last is the stream sequence of the latest entry, and step its own number.
	last, step uint64
	// unsaved counts the bytes of the entries since the last checkpoint, and deciding the time from their inputs to their appending.
	unsaved    int
	deciding   time.Duration
	saving     atomic.Bool
	prefetched func() (checkpointHeader, error)
}

// Of returns a journal, which may be empty. Read it before appending to it.
func Of(js jetstream.JetStream, service, rollout string) *Journal {
	return &Journal{js: js, subject: Subject(service, rollout)}
}

// Subject is where a service's journal of a rollout is stored.
func Subject(service, rollout string) string { return "refit.journal." + service + "." + rollout }

// Read calls each, in order, for the entries after the last one read or written. An unreadable message is set aside.
func (j *Journal) Read(ctx context.Context, each func(Entry) error) error {
	var parts Joiner
	var incomplete error
	rest := stream.Selection{Stream: events.StreamJournal, Subjects: []string{j.subject}, Sequence: j.last + 1}
	err := stream.Stored(ctx, j.js, rest, func(m stream.Message) error {
		j.last, j.unsaved = m.Sequence, j.unsaved+len(m.Data)
		text, _ := parts.Join(m)
		entry, err := Decode(text)
		switch {
		case errors.Is(err, ErrNewer):
			return fmt.Errorf("reading entry %d of %s: %w", m.Sequence, j.subject, err)
		case err != nil:
			zerolog.Ctx(ctx).Warn().Err(err).Str("subject", m.Subject).Uint64("sequence", m.Sequence).
				Msg("an unreadable message is set aside")
			stream.SetAside(j.js, m, err)
			return nil
		case entry.Format == 0:
			return nil
		case entry.Step > j.step+1:
			incomplete = fmt.Errorf("%w, step %d", ErrIncomplete, j.step+1)
		}
		j.step = entry.Step
		return each(entry)
	})
	return cmp.Or(err, incomplete)
}

// Decode reads one entry. Its Format is 0 if the text is empty, or other JSON.
func Decode(text []byte) (entry Entry, _ error) {
	if len(text) == 0 {
		return entry, nil
	}
	err := jsonv2.Unmarshal(text, &entry)
	if entry.Format > Format {
		return entry, Newer(entry.Format)
	}
	return entry, err
}

// ErrNewer is wrapped by the error that [Newer] returns.
var ErrNewer = errors.New("upgrade Refit")

// Newer is the error for an entry of a format above this release's.
func Newer(format int) error {
	return fmt.Errorf("it has journal format %d, and this release reads up to %d: %w", format, Format, ErrNewer)
}

// Append adds an entry. It returns [ErrFenced] if another process has appended since this one last read or wrote.
func (j *Journal) Append(ctx context.Context, entry Entry) error {
	if entry = entry.Numbered(j.step + 1); !entry.Input.Time.IsZero() {
		j.deciding += time.Since(entry.Input.Time)
	}
	text, err := json.Marshal(entry)
	if err != nil {
		return err
	}
	for _, m := range split(j.subject, text) {
		ack, err := j.js.PublishMsg(ctx, m, jetstream.WithExpectLastSequencePerSubject(j.last))
		if stream.IsConflict(err) {
			return ErrFenced
		}
		if err != nil {
			return fmt.Errorf("appending %d bytes to %s: %w", len(text), j.subject, err)
		}
		j.last = ack.Sequence
	}
	j.step, j.unsaved = entry.Step, j.unsaved+len(text)
	return nil
}

// List returns the rollouts for which a service has a journal, and says of each whether it is closed.
func List(ctx context.Context, js jetstream.JetStream, service string) (map[string]bool, error) {
	prefix, closed := Subject(service, ""), map[string]bool{}
	latest := stream.Selection{Stream: events.StreamJournal, Subjects: []string{prefix + "*"}, Latest: true}
	err := stream.Stored(ctx, js, latest, func(m stream.Message) error {
		text, _ := new(Joiner).Join(m) // a closing entry has one part
		entry, err := Decode(text)
		if closed[strings.TrimPrefix(m.Subject, prefix)] = entry.Closed && err == nil; errors.Is(err, ErrNewer) {
			return fmt.Errorf("reading the end of %s: %w", m.Subject, err)
		}
		return nil
	})
	return closed, err
}

const (
	// partSize stays under NATS's default message limit of 1 MiB.
	partSize = 768 << 10
	// partHeader, as in "2/3", marks each message of an entry that needs several.
	partHeader = "Refit-Part"
)

// split returns the messages that hold an entry.
func split(subject string, text []byte) (messages []*nats.Msg) {
	parts := slices.Collect(slices.Chunk(text, partSize))
	for at, part := range parts {
		m := nats.NewMsg(subject)
		if m.Data = part; len(parts) > 1 {
			m.Header.Set(partHeader, fmt.Sprintf("%d/%d", at+1, len(parts)))
		}
		messages = append(messages, m)
	}
	return messages
}

// Joiner puts the messages of journals together into entries. The zero value is ready to use.
type Joiner struct {
	// begun holds, by subject, the parts so far.
	begun map[string][][]byte
}

// Join returns an entry's text once all its parts have arrived. An entry whose writer died partway is dropped.
func (j *Joiner) Join(m stream.Message) (text []byte, whole bool) {
	var part, parts int
	if header := m.Header.Get(partHeader); header == "" {
		return m.Data, true
	} else if _, err := fmt.Sscanf(header, "%d/%d", &part, &parts); err != nil {
		return nil, false
	}
	if j.begun == nil {
		j.begun = map[string][][]byte{}
	}
	begun := j.begun[m.Subject]
	if delete(j.begun, m.Subject); part == 1 {
		begun = nil
	}
	switch begun = append(begun, m.Data); {
	case len(begun) != part:
	case part == parts:
		return bytes.Join(begun, nil), true
	default:
		j.begun[m.Subject] = begun
	}
	return nil, false
}
