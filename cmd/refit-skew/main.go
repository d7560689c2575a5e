// Command refit-skew runs Refit's skew service.
package main

import (
	"context"
	"flag"
	"time"

	"github.com/refit-k8s/refit/internal/config"
	"github.com/refit-k8s/refit/internal/process"
	"github.com/refit-k8s/refit/services/skew"
)

func main() {
	var options skew.Options
	policy := flag.String("policy", "", "upstream, openshift, or a file of limits; the platform's own if empty")
	flag.DurationVar(&options.Silence, "agent-silence", 25*time.Second, "how long an agent may be silent before skew reports its node")
	namespace := flag.String("namespace", "refit-system", "the namespace of the agents' pods")
	prepare := func() (err error) {
		options.Policy, err = config.Policy(*policy)
		return err
	}
	process.Main(process.Program{Name: "refit-skew", Prepare: prepare, Run: func(ctx context.Context, env process.Env) error {
		return skew.RunWithAuth(ctx, env, options, *namespace)
	}})
}
