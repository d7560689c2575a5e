//go:build unix

package driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"github.com/refit-k8s/refit/agent/internal/host"
)

// The databases of a k3s or RKE2 server, under its data folder.
const (
	etcdFile   = "server/db/etcd/member/snap/db"
	sqliteFile = "server/db/state.db"
)

const snapshotPrefix = "refit-before-"

func (b *rancher) data(name string) string {
	return filepath.Join(cmp.Or(b.DataDir, "/var/lib/rancher/"+b.name), name)
}

// datastore returns the database on this host, or "" if it has none.
func (b *rancher) datastore() string {
	for _, name := range []string{etcdFile, sqliteFile} {
		if b.host.Has(b.data(name)) {
			return b.data(name)
		}
	}
	return ""
}

// snapshot saves the datastore, and reports whether it stopped the service. It must for SQLite, whose files are inconsistent while in use.
func (b *rancher) snapshot(ctx context.Context, unit string) (stopped bool, err error) {
	switch store := b.datastore(); {
	case b.SkipSnapshot:
		b.log("taking no snapshot, since skipSnapshot is set")
		return false, nil
	case store == "":
		return false, b.noDatastore()
	case store == b.data(etcdFile):
		return false, b.etcdSnapshot(ctx, "save", "--name", snapshotPrefix+b.target.Release().String())
	}
	if err := b.run(ctx, "systemctl", "stop", unit); err != nil {
		return true, err
	}
	return true, b.copyData(b.snapshotPath(""))
}

func (b *rancher) etcdSnapshot(ctx context.Context, args ...string) error {
	if b.DataDir != "" {
		args = append(args, "--data-dir", b.DataDir)
	}
	return b.run(ctx, append([]string{b.name, "etcd-snapshot"}, args...)...)
}

// prune deletes old snapshots after a successful upgrade. `etcd-snapshot prune` treats the name as a prefix, and also deletes copies in S3.
// A server that has just restarted may refuse it, which does not fail the upgrade.
func (b *rancher) prune(ctx context.Context) error {
	if b.datastore() == b.data(etcdFile) && !b.SkipSnapshot {
		if err := b.etcdSnapshot(ctx, "prune", "--name", snapshotPrefix, "--snapshot-retention", strconv.Itoa(keptSnapshots)); err != nil {
			b.log("old snapshots stay until the next upgrade: " + err.Error())
		}
	}
	return b.pruneSnapshots()
}

func (b *rancher) noDatastore() error {
	return fmt.Errorf("%s has neither etcd nor SQLite: the datastore is external or on other servers, or dataDir is wrong",
		b.data("server/db"))
}

func (b *rancher) noSnapshot(cause error) error {
	return fmt.Errorf("no snapshot could be taken, so %s was not upgraded: fix the cause, or take your own and set skipSnapshot: %w",
		b.name, cause)
}

// copyData copies the SQLite database, and the token without which it cannot be restored.
func (b *rancher) copyData(folder string) error {
	to := b.host.Path(folder)
	err := os.RemoveAll(to + ".new")
	for _, name := range []string{sqliteFile, sqliteFile + "-wal", "server/token"} {
		if err == nil && b.host.Has(b.data(name)) {
			err = host.Copy(b.host.Path(b.data(name)), filepath.Join(to+".new", filepath.Base(name)))
		}
	}
	if err != nil {
		return err
	}
	if err := errors.Join(os.RemoveAll(to), os.Rename(to+".new", to)); err != nil {
		return err
	}
	b.log("a copy of the SQLite datastore is in " + folder)
	return nil
}
