package witness

import (
	"bytes"
	"context"
	"fmt"

	"github.com/refit-k8s/refit/internal/archive"
	"github.com/refit-k8s/refit/internal/bus"
	"github.com/refit-k8s/refit/internal/invariant"
	"github.com/refit-k8s/refit/internal/replay"
	"github.com/refit-k8s/refit/internal/report"
)

// Logs gathers the record of every rollout in a log. It also exports each, and fails unless the file verifies.
func Logs(ctx context.Context, b *bus.Bus) ([]*archive.Archive, error) {
	rollouts, err := b.Rollouts(ctx)
	records := make([]*archive.Archive, len(rollouts))
	for at := 0; at < len(rollouts) && err == nil; at++ {
		if records[at], err = archive.Gather(ctx, b, rollouts[at]); err == nil {
			err = verify(ctx, b, rollouts[at])
		}
	}
	return records, err
}

func verify(ctx context.Context, b *bus.Bus, r bus.Rollout) error {
	var file bytes.Buffer
	if _, err := archive.Export(ctx, b, r, &file); err != nil {
		return err
	}
	log, err := archive.Open(&file)
	if err != nil {
		return err
	}
	verdict, err := replay.Verify(log)
	if err == nil && !verdict.Passed {
		var page report.Page
		verdict.Write(&page)
		err = fmt.Errorf("the export of rollout %s does not verify:\n%s", r.ID, page.String())
	}
	return err
}

// Judge is [Witness.Check], and the checker over each of Refit's own records.
func (w *Witness) Judge(ctx context.Context, records ...*archive.Archive) (invariant.Result, error) {
	result, err := w.Check(ctx, records...)
	for _, record := range records {
		result.Add(invariant.CheckLog(record))
	}
	return result, err
}
