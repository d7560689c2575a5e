//go:build unix

package driver

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/refit-k8s/refit/agent/internal/host"
	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/version"
)

// installer brings kubeadm, the kubelet and kubectl to a host.
type installer interface {
	// fetch downloads, and installs nothing.
	fetch(ctx context.Context, v version.Version, names ...string) error
	// ensure fetches only what is not staged, as install does first.
	ensure(ctx context.Context, v version.Version, names ...string) error
	install(ctx context.Context, v version.Version, names ...string) error
	// stagedProgram returns the host's path of a runnable copy of a program, and installs nothing.
	stagedProgram(ctx context.Context, v version.Version, name string) (string, error)
	// repair finishes an install that was interrupted.
	repair(ctx context.Context) error
	// keepKubelet puts in a folder what restoreKubelet needs.
	keepKubelet(folder string) error
	restoreKubelet(ctx context.Context, v version.Version, folder string) error
}

type kubeadm struct {
	*work
	installer
	// configMaps are those that this job has read, by name.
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

// oneMinor fails if the target is more than a minor past a program. One that does not run was being installed, and will be again.
func (k *kubeadm) oneMinor(ctx context.Context, program string) error {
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

// upgrade runs `kubeadm upgrade`. What that wrote is synced even if it failed.
func (k *kubeadm) upgrade(ctx context.Context, args ...string) error {
	return errors.Join(k.run(ctx, append([]string{"kubeadm", "upgrade"}, args...)...), k.syncRewritten())
}

func (k *kubeadm) upgradeControlPlane(ctx context.Context) error {
	if err := errors.Join(k.mendManifests(), k.mendSettings()); err != nil {
		return err
	}
	if !k.isControlPlane() {
		return fmt.Errorf("there is no %s, so kubeadm did not set up a control plane here: check the agent's driver",
			manifestOf(events.APIServer))
	}
	// An apply that failed late leaves a new API server, so that its retry is not sent as the first.
	// But `upgrade node` would then go by the cluster's configuration, which still names the old version.
	applying := k.state("applying-" + k.target.String())
	args := append([]string{upgradeOther}, k.NodeArgs...)
	if k.job.First || k.host.Has(applying) {
		args = append([]string{upgradeApply, "v" + k.target.String(), "--yes"}, k.ApplyArgs...)
	}
	if err := k.prepareControlPlane(ctx, args[0]); err != nil {
		return err
	}
	if args[0] == upgradeApply {
		if err := host.Write(k.host.Path(applying), 0o600, ""); err != nil {
			return err
		}
	}
	if err := errors.Join(k.keepManifests(), k.noteEtcdCopies(), host.Write(k.host.Path(k.state(lastRun)), 0o600, args[0])); err != nil {
		return err
	}
	if err := errors.Join(k.upgrade(ctx, args...), k.mendManifests(), k.claimEtcdCopy()); err != nil {
		return err
	}
	return errors.Join(k.pruneSnapshots(), k.pruneEtcdCopies(), k.forget(rolledBack), os.RemoveAll(k.host.Path(applying)))
}

// lastRun is a file in the state folder that says whether this control-plane node last ran `apply` or `node`.
const lastRun = "kubeadm-upgrade"

func (k *kubeadm) forget(name string) error { return os.RemoveAll(k.host.Path(k.state(name))) }

// prepareControlPlane installs kubeadm, once nothing speaks against running it.
func (k *kubeadm) prepareControlPlane(ctx context.Context, subcommand string) error {
	options, err := k.optionsOf(subcommand)
	if err == nil {
		err = k.oneMinor(ctx, "kubeadm")
	}
	if err == nil {
		err = k.etcdMayMove(ctx, options)
	}
	if err == nil {
		err = k.checkAgain(ctx, options)
	}
	if err == nil {
		err = k.keep(ctx)
	}
	if err == nil && subcommand == upgradeApply {
		err = k.snapshotEtcd(ctx)
	}
	if err != nil {
		return err
	}
	return k.installChecked(ctx, "kubeadm")
}

func (k *kubeadm) upgradeKubelet(ctx context.Context) error {
	err := k.oneMinor(ctx, "kubelet")
	if err == nil {
		err = k.mendSettings()
	}
	if err == nil {
		err = k.rewriteKubeletSettings(ctx)
	}
	if err == nil {
		err = errors.Join(k.forget(rolledBack), k.installChecked(ctx, k.withKubectl("kubelet")...))
	}
	if err != nil {
		return err
	}
	k.forgetOlder()
	return k.restartKubelet(ctx)
}

// postUpgradeMinor is the minor from which kubeadm's post-upgrade phase removes flags that the new kubelet refuses.
const postUpgradeMinor = 35

// rewriteKubeletSettings runs kubeadm. On a control-plane node it has run in the step before, unless a rollback has undone that.
func (k *kubeadm) rewriteKubeletSettings(ctx context.Context) error {
	if !k.isControlPlane() {
		return k.upgradeWorker(ctx)
	}
	if err := k.keep(ctx); err != nil {
		return err
	}
	subcommand, err := os.ReadFile(k.host.Path(k.state(lastRun)))
	if err != nil || !k.host.Has(k.state(rolledBack)) {
		return nil
	}
	options, err := k.optionsOf(string(subcommand))
	if err != nil || !options.runs(phaseKubeletConfig) {
		return err
	}
	args := []string{upgradeOther, "phase", phaseKubeletConfig}
	if options.Patches.Directory != "" {
		args = append(args, "--patches", options.Patches.Directory)
	}
	if err := k.upgrade(ctx, args...); err != nil || k.target.Minor() < postUpgradeMinor {
		return err
	}
	return k.upgrade(ctx, upgradeOther, "phase", "post-upgrade")
}

// upgradeWorker lets kubeadm rewrite the kubelet's settings only once the new kubelet is at hand.
func (k *kubeadm) upgradeWorker(ctx context.Context) error {
	options, err := k.optionsOf(upgradeOther)
	if err == nil {
		err = k.checkAgain(ctx, options)
	}
	if err == nil {
		err = k.keep(ctx)
	}
	if err == nil {
		err = k.ensure(ctx, k.target, k.withKubectl("kubeadm", "kubelet")...)
	}
	if err == nil {
		err = k.installChecked(ctx, "kubeadm")
	}
	if err != nil {
		return err
	}
	return k.upgrade(ctx, append([]string{upgradeOther}, k.NodeArgs...)...)
}
