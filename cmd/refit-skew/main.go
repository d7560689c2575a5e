// Command refit-skew runs Refit's skew service.
package main

import (
	"context"
	"flag"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/refit-k8s/refit/internal/config"
	"github.com/refit-k8s/refit/internal/process"
	"github.com/refit-k8s/refit/services/skew"
)

func main() {
	var options skew.Options
	policy := flag.String("policy", "", "upstream, openshift, or a file of limits; the platform's own if empty")
	flag.DurationVar(&options.Silence, "agent-silence", 25*time.Second, "how long an agent may say nothing before this service reports in its place")
	namespace := flag.String("namespace", "refit-system", "the namespace of the agents' pods")
	prepare := func() (err error) {
		options.Policy, err = config.Policy(*policy)
		return err
	}
	process.Main(process.Program{Name: "refit-skew", Prepare: prepare, Run: func(ctx context.Context, env process.Env) error {
		group, ctx := errgroup.WithContext(ctx)
		group.Go(func() error { skew.Run(ctx, env, options); return nil })
		// A standby admits agents and vouches for users too.
		if env.Credentials != nil {
			group.Go(func() error { return env.Credentials.VouchForUsers(ctx, env.NATS, env.Kube.TakeAuthor) })
			group.Go(func() error {
				return env.Credentials.AdmitAgents(ctx, env.NATS, func(ctx context.Context, token string) (string, error) {
					return env.Kube.AgentNode(ctx, *namespace, token)
				})
			})
		}
		return group.Wait()
	}})
}
