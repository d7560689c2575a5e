//go:build unix

package driver

import (
	"errors"
	"fmt"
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
	// madeByRefit is a file in each copy that a run of Refit's caused. The others are not Refit's to delete.
	madeByRefit = "made-by-refit"
	// earlierCopies is a file in the state folder while kubeadm runs, which lists the copies from before.
	earlierCopies = "etcd-copies"
)

// snapshotPath names a snapshot from before the target. A retry never replaces the first try's.
func (w *work) snapshotPath(suffix string) string {
	name := "before-" + w.target.String()
	if w.host.Has(w.state("snapshots", name+suffix)) {
		name += "-retry"
	}
	return w.state("snapshots", name+suffix)
}

// pruneSnapshots follows a successful upgrade. It leaves the newest snapshots, for root alone to read.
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
		w.say("deleting the old snapshot " + w.state("snapshots", old.Name()))
		err = errors.Join(err, os.RemoveAll(filepath.Join(folder, old.Name())))
	}
	return errors.Join(err, os.Chmod(folder, 0o700))
}

// etcdCopies lists kubeadm's copies, oldest first: their names end in a time.
func (k *kubeadm) etcdCopies() []string {
	copies, _ := filepath.Glob(k.host.Path(kubeadmTmp) + "/kubeadm-backup-etcd-*")
	return copies
}

// noteEtcdCopies comes before a run of kubeadm.
func (k *kubeadm) noteEtcdCopies() error {
	if err := k.claimEtcdCopy(); err != nil { // of a run that was interrupted
		return err
	}
	return host.Write(k.host.Path(k.state(earlierCopies)), 0o600, strings.Join(k.etcdCopies(), "\n"))
}

// claimEtcdCopy marks the first copy that was made after noteEtcdCopies.
func (k *kubeadm) claimEtcdCopy() error {
	list := k.host.Path(k.state(earlierCopies))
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

// pruneEtcdCopies leaves the newest of Refit's, which on all nodes but the first is the only backup.
func (k *kubeadm) pruneEtcdCopies() (err error) {
	own := slices.DeleteFunc(k.etcdCopies(), func(path string) bool {
		_, err := os.Stat(filepath.Join(path, madeByRefit))
		return err != nil
	})
	for _, old := range own[:max(0, len(own)-1)] {
		k.say(fmt.Sprintf("deleting kubeadm's old copy of etcd's data, %s/%s", kubeadmTmp, filepath.Base(old)))
		err = errors.Join(err, os.RemoveAll(old))
	}
	return err
}
