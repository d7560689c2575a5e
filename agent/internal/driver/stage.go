//go:build unix

package driver

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/refit-k8s/refit/agent/internal/host"
	"github.com/refit-k8s/refit/events"
)

// editsCheckedFile is a file in the state folder. It holds the fingerprint of what last passed the check for hand edits.
const editsCheckedFile = "edits-checked"

func (k *kubeadm) stage(ctx context.Context) error {
	candidates, err := k.possibleOptions()
	if err != nil {
		return err
	}
	// It is not known yet whether this node will run `apply` or `node`, so one passing is enough. checkAgain later checks the real one.
	var failure error
	if !slices.ContainsFunc(candidates, func(options upgradeOptions) bool {
		err := k.check(ctx, options)
		failure = cmp.Or(failure, err)
		return err == nil
	}) {
		return failure
	}
	if err := k.fetch(ctx, k.target, k.withKubectl("kubeadm", "kubelet")...); err != nil || slices.Contains(k.SkipChecks, checkImages) {
		return err
	}
	if err := k.pullImages(ctx, candidates); err != nil {
		return fmt.Errorf("%s: %w", checkImages, err)
	}
	return nil
}

// possibleOptions returns the options with which kubeadm may run on this node.
func (k *kubeadm) possibleOptions() ([]upgradeOptions, error) {
	node, err := k.optionsOf(upgradeNode)
	if err != nil || !k.isControlPlane() {
		return []upgradeOptions{node}, err
	}
	apply, err := k.optionsOf(upgradeApply)
	if reflect.DeepEqual(apply, node) {
		return []upgradeOptions{apply}, err
	}
	return []upgradeOptions{apply, node}, err
}

// check runs the preflight checks for one set of kubeadm options.
func (k *kubeadm) check(ctx context.Context, options upgradeOptions) error {
	kubelet, err := k.kubeletSettings(ctx, options)
	if err != nil {
		return err
	}
	return k.preflight([]string{"kubeadm", "kubelet", "systemctl"}, map[string]func() error{
		checkDisk: func() error {
			return k.enoughDisk("kubelet", k.etcdData()+"/member/snap/db", k.etcdCopyNeeds(options)...)
		},
		checkCgroup:  func() error { return k.cgroupV2(kubelet.toleratesCgroupV1) },
		checkSwap:    func() error { return k.noSwap(kubelet.toleratesSwap) },
		checkRuntime: func() error { return k.runtimeAnswers(ctx, kubelet.runtime) },
		checkEdits:   func() error { return k.checkEdits(ctx, options) },
	})
}

// checkAgain repeats some checks just before kubeadm runs, which may be days and several hops after stage.
// It does not compare files that have already passed, because a later change to a ConfigMap, as to fix a failed upgrade, should apply.
func (k *kubeadm) checkAgain(ctx context.Context, options upgradeOptions) error {
	kubelet, err := k.kubeletSettings(ctx, options)
	if err != nil {
		return err
	}
	return k.preflight(nil, map[string]func() error{
		checkDisk:   func() error { return k.hasSpace(k.etcdCopyNeeds(options)...) },
		checkCgroup: func() error { return k.cgroupV2(kubelet.toleratesCgroupV1) },
		checkSwap:   func() error { return k.noSwap(kubelet.toleratesSwap) },
		checkEdits: func() error {
			if passed, _ := os.ReadFile(k.host.Path(k.state(editsCheckedFile))); string(passed) == k.fingerprint(options) {
				return nil
			}
			return k.checkEdits(ctx, options)
		},
	})
}

func (k *kubeadm) checkEdits(ctx context.Context, options upgradeOptions) error {
	fingerprint := k.fingerprint(options)
	if err := k.noEditsLost(ctx, options); err != nil {
		return err
	}
	return k.writeState(editsCheckedFile, fingerprint)
}

// fingerprint changes if the options change, or any file that kubeadm regenerates.
func (k *kubeadm) fingerprint(options upgradeOptions) string {
	lines := []string{fmt.Sprint(options), host.Sum(k.host.Path(filepath.Join(kubeletDir, kubeletConfig)))}
	for _, component := range controlPlanePods {
		lines = append(lines, host.Sum(k.host.Path(manifestOf(component))))
	}
	return strings.Join(lines, "\n")
}

// etcdData returns the host path of a local etcd's data folder.
func (k *kubeadm) etcdData() string {
	pod, _ := readStaticPod(k.host, events.Etcd) // a node may have none
	return cmp.Or(pod.flag("data-dir"), "/var/lib/etcd")
}

// etcdCopyNeeds returns the disk space for kubeadm's backup of etcd's data folder, which it makes even if etcd's version does not change.
func (k *kubeadm) etcdCopyNeeds(options upgradeOptions) []diskNeed {
	if !options.upgradesEtcd() || !k.host.Has(manifestOf(events.Etcd)) {
		return nil
	}
	folder := kubeadmTmp
	if !k.host.Has(folder) {
		folder = filepath.Dir(folder)
	}
	return []diskNeed{{folder: folder, copyMiB: k.sizeMiB(k.etcdData())}}
}
