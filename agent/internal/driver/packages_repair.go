//go:build unix

package driver

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/version"
)

// installingFile exists in the state folder from just before an install until its files are on disk and its packages are held.
const installingFile = "installing.json"

// unfinishedInstall is what installingFile holds.
type unfinishedInstall struct {
	Version version.Version `json:"version"`
	Names   []string        `json:"names"`
}

// programOf maps a package to the program that reports its version.
var programOf = map[string]string{"kubeadm": "kubeadm", "kubelet": "kubelet", "kubectl": "kubectl", rke2Package: RKE2}

// finishInstall syncs the installed files and removes installingFile. If the install included the kubelet,
// it first points the host's repository file at that kubelet's minor.
func (p packages) finishInstall(ctx context.Context, kubelet version.Version, names []string) error {
	if kubelet.Known() && (slices.Contains(names, "kubelet") || slices.Contains(names, rke2Package)) {
		if err := p.switchRepository(kubelet); err != nil {
			return err
		}
	}
	// rpm does not sync the files that it installs, and dpkg can be told not to.
	if err := p.run(ctx, "sync", "-f", p.host.Path("/usr/bin"), p.host.Path("/etc")); err != nil {
		return err
	}
	return os.Remove(p.host.Path(p.state(installingFile)))
}

// repair reinstalls and holds the packages of an install that failed, or that a power cut interrupted.
// It must run before anything asks their programs for a version, because those may be missing or truncated.
func (p packages) repair(ctx context.Context) error {
	text, err := os.ReadFile(p.host.Path(p.state(installingFile)))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	var install unfinishedInstall
	if err == nil {
		err = json.Unmarshal(text, &install)
	}
	if err == nil && len(install.Names) == 0 {
		err = errors.New("it names no package")
	}
	if err != nil {
		return fmt.Errorf("reading %s: %w: check the host's packages, and remove that file", p.state(installingFile), err)
	}
	p.logf("the install of %s did not finish, so its packages are checked first", install.Version)
	unlock, err := p.manager().lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	archives, err := p.replacements(ctx, install)
	if len(archives) > 0 {
		err = errors.Join(err, p.manager().reinstall(ctx, archives))
	}
	switch err = errors.Join(err, p.manager().hold(ctx, install.Names)); {
	case err == nil:
		return p.finishInstall(ctx, p.manager().query(ctx, install.Names[0]).version, install.Names)
	case p.job.Kind == events.CommandRollBackKubelet && p.expectVersion(ctx, "kubelet", p.target.Release()) == nil:
		p.logf("the old kubelet is back, and the other packages are left for a retry: %v", err)
		return p.switchRepository(p.target)
	}
	return fmt.Errorf("repairing the unfinished install of %s: %w: fix that and retry, or install the packages by hand",
		install.Version, err)
}

// replacements returns the archives of the packages that an unfinished install may have damaged.
// If some cannot be obtained, it returns the others with the error.
func (p packages) replacements(ctx context.Context, install unfinishedInstall) (archives []string, err error) {
	suspects := slices.DeleteFunc(slices.Clone(install.Names), func(name string) bool { return p.untouched(ctx, name, install.Version) })
	for _, name := range suspects {
		v, together := install.Version, install.Names
		// A rollback must not depend on the new kubelet being installable.
		if name == "kubelet" && p.job.Kind == events.CommandRollBackKubelet {
			v, together = p.target.Release(), []string{name}
		}
		if !p.isStaged(v, []string{name}) {
			if failed := p.download(ctx, v, together); failed != nil {
				err = failed
				continue
			}
		}
		archives = append(archives, p.manager().archives(v)[name])
	}
	if !p.checkCache(install.Version) {
		return archives, err
	}
	// The rest of the cache is what those packages depend on.
	cached := p.manager().archives(install.Version)
	for _, name := range slices.Sorted(maps.Keys(cached)) {
		if programOf[name] != "" || slices.Contains(install.Names, name) {
			continue
		}
		if state := p.manager().query(ctx, name); state.broken || (len(suspects) > 0 && !state.version.Known()) {
			archives = append(archives, cached[name])
		}
	}
	return archives, err
}

// untouched reports whether a package is intact at another version: the install did not reach it, or someone has since replaced it.
func (p packages) untouched(ctx context.Context, name string, installing version.Version) bool {
	state := p.manager().query(ctx, name)
	if state.broken || !state.version.Known() || state.version.Reached(p.asPackaged(installing)) {
		return false
	}
	return programOf[name] == "" || p.expectVersion(ctx, "/usr/bin/"+programOf[name], state.version) == nil
}
