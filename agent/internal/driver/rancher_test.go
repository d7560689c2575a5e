//go:build unix

package driver

import (
	"path"
	"runtime"
	"strings"
	"testing"

	"github.com/refit-k8s/refit/internal/model/version"
)

var revisions = map[string]string{K3s: "1.34.3+k3s", RKE2: "1.34.3+rke2r"}

// newRancher runs revision 1 of 1.34.3, and has revision 2 in a folder.
func newRancher(t *testing.T, name, unit string) *machine {
	m := newMachine(t, Driver{name, Settings{Source: "/srv"}})
	m.program("/usr/local/bin/"+name, revisions[name]+"1")
	m.write("/units/"+unit+".is-active", "")
	m.write("/proc/swaps", swapOn)
	a := artifactOf(name, revisions[name]+"2", runtime.GOARCH)
	m.program("/srv/"+a.file, revisions[name]+"2")
	m.write("/srv/"+a.sums, strings.Repeat("1", 64)+"  "+path.Base(a.file)+".tar.gz\n"+m.sum("/srv/"+a.file)+"  "+path.Base(a.file)+"\n")
	return m
}

func artifactOf(name, v, arch string) artifact {
	return (&rancher{&work{target: version.Read(v)}, name}).artifact(arch)
}

func TestReleasesAreNamedAsTheVendorsNameThem(t *testing.T) {
	for _, c := range [][5]string{
		{K3s, "v1.34.3-k3s1", "amd64", "v1.34.3+k3s1/k3s", "v1.34.3+k3s1/sha256sum-amd64.txt"},
		{K3s, "1.34.3+K3S1", "arm64", "v1.34.3+k3s1/k3s-arm64", "v1.34.3+k3s1/sha256sum-arm64.txt"},
		{K3s, "1.34.3-rc1+k3s1", "arm", "v1.34.3-rc1+k3s1/k3s-armhf", "v1.34.3-rc1+k3s1/sha256sum-arm.txt"},
		{RKE2, "1.34.3-rke2r2", "amd64", "v1.34.3+rke2r2/rke2.linux-amd64", "v1.34.3+rke2r2/sha256sum-amd64.txt"},
	} {
		v, err := Driver{Name: c[0]}.Target(c[1])
		if got := artifactOf(c[0], v, c[2]); err != nil || got.file != c[3] || got.sums != c[4] {
			t.Errorf("%q: got %+v, %v", c, got, err)
		}
	}
}

func TestAServerWithEtcdIsSnapshottedByItsOldBinary(t *testing.T) {
	for name, unit := range map[string]string{K3s: "k3s", RKE2: "rke2-server"} {
		m, old, next := newRancher(t, name, unit), revisions[name]+"1", revisions[name]+"2"
		prune := name + "@" + next + " etcd-snapshot prune --name refit-before- --snapshot-retention 3 --data-dir /data"
		m.driver.Settings.DataDir = "/data"
		m.write("/data/"+etcdFile, "keys")
		m.does(stage, next)
		m.on(name, "exit 1")
		m.fails(m.run(controlPlane, next, false), "no snapshot could be taken")
		m.runs(name, old)
		m.on(name, "")
		m.does(controlPlane, next, name+"@"+old+" etcd-snapshot save --name refit-before-1.34.3 --data-dir /data",
			reload, "systemctl restart "+unit, prune)
		if got, shape := m.driver.Installed(t.Context(), m.host()), m.driver.Shape(m.host()); got != "v"+next || !shape.Combined {
			t.Errorf("installed is %q, and the shape %+v", got, shape)
		}
		// A retry finds the service down, and only restarts it.
		m.remove("/units")
		m.write("/units/"+unit+".is-enabled", "")
		m.does(controlPlane, next, reload, "systemctl restart "+unit, prune)
	}
}

func TestSQLiteIsCopiedWhileTheServiceIsStopped(t *testing.T) {
	const server, saved = "/var/lib/rancher/k3s/server/", state + "/snapshots/before-1.34.3+k3s2/"
	m := newRancher(t, K3s, "k3s")
	m.write(server+"db/state.db", "in use")
	m.write(server+"db/state.db-wal", "log")
	m.write(server+"token", "token")
	m.on("systemctl", `if [ "$1" = stop ]; then echo still > "$root`+server+`db/state.db"; fi`)
	m.write(state+"/snapshots", "not a folder")
	m.fails(m.run(controlPlane, "1.34.3+k3s2", true), "no snapshot could be taken")
	m.called("systemctl stop k3s", "systemctl start k3s")
	m.remove(state + "/snapshots")
	m.write(server+"db/state.db", "in use")
	m.does(controlPlane, "1.34.3+k3s2", "systemctl stop k3s", reload, "systemctl restart k3s")
	m.holds(saved+"state.db", "still\n")
	m.holds(saved+"state.db-wal", "log")
	m.holds(saved+"token", "token")
}

func TestAFailedSwapStartsTheStoppedServiceAgain(t *testing.T) {
	m := newRancher(t, K3s, "k3s")
	m.write("/var/lib/rancher/k3s/"+sqliteFile, "keys")
	m.write("/usr/local/bin/k3s.new/in-the-way", "")
	m.fails(m.run(controlPlane, "1.34.3+k3s2", true), "installing /usr/local/bin/k3s")
	m.called("systemctl stop k3s", "systemctl start k3s")
	m.runs(K3s, "1.34.3+k3s1")
}

func TestAnExternalDatastoreMustBeSnapshottedByTheUser(t *testing.T) {
	m := newRancher(t, K3s, "k3s")
	m.fails(m.run(stage, "1.34.3+k3s2", false), "the datastore is external", "set skipSnapshot")
	m.fails(m.run(controlPlane, "1.34.3+k3s2", true), "the datastore is external", "set skipSnapshot")
	m.runs(K3s, "1.34.3+k3s1")
	m.driver.Settings.SkipSnapshot = true
	m.does(stage, "1.34.3+k3s2")
	m.does(controlPlane, "1.34.3+k3s2", reload, "systemctl restart k3s")
}

func TestAnAgentNodeOnlySwaps(t *testing.T) {
	m := newRancher(t, RKE2, "rke2-agent")
	m.does(stage, "1.34.3-rke2r2")
	m.runs(RKE2, "1.34.3+rke2r1")
	m.does(kubelet, "1.34.3-rke2r2", reload, "systemctl restart rke2-agent")
	m.runs(RKE2, "1.34.3+rke2r2")
}

func TestWhatTheRancherDriverRefuses(t *testing.T) {
	const next = "1.34.3+k3s2"
	m := newRancher(t, K3s, "k3s-agent")
	m.fails(m.run(stage, "1.34.3", false), "as in 1.34.3+k3s1")
	m.fails(m.run(stage, "1.34.3+rke2r1", false), "not a release of k3s")
	m.remove("/sys/fs/cgroup")
	m.fails(m.run(stage, "1.35.0+k3s1", false), "cgroup v1")

	m.program("/usr/local/bin/k3s", "1.34.3+k3s3")
	m.fails(m.run(kubelet, next, false), "would be a downgrade")
	m.program("/usr/local/bin/k3s", "1.34.3+k3s1")

	m.driver.Settings.Service = "k3s-edge"
	m.fails(m.run(stage, next, false), "no active or enabled k3s-edge")
	m.write("/units/k3s-edge.is-active", "")

	m.remove(state + "/staged")
	m.write("/srv/"+artifactOf(K3s, next, runtime.GOARCH).file, "other")
	m.fails(m.run(kubelet, next, false), "fails its checksum")
	m.called()
	m.runs(K3s, "1.34.3+k3s1")
}

func TestRKE2FromRPMsIsUpgradedThroughDnf(t *testing.T) {
	const (
		file = "/etc/yum.repos.d/rancher-rke2.repo"
		text = "[rancher-rke2-common-stable]\nbaseurl=https://rpm.example/rke2/stable/common/centos/9/noarch\n" +
			"[rancher-rke2-1.33-stable]\nname=Rancher RKE2 1.33 (stable)\nbaseurl=https://rpm.example/rke2/stable/1.33/centos/9/x86_64\n"
		next = "1.34.3+rke2r1"
	)
	// An earlier release of Refit swapped the binary, and left rpm's database behind.
	for _, binary := range []string{"1.33.4+rke2r1", next} {
		m := newMachine(t, Driver{RKE2, Settings{}})
		m.simulatePackageManagers()
		m.program("/usr/bin/rke2", "packaged")
		m.write("/versions/rke2", binary+"\n")
		m.write("/units/rke2-agent.is-active", "")
		m.write(file, text)
		m.fails(m.run(stage, next, false), "this host does not have rke2 from dnf, so source must say")

		m.write("/db/rke2-common", "1.33.4~rke2r1\n")
		m.write("/db/rke2-agent", "1.33.4~rke2r1\n")
		m.must(m.run(stage, next, false))
		m.holds(file, text)
		m.write("/offline", "")
		m.must(m.run(kubelet, next, false))
		m.managed("dnf install rke2-common-1.34.3~rke2r1 rke2-agent-1.34.3~rke2r1")
		m.runs(RKE2, next)
		m.holds(file, strings.ReplaceAll(text, "1.33", "1.34"))

		m.on("dnf", `for package in rke2-common rke2-agent; do echo "$package | 1.34.3~rke2r1-0.el9 | "; done`)
		m.must(m.run(FindVersions, "1.34", false))
		if got := m.read(state + "/" + OfferFile); !strings.Contains(got, `["`+next+`"]`) {
			t.Errorf("the repository offers %s", got)
		}

		m.program("/usr/local/bin/rke2", next)
		m.fails(m.run(stage, next, false), "does not have rke2 from dnf")
	}
}
