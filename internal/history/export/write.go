package export

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/buildinfo"
	"github.com/refit-k8s/refit/internal/nats/conn"
)

// Export writes a rollout's log as a file. It returns a sentence for each part that the streams no longer have.
func Export(ctx context.Context, log *conn.Client, r conn.Rollout, to io.Writer) (dropped []string, err error) {
	w := NewWriter(to, r.ID, log.ID())
	if err := NewSource(r, "*").Stored(ctx, log.JS, w.Write); err != nil {
		return nil, err
	}
	return w.Close()
}

type Writer struct {
	buffer  *bufio.Writer
	encoder *json.Encoder
	lines   int

	// These track the records written, so that Close can tell what the streams had already dropped.
	requested bool
	steps     map[string]uint64
	lostSteps map[string]uint64
	logged    map[string]bool
	consumed  []string
}

// NewWriter begins a file. An error in writing shows by Close at the latest.
func NewWriter(to io.Writer, rollout, log string) *Writer {
	w := &Writer{steps: map[string]uint64{}, lostSteps: map[string]uint64{}, logged: map[string]bool{}}
	w.buffer = bufio.NewWriterSize(to, 1<<16)
	w.encoder = json.NewEncoder(w.buffer)
	_ = w.encoder.Encode(Header{Format: Format, Rollout: rollout, Log: log, Release: buildinfo.Version()})
	return w
}

func (w *Writer) Write(r Record) error {
	w.lines++
	w.tally(r)
	if r.stored == nil {
		return w.encoder.Encode(line{N: w.lines, Record: r})
	}
	verbatim := struct {
		N       int             `json:"n"`
		At      time.Time       `json:"at"`
		Event   json.RawMessage `json:"event,omitempty"`
		Service string          `json:"service,omitempty"`
		Entry   json.RawMessage `json:"entry,omitempty"`
	}{N: w.lines, At: r.At, Event: r.stored}
	if r.Service != "" {
		verbatim.Event, verbatim.Service, verbatim.Entry = nil, r.Service, r.stored
	}
	return w.encoder.Encode(verbatim)
}

func (w *Writer) tally(r Record) {
	if r.Event != nil {
		_, request := r.Event.Data.(*events.RolloutRequested)
		w.requested, w.logged[r.Event.ID] = w.requested || request, true
	}
	if r.Entry != nil {
		w.lostSteps[r.Service] += r.Entry.Step - min(r.Entry.Step, w.steps[r.Service]+1)
		w.steps[r.Service] = r.Entry.Step
		for _, e := range r.Entry.Input.Events {
			w.consumed = append(w.consumed, e.ID)
		}
	}
}

// Close writes the End line. It returns a sentence for each missing part of the log, and stores those in that line too.
func (w *Writer) Close() (dropped []string, err error) {
	if !w.requested {
		dropped = append(dropped, "The request that began the rollout had been dropped before the export.")
	}
	for _, service := range Services {
		if lost := w.lostSteps[service]; lost > 0 {
			dropped = append(dropped, fmt.Sprintf("%d entries of the %s journal had been dropped before the export.", lost, service))
		}
	}
	if w.steps[Orchestrator] == 0 {
		dropped = append(dropped, "The orchestrator's journal had been dropped before the export, or had not begun.")
	}
	if lost := len(slices.DeleteFunc(w.consumed, func(id string) bool { return w.logged[id] })); lost > 0 {
		const note = "%d events that the journals took in were not in the streams at the export. The journals have their copies."
		dropped = append(dropped, fmt.Sprintf(note, lost))
	}
	end := struct {
		N       int      `json:"n"`
		End     bool     `json:"end"`
		Dropped []string `json:"dropped,omitempty"`
	}{w.lines + 1, true, dropped}
	return dropped, cmp.Or(w.encoder.Encode(end), w.buffer.Flush())
}
