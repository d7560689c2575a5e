//go:build unix

package driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"runtime"
	"slices"
	"strings"
)

// listedPackage matches a line of apt-cache madison, and one of dnf repoquery in the format that is asked for below.
var listedPackage = regexp.MustCompile(`(?m)^ *([\w-]+) \| +(\d+\.\d+\.\d+(?:~rke2r\d+)?)-\S+ \| `)

// available returns the versions for which the target minor's repository has all the named packages.
// It reads the repository afresh through the package manager, which uses the host's keys, credentials and proxy.
func (p packages) available(ctx context.Context, names []string) ([]string, error) {
	text, err := p.repository(p.target)
	if err != nil {
		return nil, err
	}
	if err := p.writeSources(p.target, text); err != nil {
		return nil, err
	}
	var output strings.Builder
	p.out = &output
	if p.Install == byApt {
		err = aptManager{p}.list(ctx, names)
	} else {
		err = dnfManager{p}.list(ctx, names)
	}
	if err != nil {
		if explained := p.explainKeyError(p.target, err); !errors.Is(err, explained) {
			return nil, explained
		}
		return nil, fmt.Errorf("%w: check that %s is released, and that the host can reach the repository in %s",
			err, p.target, p.repositoryPath())
	}
	versions := map[string][]string{}
	for _, line := range listedPackage.FindAllStringSubmatch(output.String(), -1) {
		versions[line[1]] = append(versions[line[1]], strings.ReplaceAll(line[2], "~", "+"))
	}
	return slices.DeleteFunc(slices.Clone(versions[names[0]]), func(v string) bool {
		return slices.ContainsFunc(names, func(name string) bool { return !slices.Contains(versions[name], v) })
	}), nil
}

func (a aptManager) list(ctx context.Context, names []string) error {
	if err := a.update(ctx, a.target); err != nil {
		return err
	}
	args := a.command(a.target, append([]string{"madison"}, names...)...)
	args[0] = "apt-cache"
	return a.runWith(ctx, unattended, args...)
}

// list waits for no lock, since it reads only the repository.
func (d dnfManager) list(ctx context.Context, names []string) error {
	arch := cmp.Or(map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[runtime.GOARCH], runtime.GOARCH)
	return d.runWith(ctx, withProxies(inEnglish), d.command(d.target, append([]string{
		"--setopt=*.skip_if_unavailable=0", "-y", "repoquery", "--available", "--arch=noarch," + arch,
		"--queryformat=%{name} | %{version}-%{release} | \n",
	}, names...)...)...)
}
