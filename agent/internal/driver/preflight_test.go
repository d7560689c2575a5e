//go:build unix

package driver

import (
	"math"
	"os"
	"testing"
)

const swapOn = "Filename Type Size Used Priority\n/dev/sda2 partition 1000 0 -2\n"

func TestEachPreflightFailureNamesAFixThatWorks(t *testing.T) {
	const config = "/var/lib/kubelet/config.yaml"
	swap := func(m *machine) { m.write("/proc/swaps", swapOn) }
	cgroupV1 := func(m *machine) { m.remove("/sys/fs/cgroup") }
	fixRuntime := func(m *machine) { m.serveRuntime("/run/cri.sock", "0") }
	for name, c := range map[string]struct {
		spoil, mend func(*machine)
		want        []string
	}{
		"disk": {
			func(m *machine) { *m.driver.Settings.MinFreeMiB = math.MaxUint32 }, func(m *machine) { *m.driver.Settings.MinFreeMiB = 0 },
			[]string{"disk: /var/lib/refit has", "needs 4294967295: free some space, or lower minFreeMiB"},
		},
		"disk for etcd": {
			func(m *machine) {
				*m.driver.Settings.MinFreeMiB = math.MaxUint32
				m.write("/var/lib/etcd/member/snap/db", "")
				m.must(os.Truncate(m.path("/var/lib/etcd/member/snap/db"), 2<<20))
			},
			func(m *machine) { m.driver.Settings.SkipChecks = []string{"disk"} }, []string{"needs 4294967299"},
		},
		"cgroup": {cgroupV1, func(m *machine) { m.write(kubeletMap, "failCgroupV1: false") },
			[]string{"cgroup v1", "systemd.unified_cgroup_hierarchy=1"}},
		"swap": {swap, func(m *machine) { m.write(kubeletMap, "failSwapOn: false") },
			[]string{"swap: /dev/sda2 is in use", "swapoff -a"}},
		"runtime stopped": {func(m *machine) { m.remove("/run/cri.sock") }, fixRuntime,
			[]string{"/var/run/cri.sock does not answer: start the container runtime"}},
		"runtime old": {func(m *machine) { m.serveRuntime("/run/cri.sock", "12") }, fixRuntime,
			[]string{"does not serve CRI v1", "upgrade the container runtime"}},
		"swap, by a flag": {
			func(m *machine) {
				swap(m)
				m.write("/etc/default/kubelet", "# KUBELET_EXTRA_ARGS=--fail-swap-on=false")
			},
			func(m *machine) { m.write("/etc/default/kubelet", `KUBELET_EXTRA_ARGS="--fail-swap-on=false"`) }, []string{"swap:"},
		},
		"runtime of the instance": {
			func(m *machine) {
				m.remove("/var/lib/kubelet/kubeadm-flags.env")
				m.write(config, `containerRuntimeEndpoint: ""`)
				m.write("/var/lib/kubelet/instance-config.yaml", "containerRuntimeEndpoint: unix:///run/crio.sock")
			},
			func(m *machine) { m.serveRuntime("/run/crio.sock", "0") }, []string{"/run/crio.sock does not answer"},
		},
		"no kubeadm": {func(m *machine) { m.remove("/usr/bin/kubeadm") }, func(m *machine) { m.program("/opt/bin/kubeadm", "1.34.3") },
			[]string{"no program kubeadm", "binDir"}},
		"not kubeadm's": {func(m *machine) { m.remove(config) }, func(m *machine) { m.write(config, "") },
			[]string{"check that kubeadm set up this node"}},
		"two at once": {func(m *machine) { swap(m); cgroupV1(m) },
			func(m *machine) { m.driver.Settings.SkipChecks = []string{"swap", "cgroup"} },
			[]string{"cgroup: ", "; swap: "}},
	} {
		t.Run(name, func(t *testing.T) {
			m := newWorker(t, fromFolder)
			c.spoil(m)
			m.fails(m.run(stage, "1.35.0", false), c.want...)
			if m.host().Has(state + "/staged") {
				t.Error("it downloaded all the same")
			}
			c.mend(m)
			m.does(stage, "1.35.0")
		})
	}
}

func TestCgroupV1ServesBefore135(t *testing.T) {
	m := newWorker(t, fromFolder)
	m.remove("/sys/fs/cgroup")
	m.does(stage, "1.34.3")
}

func TestSwapIsCheckedAgainstTheSettingsThatTheKubeletWillGet(t *testing.T) {
	const tolerant = "failSwapOn: false"
	for name, mend := range map[string]func(*machine){
		"the ConfigMap": func(m *machine) { m.write(kubeletMap, tolerant) },
		"a patch": func(m *machine) {
			m.write("/patches/kubeletconfiguration.yaml", tolerant)
			m.driver.Settings.NodeArgs = []string{"--patches=/patches"}
		},
		"a drop-in": func(m *machine) {
			m.write("/etc/systemd/system/kubelet.service.d/20-own.conf", `Environment="KUBELET_EXTRA_ARGS=--config-dir=/drop-ins"`)
			m.write("/drop-ins/swap.conf", tolerant)
		},
		"the file, if it stays": func(m *machine) { m.driver.Settings.NodeArgs = []string{"--skip-phases=addon,kubelet-config"} },
	} {
		t.Run(name, func(t *testing.T) {
			m := newWorker(t, fromFolder)
			m.driver.Settings.SkipChecks = []string{"edits"}
			m.write("/proc/swaps", swapOn)
			m.write(configYAML, tolerant)
			m.fails(m.run(stage, "1.34.3", false), "swap: ")
			m.fails(m.run(kubelet, "1.34.3", false), "swap: ")
			m.called()
			mend(m)
			m.does(stage, "1.34.3")
		})
	}
}

func TestTheDiskCheckCountsKubeadmsCopyOfEtcdsFolder(t *testing.T) {
	m := newControlPlane(t)
	m.manifest("etcd", "3.5.21-0", "--data-dir=/data")
	m.write("/data/member/wal/0.wal", "")
	m.must(os.Truncate(m.path("/data/member/wal/0.wal"), 8<<40)) // sparse
	const want = "(8388608 MiB for copies of the datastore in /etc/kubernetes)"
	m.fails(m.run(stage, "1.34.3", false), "needs 8388609 "+want)
	m.fails(m.run(controlPlane, "1.34.3", true), want)
	m.driver.Settings.NodeArgs = []string{"--etcd-upgrade=false"}
	m.does(controlPlane, "1.34.3", runsUpgradeNode+" --etcd-upgrade=false")
}

func TestAConfigMapThatCannotBeReadIsNamed(t *testing.T) {
	m := newWorker(t, fromFolder)
	m.write(kubeletMap, "")
	m.fails(m.run(stage, "1.34.3", false), "kube-system/kubelet-config: it holds no settings")
	m.remove(clusterMap)
	m.fails(m.run(stage, "1.34.3", false), "kube-system/kubeadm-config with /etc/kubernetes/kubelet.conf")
}
