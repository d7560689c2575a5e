// Command refit-orchestrator runs Refit's orchestrator.
package main

import (
	"context"
	"errors"
	"flag"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/refit-k8s/refit/internal/history/retention"
	"github.com/refit-k8s/refit/internal/process"
	"github.com/refit-k8s/refit/services/orchestrator"
)

func main() {
	options := orchestrator.Options{Retention: retention.Default}
	keep := &options.Retention
	flag.StringVar(&options.Namespace, "namespace", "", "the namespace of Refit's Secrets and NATS pods, which the CLI looks up")
	flag.DurationVar(&keep.Age, "retention", keep.Age, "how long a rollout's log is kept after its end")
	flag.IntVar(&keep.Rollouts, "keep-rollouts", keep.Rollouts, "how many finished rollouts are kept at most")
	size := resource.QuantityValue{Quantity: *resource.NewQuantity(int64(keep.Bytes), resource.BinarySI)}
	flag.Var(&size, "keep-size", "the size of the log above which the oldest finished rollouts are dropped")
	webhook := flag.String("webhook-file", "", "a file with the URL to tell when a rollout starts, is blocked, fails or is done")
	name := flag.String("cluster-name", "", "how the webhook's messages name this cluster")
	prepare := func() (err error) {
		if keep.Bytes = uint64(size.Value()); keep.Age <= 0 || keep.Rollouts < 1 || size.Sign() <= 0 {
			return errors.New("give --retention, --keep-rollouts and --keep-size above zero")
		}
		if *webhook != "" {
			options.Webhook, err = orchestrator.LoadWebhook(*webhook, *name)
		}
		return err
	}
	process.Main(process.Program{Name: "refit-orchestrator", Prepare: prepare, Run: func(ctx context.Context, env process.Env) error {
		orchestrator.Run(ctx, env, options)
		return nil
	}})
}
