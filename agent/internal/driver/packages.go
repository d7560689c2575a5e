//go:build unix

package driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/version"
)

// packages is the installer for apt and dnf. Each version gets its own cache, and its own copy of the host's repository file
// that points at its minor. So a download changes nothing that the host's own updates see.
type packages struct{ *work }

// packageManager is what apt and dnf do differently.
type packageManager interface {
	// download fills a version's cache with the packages, installed or not, and with what they depend on.
	download(ctx context.Context, v version.Version, names []string) error
	// cached returns glob patterns for the files in a version's folder that an install reads.
	cached() []string
	// archives returns the files in a version's cache by the name of their package.
	archives(v version.Version) map[string]string
	// query reads the host's package database.
	query(ctx context.Context, name string) packageState
	// list prints the target minor's versions of the packages, in the form that listedPackage matches.
	list(ctx context.Context, names []string) error
	// keyFix tells the user how to install a repository's current signing key.
	keyFix(repository string) string

	// lock waits until no other program is changing packages. The methods below need it.
	lock(ctx context.Context) (unlock func(), err error)
	installCached(ctx context.Context, v version.Version, names []string) error
	// reinstall writes the packages' files again, whatever the package database says about them.
	reinstall(ctx context.Context, archives []string) error
	hold(ctx context.Context, names []string) error
}

// packageState is a package's entry in the package database. Its version is unknown if it is not installed.
type packageState struct {
	version version.Version
	// broken is set if its install was interrupted.
	broken bool
}

func (p packages) manager() packageManager {
	if p.Install == byApt {
		return aptManager{p}
	}
	return dnfManager{p}
}

// asPackaged leaves out the vendor's suffix of a version, except RKE2's revision, which its packages have.
func (p packages) asPackaged(v version.Version) version.Version {
	if p.job.Driver.Name == RKE2 {
		return v
	}
	return v.Release()
}

// packaged leaves out a kubectl that did not come from a package.
func (p packages) packaged(names []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return name == "kubectl" && !p.host.Has("/usr/bin/kubectl") })
}

// fetch downloads a version. At stage it also gets the installed kubelet's package, so that a rollback needs no repository.
func (p packages) fetch(ctx context.Context, v version.Version, names ...string) error {
	// Wait for the lock now, so that a node is not drained only to wait for another program's updates.
	unlock, err := p.manager().lock(ctx)
	if err != nil {
		return err
	}
	unlock()
	if err := p.download(ctx, v, p.packaged(names)); err != nil {
		return err
	}
	if p.job.Kind != events.CommandStage || !slices.Contains(names, "kubelet") {
		return nil
	}
	return p.stageRollback(ctx)
}

func (p packages) stageRollback(ctx context.Context) error {
	old, err := versionOf(ctx, p.host, "kubelet")
	if err != nil || p.SkipRollbackPackage || old.Reached(p.target) {
		return err
	}
	if err := p.ensure(ctx, old.Release(), "kubelet"); err != nil {
		return fmt.Errorf("a rollback needs the installed kubelet's package (to upgrade without it, set skipRollbackPackage), but %w", err)
	}
	return nil
}

func (p packages) ensure(ctx context.Context, v version.Version, names ...string) error {
	if names = p.packaged(names); !p.isStaged(v, names) {
		return p.download(ctx, v, names)
	}
	return nil
}

func (p packages) install(ctx context.Context, v version.Version, names ...string) error {
	if err := p.ensure(ctx, v, names...); err != nil {
		return err
	}
	names = p.packaged(names)
	unlock, err := p.manager().lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	if err := writeJSON(p.host.Path(p.state(installingFile)), unfinishedInstall{v, names}); err != nil {
		return err
	}
	// An install removes the packages' hold even if it fails, so hold them again in either case.
	if err := errors.Join(p.manager().installCached(ctx, v, names), p.manager().hold(ctx, names)); err != nil {
		return cmp.Or(p.keyError(v, err), err)
	}
	return p.finishInstall(ctx, v, names)
}

// copyKubelet has nothing to do, because stage has downloaded the old kubelet's package.
func (packages) copyKubelet(string) error { return nil }

func (p packages) restoreKubelet(ctx context.Context, v version.Version, _ string) error {
	return p.install(ctx, v, "kubelet")
}

func (p packages) stagedProgram(ctx context.Context, v version.Version, name string) (string, error) {
	program := p.staged(v, name)
	if p.expectVersion(ctx, program, v.Release()) == nil {
		return program, nil
	}
	if err := p.ensure(ctx, v, name); err != nil {
		return "", err
	}
	if err := p.unpack(ctx, p.manager().archives(v)[name], name, p.host.Path(program)); err != nil {
		return "", err
	}
	if err := p.expectVersion(ctx, program, v.Release()); err != nil {
		return "", fmt.Errorf("%w: check that the state folder is not mounted noexec", err)
	}
	return program, nil
}
