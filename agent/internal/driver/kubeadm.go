//go:build unix

package driver

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/version"
)

// installer installs kubeadm, the kubelet and kubectl on a host, from packages or as plain binaries.
type installer interface {
	// fetch downloads, and installs nothing.
	fetch(ctx context.Context, v version.Version, names ...string) error
	// ensure downloads only what is not staged yet. install does the same first.
	ensure(ctx context.Context, v version.Version, names ...string) error
	install(ctx context.Context, v version.Version, names ...string) error
	// stagedProgram returns the host's path of a runnable copy of a program, and installs nothing.
	stagedProgram(ctx context.Context, v version.Version, name string) (string, error)
	// repair finishes an install that was interrupted.
	repair(ctx context.Context) error
	// copyKubelet saves in a folder whatever restoreKubelet will need.
	copyKubelet(folder string) error
	restoreKubelet(ctx context.Context, v version.Version, folder string) error
}

type kubeadm struct {
	*work
	installer
	// configMaps caches the ConfigMaps that this job has read, by name.
	configMaps map[string]map[string]string
}

func newKubeadm(w *work) *kubeadm {
	if w.Install == byBinaries {
		return &kubeadm{w, binaries{w}, map[string]map[string]string{}}
	}
	return &kubeadm{w, packages{w}, map[string]map[string]string{}}
}

func (k *kubeadm) do(ctx context.Context) error {
	if k.job.Kind != events.CommandStage {
		if err := k.repair(ctx); err != nil {
			return err
		}
	}
	switch k.job.Kind {
	case events.CommandStage:
		return k.stage(ctx)
	case events.CommandUpgradeControlPlane:
		return k.upgradeControlPlane(ctx)
	case events.CommandUpgradeKubelet:
		return k.upgradeKubelet(ctx)
	case events.CommandRollBackKubelet:
		return k.rollBack(ctx)
	}
	return fmt.Errorf("the kubeadm driver cannot %s", k.job.Kind)
}

func (k *kubeadm) isControlPlane() bool { return k.host.Has(manifestOf(events.APIServer)) }

// withKubectl adds kubectl if the host has it.
func (k *kubeadm) withKubectl(names ...string) []string {
	if _, err := k.host.Look("kubectl"); err == nil {
		return append(names, "kubectl")
	}
	return names
}

// checkOneMinor fails if the target is more than one minor newer than an installed program.
// A program that does not run passes: its install was interrupted, and is about to be repeated.
func (k *kubeadm) checkOneMinor(ctx context.Context, program string) error {
	if now, _ := versionOf(ctx, k.host, program); now.Known() && k.target.Minor() > now.Minor()+1 {
		return fmt.Errorf("%s is %s, and kubeadm moves one minor at a time: upgrade this node to 1.%d first", program, now, now.Minor()+1)
	}
	return nil
}

func (k *kubeadm) installChecked(ctx context.Context, names ...string) error {
	if err := k.install(ctx, k.target, names...); err != nil {
		return err
	}
	if err := k.expectVersion(ctx, names[0], k.target.Release()); err != nil {
		return fmt.Errorf("after installing it, %w: remove the other copy that is found first, or set binDir", err)
	}
	return nil
}

// upgrade runs `kubeadm upgrade`, and syncs the files that it wrote even if it failed.
func (k *kubeadm) upgrade(ctx context.Context, args ...string) error {
	return errors.Join(k.run(ctx, append([]string{"kubeadm", "upgrade"}, args...)...), k.syncRewritten())
}

func (k *kubeadm) upgradeControlPlane(ctx context.Context) error {
	if err := errors.Join(k.repairManifests(), k.repairSettings()); err != nil {
		return err
	}
	if !k.isControlPlane() {
		return fmt.Errorf("there is no %s, so kubeadm did not set up a control plane here: check the agent's driver",
			manifestOf(events.APIServer))
	}
	// An apply that fails late leaves a new API server running, so the orchestrator does not send the retry as the first node.
	// But `upgrade node` would use the cluster's configuration, which still names the old version. This file makes the retry an apply.
	applying := "applying-" + k.target.String()
	args := append([]string{upgradeNode}, k.NodeArgs...)
	if k.job.First || k.host.Has(k.state(applying)) {
		args = append([]string{upgradeApply, "v" + k.target.String(), "--yes"}, k.ApplyArgs...)
	}
	if err := k.prepareControlPlane(ctx, args[0]); err != nil {
		return err
	}
	if args[0] == upgradeApply {
		if err := k.writeState(applying, ""); err != nil {
			return err
		}
	}
	if err := errors.Join(k.saveManifests(), k.recordEtcdCopies(), k.writeState(lastRunFile, args[0])); err != nil {
		return err
	}
	if err := errors.Join(k.upgrade(ctx, args...), k.repairManifests(), k.claimEtcdCopy()); err != nil {
		return err
	}
	return errors.Join(k.pruneSnapshots(), k.pruneEtcdCopies(), k.removeState(rolledBackFile), k.removeState(applying))
}

// lastRunFile is a file in the state folder that says whether this control-plane node last ran `apply` or `node`.
const lastRunFile = "kubeadm-upgrade"

// prepareControlPlane runs the last checks, saves what a rollback needs, and installs kubeadm.
func (k *kubeadm) prepareControlPlane(ctx context.Context, subcommand string) error {
	options, err := k.optionsOf(subcommand)
	if err != nil {
		return err
	}
	err = inOrder(
		func() error { return k.checkOneMinor(ctx, "kubeadm") },
		func() error { return k.checkEtcdUpgrade(ctx, options) },
		func() error { return k.checkAgain(ctx, options) },
		func() error { return k.saveKubelet(ctx) },
	)
	if err == nil && subcommand == upgradeApply {
		err = k.snapshotEtcd(ctx)
	}
	if err != nil {
		return err
	}
	return k.installChecked(ctx, "kubeadm")
}

// inOrder runs the steps until one fails.
func inOrder(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func (k *kubeadm) upgradeKubelet(ctx context.Context) error {
	err := inOrder(
		func() error { return k.checkOneMinor(ctx, "kubelet") },
		k.repairSettings,
		func() error { return k.rewriteKubeletSettings(ctx) },
		func() error {
			return errors.Join(k.removeState(rolledBackFile), k.installChecked(ctx, k.withKubectl("kubelet")...))
		},
	)
	if err != nil {
		return err
	}
	k.removeOlderDownloads()
	return k.restartKubelet(ctx)
}

// postUpgradeMinor is the minor from which kubeadm's post-upgrade phase removes flags that the new kubelet refuses.
const postUpgradeMinor = 35

// rewriteKubeletSettings has kubeadm write the new kubelet's settings. On a control-plane node, the control-plane step
// has already done so, and kubeadm runs again only if a rollback has since restored the old settings.
func (k *kubeadm) rewriteKubeletSettings(ctx context.Context) error {
	if !k.isControlPlane() {
		return k.upgradeWorker(ctx)
	}
	if err := k.saveKubelet(ctx); err != nil {
		return err
	}
	subcommand, err := os.ReadFile(k.host.Path(k.state(lastRunFile)))
	if err != nil || !k.host.Has(k.state(rolledBackFile)) {
		return nil
	}
	options, err := k.optionsOf(string(subcommand))
	if err != nil || !options.runs(phaseKubeletConfig) {
		return err
	}
	args := []string{upgradeNode, "phase", phaseKubeletConfig}
	if options.Patches.Directory != "" {
		args = append(args, "--patches", options.Patches.Directory)
	}
	if err := k.upgrade(ctx, args...); err != nil || k.target.Minor() < postUpgradeMinor {
		return err
	}
	return k.upgrade(ctx, upgradeNode, "phase", "post-upgrade")
}

// upgradeWorker runs `kubeadm upgrade node`, but only once the new kubelet is downloaded, because that rewrites the kubelet's settings.
func (k *kubeadm) upgradeWorker(ctx context.Context) error {
	options, err := k.optionsOf(upgradeNode)
	if err != nil {
		return err
	}
	return inOrder(
		func() error { return k.checkAgain(ctx, options) },
		func() error { return k.saveKubelet(ctx) },
		func() error { return k.ensure(ctx, k.target, k.withKubectl("kubeadm", "kubelet")...) },
		func() error { return k.installChecked(ctx, "kubeadm") },
		func() error { return k.upgrade(ctx, append([]string{upgradeNode}, k.NodeArgs...)...) },
	)
}
