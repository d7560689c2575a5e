// Command refit upgrades, maintains and drains Kubernetes nodes. It also works as kubectl-refit.
package main

import (
	"os"

	"github.com/refit-k8s/refit/internal/cli"
)

func main() { os.Exit(cli.Run()) }
