package conn

import (
	"context"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/nats/stream"
)

// Rollout is a request in the log, and how far it got.
type Rollout struct {
	ID   string
	Spec events.Spec
	// Sequence and Began say where and when its first event was stored, and Ended when its last was.
	Sequence     uint64
	Began, Ended time.Time
	Started      bool
	Finished     bool
}

// Rollouts lists the rollouts in the log, oldest first.
func (c *Client) Rollouts(ctx context.Context) ([]Rollout, error) {
	var all []Rollout
	index := map[string]int{}
	subjects := []string{"refit.log.*._.rollout.requested", "refit.log.*._.rollout.started", "refit.log.*._.rollout.finished"}
	err := stream.Stored(ctx, c.JS, stream.Selection{Stream: events.StreamLog, Subjects: subjects}, func(m stream.Message) error {
		e, err := events.Decode(m.Subject, m.Data)
		if err != nil || e.Rollout == "" {
			return nil // whoever reads the log sets it aside
		}
		if _, known := index[e.Rollout]; !known {
			index[e.Rollout], all = len(all), append(all, Rollout{ID: e.Rollout, Sequence: m.Sequence, Began: m.Time})
		}
		switch r := &all[index[e.Rollout]]; data := e.Data.(type) {
		case *events.RolloutRequested:
			if r.Sequence == m.Sequence {
				r.Spec = data.Spec
			}
		case *events.RolloutStarted:
			r.Started, r.Spec = true, data.Spec
		case *events.RolloutFinished:
			r.Finished, r.Ended = true, m.Time
		}
		return nil
	})
	return all, err
}
