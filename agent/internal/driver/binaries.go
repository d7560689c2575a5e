//go:build unix

package driver

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"runtime"

	"github.com/refit-k8s/refit/agent/internal/host"
	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/version"
)

// binaries installs kubeadm, the kubelet and kubectl as plain files.
type binaries struct{ *work }

// each stages each program, and calls use with its path. It skips kubectl if the source has none.
func (b binaries) each(ctx context.Context, v version.Version, names []string, use func(staged, name string) error) error {
	for _, name := range names {
		file := path.Join("v"+v.String(), "bin", "linux", runtime.GOARCH, name)
		absent := b.staged(v, name+".absent")
		if b.job.Kind != events.CommandStage && b.host.Has(absent) && !b.host.Has(b.staged(v, name)) {
			continue
		}
		staged, err := b.stageBinary(ctx, artifact{name: name, file: file, sums: file + ".sha256", version: v})
		switch {
		case name == "kubectl" && errors.Is(err, fs.ErrNotExist):
			b.log("the source has no kubectl, so the host's stays as it is")
			err = host.Write(b.host.Path(absent), 0o600, "")
		case err == nil:
			err = use(staged, name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (b binaries) fetch(ctx context.Context, v version.Version, names ...string) error {
	return b.each(ctx, v, names, func(_, _ string) error { return nil })
}

func (b binaries) ensure(ctx context.Context, v version.Version, names ...string) error {
	return b.fetch(ctx, v, names...)
}

func (b binaries) install(ctx context.Context, v version.Version, names ...string) error {
	return b.each(ctx, v, names, func(staged, name string) error { return b.swap(ctx, staged, name) })
}

// repair has nothing to do, because binaries are replaced atomically.
func (binaries) repair(context.Context) error { return nil }

func (b binaries) copyKubelet(folder string) error {
	kubelet, err := b.host.Look("kubelet")
	if err != nil {
		return err
	}
	return host.Copy(b.host.Path(kubelet), b.host.Path(path.Join(folder, "kubelet")))
}

func (b binaries) restoreKubelet(ctx context.Context, _ version.Version, folder string) error {
	return b.swap(ctx, path.Join(folder, "kubelet"), "kubelet")
}

func (b binaries) stagedProgram(ctx context.Context, v version.Version, name string) (string, error) {
	return b.staged(v, name), b.fetch(ctx, v, name)
}
