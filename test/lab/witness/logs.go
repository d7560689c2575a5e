package witness

import (
	"bytes"
	"context"
	"fmt"

	"github.com/refit-k8s/refit/internal/history/export"
	"github.com/refit-k8s/refit/internal/history/invariant"
	"github.com/refit-k8s/refit/internal/history/verify"
	"github.com/refit-k8s/refit/internal/nats/conn"
	"github.com/refit-k8s/refit/internal/render"
)

// Logs gathers the record of every rollout in a log. It also exports each, and fails unless the file verifies.
func Logs(ctx context.Context, b *conn.Client) ([]*export.Log, error) {
	rollouts, err := b.Rollouts(ctx)
	records := make([]*export.Log, len(rollouts))
	for at := 0; at < len(rollouts) && err == nil; at++ {
		if records[at], err = export.Gather(ctx, b, rollouts[at]); err == nil {
			err = verifyLog(ctx, b, rollouts[at])
		}
	}
	return records, err
}

func verifyLog(ctx context.Context, b *conn.Client, r conn.Rollout) error {
	var file bytes.Buffer
	if _, err := export.Export(ctx, b, r, &file); err != nil {
		return err
	}
	log, err := export.Open(&file)
	if err != nil {
		return err
	}
	verdict, err := verify.Verify(log)
	if err == nil && !verdict.Passed {
		var page render.Page
		verdict.Write(&page)
		err = fmt.Errorf("the export of rollout %s does not verify:\n%s", r.ID, page.String())
	}
	return err
}

// Judge runs [Witness.Check], and also the invariant checker over each of Refit's own logs.
func (w *Witness) Judge(ctx context.Context, records ...*export.Log) (invariant.Result, error) {
	result, err := w.Check(ctx, records...)
	for _, record := range records {
		result.Add(invariant.CheckLog(record))
	}
	return result, err
}
