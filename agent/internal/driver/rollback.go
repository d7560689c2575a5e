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

// rolledBackFile exists in the state folder while the kubelet has restored settings, from before kubeadm last ran.
const rolledBackFile = "rolled-back"

var kubeletFiles = []string{kubeletConfig, kubeletInstanceConfig, kubeletFlags}

// rollbackDir returns the folder that holds what a rollback to a version needs.
func (k *kubeadm) rollbackDir(v version.Version) string {
	return k.state("rollback", v.Release().String())
}

// saveKubelet saves the kubelet and its settings before kubeadm rewrites them, and drops any older saved version.
// On a retry, it keeps what the first try saved.
func (k *kubeadm) saveKubelet(ctx context.Context) error {
	old, err := versionOf(ctx, k.host, "kubelet")
	switch {
	case err != nil && k.lastRollbackDir() != "": // its install was interrupted, and is about to be repeated
		return nil
	case err != nil || old.Reached(k.target) || k.host.Has(k.rollbackDir(old)):
		return err
	}
	return k.saveKubeletAs(old)
}

// lastRollbackDir returns the folder that saveKubelet wrote, or "".
func (k *kubeadm) lastRollbackDir() string {
	folders, _ := os.ReadDir(k.host.Path(k.state("rollback"))) // there may be none
	if len(folders) == 0 || !version.Read(folders[0].Name()).Known() {
		return ""
	}
	return k.state("rollback", folders[0].Name())
}

// repairSettings restores the kubelet's saved settings if a power cut during kubeadm left one of their files empty.
// Running kubeadm again would not be enough, because it does not refill an empty instance-config.yaml.
func (k *kubeadm) repairSettings() error {
	for _, name := range kubeletFiles {
		kept := k.lastRollbackDir()
		if path := filepath.Join(kubeletDir, name); kept != "" && k.isEmpty(path) && !k.isEmpty(filepath.Join(kept, name)) {
			k.log(path + " is empty, so the kubelet's earlier settings are put back")
			return k.restoreSettings(kept)
		}
	}
	return nil
}

func (k *kubeadm) restoreSettings(folder string) error {
	if err := k.writeState(rolledBackFile, ""); err != nil {
		return err
	}
	return k.copySettings(folder, kubeletDir)
}

func (k *kubeadm) isEmpty(path string) bool {
	info, err := os.Stat(k.host.Path(path))
	return err == nil && info.Size() == 0
}

func (k *kubeadm) saveKubeletAs(old version.Version) error {
	if err := os.RemoveAll(k.host.Path(k.state("rollback"))); err != nil {
		return err
	}
	partial := k.state("rollback", "partial")
	if err := k.copySettings(kubeletDir, partial); err != nil {
		return fmt.Errorf("keeping the kubelet's settings for a rollback: %w", err)
	}
	if err := k.copyKubelet(partial); err != nil {
		return fmt.Errorf("keeping the kubelet for a rollback: %w", err)
	}
	return errors.Join(os.Rename(k.host.Path(partial), k.host.Path(k.rollbackDir(old))),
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
	folder, old := k.rollbackDir(k.target), k.target.Release()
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
	// Drop the saved settings, so that the next upgrade saves them as they are by then.
	return os.RemoveAll(k.host.Path(folder))
}

// savedManifestsDir is a folder in the state folder. It holds copies of the static pod manifests while kubeadm runs.
const savedManifestsDir = "manifests"

func (k *kubeadm) savedManifest(component string) string {
	return k.state(savedManifestsDir, k.target.String(), component+".yaml")
}

func (k *kubeadm) saveManifests() (err error) {
	for _, component := range controlPlanePods {
		if k.host.Has(manifestOf(component)) {
			err = errors.Join(err, host.Copy(k.host.Path(manifestOf(component)), k.host.Path(k.savedManifest(component))))
		}
	}
	return err
}

// repairManifests restores any manifest that an interrupted kubeadm left missing or empty: kubeadm moves the old one away before
// it moves the new one in, and syncs neither. It then drops the copies, so that a manifest that a user removes later stays removed.
func (k *kubeadm) repairManifests() (err error) {
	for _, component := range controlPlanePods {
		kept, path := k.savedManifest(component), manifestOf(component)
		if k.host.Has(kept) && (!k.host.Has(path) || k.isEmpty(path)) {
			k.log(path + " is missing or empty, so the earlier one is put back")
			err = errors.Join(err, host.Copy(k.host.Path(kept), k.host.Path(path)))
		}
	}
	if err != nil {
		return err
	}
	return k.removeState(savedManifestsDir)
}

// syncRewritten syncs what kubeadm wrote to disk: settings, manifests, certificates and kubeconfigs.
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
			return host.SyncDir(path)
		}))
	}
	return err
}
