//go:build unix

package driver

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/refit-k8s/refit/agent/internal/host"
	"github.com/refit-k8s/refit/internal/model/version"
)

// rolledBack is a file in the state folder, while the kubelet's settings are older than the node's last run of kubeadm.
const rolledBack = "rolled-back"

var kubeletFiles = []string{kubeletConfig, kubeletInstanceConfig, kubeletFlags}

// kept is the folder that holds what a rollback to a version needs.
func (k *kubeadm) kept(v version.Version) string { return k.state("rollback", v.Release().String()) }

// keep saves the kubelet and its settings, in place of any older ones, before kubeadm rewrites them.
// A retry leaves the first try's as they are.
func (k *kubeadm) keep(ctx context.Context) error {
	old, err := versionOf(ctx, k.host, "kubelet")
	switch {
	case err != nil && k.lastKept() != "": // its install was interrupted, and is about to be repeated
		return nil
	case err != nil || old.Reached(k.target) || k.host.Has(k.kept(old)):
		return err
	}
	return k.keepAnew(old)
}

// lastKept returns the folder that keep made, or "".
func (k *kubeadm) lastKept() string {
	folders, _ := os.ReadDir(k.host.Path(k.state("rollback"))) // there may be none
	if len(folders) == 0 || !version.Read(folders[0].Name()).Known() {
		return ""
	}
	return k.state("rollback", folders[0].Name())
}

// mendSettings undoes a power cut while kubeadm wrote the kubelet's files. It would not fill an empty instance-config.yaml again.
func (k *kubeadm) mendSettings() error {
	for _, name := range kubeletFiles {
		kept := k.lastKept()
		if path := filepath.Join(kubeletDir, name); kept != "" && k.isEmpty(path) && !k.isEmpty(filepath.Join(kept, name)) {
			k.say(path + " is empty, so the kubelet's earlier settings are put back")
			return k.restoreSettings(kept)
		}
	}
	return nil
}

func (k *kubeadm) restoreSettings(folder string) error {
	if err := host.Write(k.host.Path(k.state(rolledBack)), 0o600, ""); err != nil {
		return err
	}
	return k.copySettings(folder, kubeletDir)
}

func (k *kubeadm) isEmpty(path string) bool {
	info, err := os.Stat(k.host.Path(path))
	return err == nil && info.Size() == 0
}

func (k *kubeadm) keepAnew(old version.Version) error {
	if err := os.RemoveAll(k.host.Path(k.state("rollback"))); err != nil {
		return err
	}
	partial := k.state("rollback", "partial")
	if err := k.copySettings(kubeletDir, partial); err != nil {
		return fmt.Errorf("keeping the kubelet's settings for a rollback: %w", err)
	}
	if err := k.keepKubelet(partial); err != nil {
		return fmt.Errorf("keeping the kubelet for a rollback: %w", err)
	}
	return errors.Join(os.Rename(k.host.Path(partial), k.host.Path(k.kept(old))),
		host.SyncDir(k.host.Path(k.state("rollback"))), host.SyncDir(k.host.Path(k.state())))
}

// copySettings makes one folder's kubelet files the same as another's.
func (k *kubeadm) copySettings(from, to string) (err error) {
	for _, name := range kubeletFiles {
		if file := filepath.Join(from, name); name == kubeletConfig || k.host.Has(file) {
			err = errors.Join(err, host.Copy(k.host.Path(file), k.host.Path(filepath.Join(to, name))))
		} else {
			err = errors.Join(err, os.RemoveAll(k.host.Path(filepath.Join(to, name))))
		}
	}
	return err
}

func (k *kubeadm) rollBack(ctx context.Context) error {
	folder, old := k.kept(k.target), k.target.Release()
	if k.expectVersion(ctx, "kubelet", old) != nil {
		if !k.host.Has(folder) {
			return fmt.Errorf("no kubelet %s was kept, since Refit did not upgrade from it: install it by hand", old)
		}
		if err := k.restoreKubelet(ctx, old, folder); err != nil {
			return err
		}
		if err := k.expectVersion(ctx, "kubelet", old); err != nil {
			return fmt.Errorf("after the rollback, %w", err)
		}
	}
	if k.host.Has(folder) {
		if err := k.restoreSettings(folder); err != nil {
			return err
		}
	}
	if err := k.restartKubelet(ctx); err != nil {
		return fmt.Errorf("after the rollback, %w", err)
	}
	// The next upgrade keeps the settings as they will be by then.
	return os.RemoveAll(k.host.Path(folder))
}

// keptManifests is a folder in the state folder, while kubeadm runs on a control-plane node.
const keptManifests = "manifests"

func (k *kubeadm) keptManifest(component string) string {
	return k.state(keptManifests, k.target.String(), component+".yaml")
}

func (k *kubeadm) keepManifests() (err error) {
	for _, component := range controlPlanePods {
		if k.host.Has(manifestOf(component)) {
			err = errors.Join(err, host.Copy(k.host.Path(manifestOf(component)), k.host.Path(k.keptManifest(component))))
		}
	}
	return err
}

// mendManifests follows an interrupted kubeadm, which moves a manifest away before it moves the new one in, and syncs neither.
// It then drops the copies, so that a manifest that someone removes later stays removed.
func (k *kubeadm) mendManifests() (err error) {
	for _, component := range controlPlanePods {
		kept, path := k.keptManifest(component), manifestOf(component)
		if k.host.Has(kept) && (!k.host.Has(path) || k.isEmpty(path)) {
			k.say(path + " is missing or empty, so the earlier one is put back")
			err = errors.Join(err, host.Copy(k.host.Path(kept), k.host.Path(path)))
		}
	}
	if err != nil {
		return err
	}
	return k.forget(keptManifests)
}

// syncRewritten makes what kubeadm wrote survive a power cut: settings, manifests, certificates and kubeconfigs.
// Unlike sync(2), it does not wait for every other file system.
func (k *kubeadm) syncRewritten() error {
	err := host.SyncDir(k.host.Path(kubeletDir))
	for _, root := range []string{
		"/etc/kubernetes", kubeletDir + "/" + kubeletConfig, kubeletDir + "/" + kubeletInstanceConfig, kubeletDir + "/" + kubeletFlags,
	} {
		err = errors.Join(err, filepath.WalkDir(k.host.Path(root), func(path string, file fs.DirEntry, err error) error {
			switch {
			case path == k.host.Path(kubeadmTmp):
				return fs.SkipDir
			case err != nil || !file.IsDir() && !file.Type().IsRegular():
				return nil
			}
			return host.SyncDir(path) // which serves for a file too
		}))
	}
	return err
}
