//go:build unix

package driver

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/refit-k8s/refit/agent/internal/host"
)

// This file limits the copies of the datastore that upgrades leave on a host. Each holds every Secret.

const (
	keptSnapshots = 3
	// kubeadmTmp is where kubeadm copies etcd's folder at every run on a control-plane node. It never deletes a copy.
	kubeadmTmp = "/etc/kubernetes/tmp"
	// madeByRefit is a file in each backup that one of Refit's runs of kubeadm made. Refit deletes no other backup.
	madeByRefit = "made-by-refit"
	// earlierCopiesFile exists in the state folder while kubeadm runs. It lists the backups that existed before.
	earlierCopiesFile = "etcd-copies"
)

// snapshotPath names a snapshot from before the target. A retry never replaces the first try's.
func (w *work) snapshotPath(suffix string) string {
	name := "before-" + w.target.String()
	if w.host.Has(w.state("snapshots", name+suffix)) {
		name += "-retry"
	}
	return w.state("snapshots", name+suffix)
}

// pruneSnapshots deletes all but the newest snapshots after a successful upgrade, and makes their folder readable only by root.
func (w *work) pruneSnapshots() (err error) {
	folder := w.host.Path(w.state("snapshots"))
	entries, _ := os.ReadDir(folder) // a node that took none has no folder
	var snapshots []fs.FileInfo
	for _, entry := range entries {
		info, unread := entry.Info()
		switch {
		case unread != nil || !strings.HasPrefix(entry.Name(), "before-"):
		case strings.HasSuffix(entry.Name(), ".new"): // it was interrupted
			err = errors.Join(err, os.RemoveAll(filepath.Join(folder, entry.Name())))
		default:
			snapshots = append(snapshots, info)
		}
	}
	if len(snapshots) == 0 {
		return err
	}
	slices.SortStableFunc(snapshots, func(a, b fs.FileInfo) int { return a.ModTime().Compare(b.ModTime()) })
	for _, old := range snapshots[:max(0, len(snapshots)-keptSnapshots)] {
		w.log("deleting the old snapshot " + w.state("snapshots", old.Name()))
		err = errors.Join(err, os.RemoveAll(filepath.Join(folder, old.Name())))
	}
	return errors.Join(err, os.Chmod(folder, 0o700))
}

// etcdCopies lists kubeadm's copies, oldest first: their names end in a time.
func (k *kubeadm) etcdCopies() []string {
	copies, _ := filepath.Glob(k.host.Path(kubeadmTmp) + "/kubeadm-backup-etcd-*")
	return copies
}

// recordEtcdCopies lists kubeadm's existing backups before it runs, so that claimEtcdCopy can tell which one is new.
func (k *kubeadm) recordEtcdCopies() error {
	if err := k.claimEtcdCopy(); err != nil { // in case the previous run was interrupted
		return err
	}
	return k.writeState(earlierCopiesFile, strings.Join(k.etcdCopies(), "\n"))
}

// claimEtcdCopy adds the file madeByRefit to the first backup that appeared after recordEtcdCopies.
func (k *kubeadm) claimEtcdCopy() error {
	list := k.host.Path(k.state(earlierCopiesFile))
	text, err := os.ReadFile(list)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	earlier := strings.Split(string(text), "\n")
	made := slices.DeleteFunc(k.etcdCopies(), func(path string) bool { return slices.Contains(earlier, path) })
	if err == nil && len(made) > 0 {
		err = errors.Join(os.Chmod(made[0], 0o700), host.Write(filepath.Join(made[0], madeByRefit), 0o600, ""))
	}
	return errors.Join(err, os.Remove(list))
}

// pruneEtcdCopies deletes Refit's backups except the newest. On every node but the first, that is the only backup of etcd.
func (k *kubeadm) pruneEtcdCopies() (err error) {
	own := slices.DeleteFunc(k.etcdCopies(), func(path string) bool {
		_, err := os.Stat(filepath.Join(path, madeByRefit))
		return err != nil
	})
	for _, old := range own[:max(0, len(own)-1)] {
		k.logf("deleting kubeadm's old copy of etcd's data, %s/%s", kubeadmTmp, filepath.Base(old))
		err = errors.Join(err, os.RemoveAll(old))
	}
	return err
}
