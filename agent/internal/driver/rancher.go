//go:build unix

package driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"regexp"
	"runtime"
	"strings"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/version"
)

// rancher is the driver for k3s and RKE2, which have the control plane and the kubelet in one binary and one systemd unit.
type rancher struct {
	*work
	name string
}

// unitsOf holds each driver's systemd units: the server's, and then the agent's.
var unitsOf = map[string][]string{K3s: {"k3s", "k3s-agent"}, RKE2: {"rke2-server", "rke2-agent"}}

var revisionOf = map[string]*regexp.Regexp{
	K3s:  regexp.MustCompile(`^(.*)[-+_.](k3s\d+)$`),
	RKE2: regexp.MustCompile(`^(.*)[-+_.](rke2r\d+)$`),
}

// withRevision formats a version as the vendor's releases do, with a plus before the revision.
func withRevision(driver string, v version.Version) (string, error) {
	parts := revisionOf[driver].FindStringSubmatch(strings.ToLower(v.String()))
	if parts == nil {
		example := map[string]string{K3s: "k3s1", RKE2: "rke2r1"}[driver]
		return "", fmt.Errorf("%s is not a release of %s: name its revision too, as in %s+%s", v, driver, v.Release(), example)
	}
	return parts[1] + "+" + parts[2], nil
}

func (b *rancher) artifact(arch string) artifact {
	file := "rke2.linux-" + arch
	if b.name == K3s {
		file = cmp.Or(map[string]string{"amd64": "k3s", "arm": "k3s-armhf"}[arch], "k3s-"+arch)
	}
	folder := "v" + b.target.String()
	return artifact{name: b.name, file: path.Join(folder, file), sums: path.Join(folder, "sha256sum-"+arch+".txt"), version: b.target}
}

func (b *rancher) do(ctx context.Context) error {
	switch b.job.Kind {
	case events.CommandStage:
		return b.stage(ctx)
	case events.CommandUpgradeControlPlane, events.CommandUpgradeKubelet:
		return b.upgrade(ctx)
	}
	return fmt.Errorf("the %s driver cannot %s", b.name, b.job.Kind)
}

// stage checks neither swap nor the container runtime, because k3s and RKE2 tolerate swap and bring their own runtime.
func (b *rancher) stage(ctx context.Context) error {
	err := b.preflight([]string{b.name, "systemctl"}, map[string]func() error{
		checkDisk:   func() error { return b.enoughDisk(b.name, b.datastore()) },
		checkCgroup: func() error { return b.cgroupV2(false) },
	})
	if err != nil {
		return err
	}
	unit, err := b.service(ctx)
	if err != nil {
		return err
	}
	// A server will need a snapshot. At this point, only the default unit name shows that a node is a server.
	if unit == unitsOf[b.name][0] && b.datastore() == "" && !b.SkipSnapshot {
		return b.noSnapshot(b.noDatastore())
	}
	if names := b.rpms(ctx); names != nil {
		return packages{b.work}.fetch(ctx, b.target, names...)
	}
	_, err = b.stageOwnBinary(ctx)
	return err
}

func (b *rancher) stageOwnBinary(ctx context.Context) (string, error) {
	if err := b.checkSource(); err != nil {
		return "", fmt.Errorf("this host does not have %s from dnf, so %w", b.name, err)
	}
	return b.stageBinary(ctx, b.artifact(runtime.GOARCH))
}

// rke2Package is the RPM that holds RKE2's binary. rke2-server and rke2-agent hold the units, and need the same version of it.
const rke2Package = "rke2-common"

// rpms returns RKE2's installed packages, or nil unless the binary in use came from dnf.
func (b *rancher) rpms(ctx context.Context) (names []string) {
	if _, err := b.host.Look("dnf"); err != nil || b.name != RKE2 {
		return nil
	}
	if inUse, err := b.host.Look(RKE2); err == nil && b.host.Path(inUse) != b.host.Path("/usr/bin/rke2") {
		return nil
	}
	for _, name := range append([]string{rke2Package}, unitsOf[RKE2]...) {
		if len(dnfManager{packages{b.work}}.versions(ctx, name)) > 0 {
			names = append(names, name)
		}
	}
	return names
}

// prepare downloads the target, and returns a function that installs it.
func (b *rancher) prepare(ctx context.Context) (install func() error, err error) {
	names := b.rpms(ctx)
	if names == nil {
		staged, err := b.stageOwnBinary(ctx)
		return func() error { return b.swap(ctx, staged, b.name) }, err
	}
	p := packages{b.work}
	if err := p.repair(ctx); err != nil {
		return nil, err
	}
	return func() error {
		if err := p.install(ctx, b.target, names...); err != nil {
			return err
		}
		return b.expectVersion(ctx, b.name, b.target)
	}, p.ensure(ctx, b.target, names...)
}

// service finds the unit that runs the binary: the one that is active, or after a failure the one that is enabled.
func (b *rancher) service(ctx context.Context) (string, error) {
	units := unitsOf[b.name]
	if b.Service != "" {
		units = []string{b.Service}
	}
	for _, question := range []string{"is-active", "is-enabled"} {
		for _, unit := range units {
			if cmd, err := b.host.Command(ctx, "systemctl", question, "--quiet", unit); err == nil && cmd.Run() == nil {
				return unit, nil
			}
		}
	}
	return "", fmt.Errorf("systemd has no active or enabled %s: name the unit with service", strings.Join(units, " or "))
}

func (b *rancher) upgrade(ctx context.Context) error {
	unit, err := b.service(ctx)
	if err != nil {
		return err
	}
	install, err := b.prepare(ctx)
	if err != nil {
		return err
	}
	old, err := versionOf(ctx, b.host, b.name)
	switch {
	case err != nil:
		return err
	case b.target.Older(old):
		return fmt.Errorf("%s is %s, so %s would be a downgrade: choose a later version", b.name, old, b.target)
	case !old.Reached(b.target):
		err = b.replace(ctx, unit, install)
	case b.rpms(ctx) != nil:
		err = install() // the binary is new, but rpm's database may not be, if the binary was swapped by hand
	}
	if err != nil {
		return err
	}
	b.removeOlderDownloads()
	if err := b.restart(ctx, unit); err != nil {
		return err
	}
	return b.prune(ctx)
}

// replace takes a snapshot if the node is a server, and installs the binary. If that fails, the old version keeps running.
func (b *rancher) replace(ctx context.Context, unit string, install func() error) (err error) {
	stopped := false
	// Every server takes a snapshot: an upgrade to a new revision has no first node, and the first node may not run etcd.
	if b.job.Kind == events.CommandUpgradeControlPlane || b.datastore() != "" {
		if stopped, err = b.snapshot(ctx, unit); err != nil {
			err = b.noSnapshot(err)
		}
	}
	if err == nil {
		err = install()
	}
	if err != nil && stopped {
		return errors.Join(err, b.run(ctx, "systemctl", "start", unit))
	}
	return err
}
