// Command refit-drain runs Refit's drain service.
package main

import (
	"context"

	"github.com/refit-k8s/refit/internal/process"
	"github.com/refit-k8s/refit/services/drain"
)

func main() {
	process.Main(process.Program{Name: "refit-drain", Run: func(ctx context.Context, env process.Env) error {
		drain.Run(ctx, env)
		return nil
	}})
}
