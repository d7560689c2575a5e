package binaries

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// installFromCondaForge keeps only the programs, which are statically linked,
// and drops the rest of the environment.
func (s Source) installFromCondaForge(ctx context.Context, b bundle, dir string) error {
	prefix := filepath.Join(dir, "environment")
	args := append([]string{
		"create", "--yes", "--quiet", "--prefix", prefix, "--override-channels", "--channel", "conda-forge",
	}, b.packages...)
	if out, err := exec.CommandContext(ctx, s.Micromamba, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("micromamba: %w: %s", err, bytes.TrimSpace(out))
	}
	for _, program := range b.programs {
		if err := os.Rename(filepath.Join(prefix, "bin", program), filepath.Join(dir, program)); err != nil {
			return err
		}
	}
	return os.RemoveAll(prefix)
}
