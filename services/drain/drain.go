// Package drain is the shell of the drain service. It feeds the core with the cluster's objects, and performs its evictions and surges.
package drain

import (
	"context"

	"github.com/refit-k8s/refit/internal/kube"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/process"
	"github.com/refit-k8s/refit/internal/runtime/leader"
	"github.com/refit-k8s/refit/services/drain/core"
)

// Run runs the service until the context ends.
func Run(ctx context.Context, env process.Env) {
	leader.Run(ctx, env, leader.Service{
		Role:           core.Role,
		StatusSubjects: []string{"refit.status.>"},
		Start: func(ctx context.Context, t *leader.Term) error {
			platform, err := env.Kube.Feed(ctx, t.Put, append([]kube.Kind{kube.Nodes, kube.Unscheduled}, kube.Surroundings...)...)
			t.Put(cluster.Change{Platform: platform})
			return err
		},
		Perform: env.Kube.Perform,
	})
}
