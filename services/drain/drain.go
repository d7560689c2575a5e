// Package drain runs the drain service.
package drain

import (
	"context"

	"github.com/refit-k8s/refit/internal/cluster"
	"github.com/refit-k8s/refit/internal/core/drain"
	"github.com/refit-k8s/refit/internal/kube"
	"github.com/refit-k8s/refit/internal/service"
)

// Run runs the service until the context ends.
func Run(ctx context.Context, env service.Env) {
	service.Run(ctx, env, service.Service{
		Role:  drain.Role,
		Reads: []string{"refit.status.>"},
		Start: func(ctx context.Context, t *service.Term) error {
			platform, err := env.Kube.Feed(ctx, t.Put, append([]kube.Kind{kube.Nodes, kube.Unscheduled}, kube.Surroundings...)...)
			t.Put(cluster.Change{Platform: platform})
			return err
		},
		Perform: env.Kube.Perform,
	})
}
