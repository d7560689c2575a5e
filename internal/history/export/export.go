// Package export reads one rollout's events and journals from the streams, writes them as a file of JSON lines, and reads that back.
// Reading and writing are streamed, since the log of a large rollout runs to gigabytes.
package export

import (
	"context"
	"errors"
	"io"
	"strings"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/nats/conn"
	"github.com/refit-k8s/refit/internal/runtime/journal"
)

// Format is the version of the file that this release writes, and the newest that it reads.
const Format = 1

const Orchestrator = "orchestrator"

// Services names the services that keep journals.
var Services = []string{Orchestrator, "drain", "skew"}

// Header is a file's first line.
type Header struct {
	Format  int    `json:"refitLog"`
	Rollout string `json:"rollout"`
	Log     string `json:"log"`
	// Release is that of the program that wrote the file.
	Release string `json:"release,omitempty"`
}

// Record is an event, or an entry of a service's journal.
type Record struct {
	// At is when NATS stored it. Senders' own clocks may differ.
	At      time.Time      `json:"at"`
	Event   *events.Event  `json:"event,omitempty"`
	Service string         `json:"service,omitempty"`
	Entry   *journal.Entry `json:"entry,omitempty"`

	// stored is the message as NATS has it, with any fields that this release does not know.
	stored []byte
}

// line is any line of a file but the first.
type line struct {
	// N counts the lines from 1, so that a lost or repeated line is detected.
	N int `json:"n"`
	Record
	// End marks the last line, so that a truncated file is detected.
	End     bool     `json:"end,omitempty"`
	Dropped []string `json:"dropped,omitempty"`
}

// Log is a rollout's events and journals in memory. Use it only for small rollouts.
type Log struct {
	Rollout  string
	Events   []events.Event
	Journals map[string][]journal.Entry
}

func (l *Log) Add(r Record) error {
	if l.Journals == nil {
		l.Journals = map[string][]journal.Entry{}
	}
	if r.Event != nil {
		l.Events = append(l.Events, *r.Event)
	} else if r.Entry != nil {
		l.Journals[r.Service] = append(l.Journals[r.Service], *r.Entry)
	}
	return nil
}

// Gather reads a rollout's log from the streams.
func Gather(ctx context.Context, log *conn.Client, r conn.Rollout) (*Log, error) {
	l := &Log{Rollout: r.ID}
	return l, NewSource(r, "*").Stored(ctx, log.JS, l.Add)
}

// Load reads a file, which must be whole.
func Load(file io.Reader) (*Log, error) {
	r, err := Open(file)
	if err != nil {
		return nil, err
	}
	l := &Log{Rollout: r.Rollout}
	if err = r.Each(l.Add); err == nil && !r.Whole() {
		err = errors.New(strings.Join(r.Notes(), " "))
	}
	return l, err
}
