package main

import (
	"context"
	"embed"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
)

//go:embed package
var packageFiles embed.FS

// repositories returns a folder of signed apt and rpm repositories, one of each for every minor.
// Packages are built here, and never installed.
func (c cache) repositories(ctx context.Context) (string, error) {
	return c.entry("repositories", []any{packageFiles, releases}, func(dir string) error {
		keys, err := os.MkdirTemp("", "refit-keys-")
		if err != nil {
			return err
		}
		defer func() {
			_ = errors.Join(run(ctx, "gpgconf", "--homedir", keys, "--kill", "gpg-agent"), os.RemoveAll(keys))
		}()
		for _, r := range releases {
			programs, err := r.programs(ctx)
			if err != nil {
				return err
			}
			cmd := exec.CommandContext(ctx, "sh", "publish.sh", dir, r.version,
				programs["kubeadm"], programs["kubelet"], programs["kubectl"])
			cmd.Dir, cmd.Env = filepath.Join(source, "package"), append(os.Environ(), "GNUPGHOME="+keys)
			if _, err := output(cmd); err != nil {
				return err
			}
		}
		return nil
	})
}
