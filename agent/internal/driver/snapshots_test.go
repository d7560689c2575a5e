//go:build unix

package driver

import (
	"os"
	"slices"
	"testing"
	"time"
)

func (m *machine) lists(folder string, want ...string) {
	m.Helper()
	entries, err := os.ReadDir(m.path(folder))
	m.must(err)
	var got []string
	for _, entry := range entries {
		got = append(got, entry.Name())
	}
	if !slices.Equal(got, want) {
		m.Errorf("%s: want %q, got %q", folder, want, got)
	}
}

func (m *machine) oldSnapshots(names ...string) {
	for at, name := range names {
		m.write(state+"/snapshots/"+name, "keys")
		m.must(os.Chtimes(m.path(state+"/snapshots/"+name), time.Time{}, time.Unix(int64(at+1), 0)))
	}
}

func TestOnlyTheNewestSnapshotsOutlastASuccess(t *testing.T) {
	m := newWorker(t, fromFolder)
	m.serveEtcd("0", sealed("keys")...)
	m.oldSnapshots("mine.db", "before-1.33.9.db", "before-1.33.10.db", "before-1.33.11.db.new")
	m.on("kubeadm", "exit 1")
	m.fails(m.run(controlPlane, "1.34.3", true), "exit status 1")
	m.holds(state+"/snapshots/before-1.33.9.db", "keys")
	m.on("kubeadm", "")
	m.does(controlPlane, "1.34.3", apply)
	m.lists(state+"/snapshots", "before-1.33.10.db", "before-1.34.3-retry.db", "before-1.34.3.db", "mine.db")
	for _, path := range []string{state + "/snapshots", snapshot} {
		if info, err := os.Stat(m.path(path)); err != nil || info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s: %v, %v", path, info, err)
		}
	}

	m = newRancher(t, K3s, "k3s")
	m.write("/var/lib/rancher/k3s/"+sqliteFile, "keys")
	m.oldSnapshots("before-1.31.1+k3s1", "before-1.32.1+k3s1", "before-1.33.1+k3s1")
	m.must(m.run(controlPlane, "1.34.3+k3s2", true))
	m.lists(state+"/snapshots", "before-1.32.1+k3s1", "before-1.33.1+k3s1", "before-1.34.3+k3s2")
}

func TestOfKubeadmsCopiesOfEtcdOnlyRefitsOlderOnesAreDeleted(t *testing.T) {
	const copies = "kubeadm-backup-etcd-"
	m := newControlPlane(t)
	copying := func(name string) string { return `/bin/mkdir "$root` + kubeadmTmp + "/" + copies + name + `"` }
	m.write(kubeadmTmp+"/"+copies+"1-by-hand/db", "")
	// A power cut left the note from before a run, and that run's copy.
	m.write(state+"/"+earlierCopiesFile, m.path(kubeadmTmp+"/"+copies+"1-by-hand"))
	m.write(kubeadmTmp+"/"+copies+"2/db", "")
	m.on("kubeadm", copying("3")+"; exit 1")
	m.fails(m.run(controlPlane, "1.34.3", false), "exit status 1")
	m.lists(kubeadmTmp, copies+"1-by-hand", copies+"2", copies+"3")
	m.write(kubeadmTmp+"/"+copies+"4-by-hand/db", "")
	m.on("kubeadm", copying("5"))
	m.does(controlPlane, "1.34.3", runsUpgradeNode)
	m.lists(kubeadmTmp, copies+"1-by-hand", copies+"4-by-hand", copies+"5")
}
