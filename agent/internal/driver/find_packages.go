//go:build unix

package driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/refit-k8s/refit/agent/internal/host"
)

// listedPackage matches a line of apt-cache madison, and one of dnf repoquery in the format that is asked for below.
var listedPackage = regexp.MustCompile(`(?m)^ *([\w-]+) \| +(\d+\.\d+\.\d+(?:~rke2r\d+)?)-\S+ \| `)

// available returns the versions of which the target minor's repository has all the named packages.
// It reads the repository afresh, through the package manager, and so with the host's keys, credentials and proxy.
func (p packages) available(ctx context.Context, names []string) ([]string, error) {
	text, err := p.repository(p.target)
	if err != nil {
		return nil, err
	}
	source := p.host.Path(p.staged(p.target, "sources", filepath.Base(p.file())))
	if err := host.Write(source, 0o600, excludeLine.ReplaceAllString(text, "")); err != nil {
		return nil, err
	}
	var said strings.Builder
	p.out = &said
	if p.Install == byApt {
		err = aptGet{p}.list(ctx, names)
	} else {
		err = dnfTool{p}.list(ctx, names)
	}
	if err != nil {
		if explained := p.explain(p.target, err); !errors.Is(err, explained) {
			return nil, explained
		}
		return nil, fmt.Errorf("%w: check that %s is released, the repository in %s, and the host's way to it", err, p.target, p.file())
	}
	versions := map[string][]string{}
	for _, line := range listedPackage.FindAllStringSubmatch(said.String(), -1) {
		versions[line[1]] = append(versions[line[1]], strings.ReplaceAll(line[2], "~", "+"))
	}
	return slices.DeleteFunc(slices.Clone(versions[names[0]]), func(v string) bool {
		return slices.ContainsFunc(names, func(name string) bool { return !slices.Contains(versions[name], v) })
	}), nil
}

func (a aptGet) list(ctx context.Context, names []string) error {
	if err := a.update(ctx, a.target); err != nil {
		return err
	}
	args := a.command(a.target, append([]string{"madison"}, names...)...)
	args[0] = "apt-cache"
	return a.runWith(ctx, unattended, args...)
}

// list waits for no lock, since it reads only the repository.
func (d dnfTool) list(ctx context.Context, names []string) error {
	arch := cmp.Or(map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[runtime.GOARCH], runtime.GOARCH)
	return d.runWith(ctx, downloading(inEnglish), d.command(d.target, append([]string{
		"--setopt=*.skip_if_unavailable=0", "-y", "repoquery", "--available", "--arch=noarch," + arch,
		"--queryformat=%{name} | %{version}-%{release} | \n",
	}, names...)...)...)
}
