package lab

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
)

const rootModule = "github.com/refit-k8s/refit"

// Build compiles Refit's commands and the lab's into dir, for Options.Bin. The
// working directory must be inside the repository. With a dir that is kept
// between runs, only what has changed is linked again.
func Build(ctx context.Context, dir string) error {
	cmd := exec.CommandContext(ctx, "go", "build", "-buildvcs=false", "-o", dir+string(filepath.Separator),
		rootModule+"/cmd/...", rootModule+"/test/lab/cmd/...")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("building Refit and the lab into %s (this needs Go, and the repository as working directory): %w\n%s",
			dir, err, out)
	}
	return nil
}
