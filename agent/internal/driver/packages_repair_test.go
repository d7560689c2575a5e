//go:build unix

package driver

import (
	"fmt"
	"strings"
	"testing"
)

// cutPower upgrades the kubelet, with a simulated power cut in the middle of one package. The damage is a script.
func (m *machine) cutPower(name, damage string) {
	m.Helper()
	m.must(m.run(stage, "1.34.3", false))
	holding := m.read("/on/apt-mark")
	m.write("/var/lib/dpkg/updates/tmp.i", "")
	m.write("/during", fmt.Sprintf(`if [ $package = %s ]; then %s
: > "$root/var/lib/dpkg/updates/0000"; echo 'exit 1' > "$root/on/apt-mark"; exit 1; fi`, name, damage))
	m.fails(m.run(kubelet, "1.34.3", false), "exit status 1")
	m.remove("/during")
	m.on("apt-mark", holding)
}

var damages = map[string]string{
	"old":     ":",
	"missing": `command -p rm "$root/usr/bin/$package"`,
	"empty":   `: > "$root/usr/bin/$package"`,
	"new":     `echo $v > "$root/versions/$package"`,
}

func TestARetryOrARollbackFinishesAnInterruptedInstall(t *testing.T) {
	for _, name := range []string{"kubeadm", "kubelet", "kubectl"} {
		for left, damage := range damages {
			if name != "kubelet" && left != "missing" {
				continue
			}
			t.Run(name+" "+left+" retry", func(t *testing.T) {
				withBothManagers(t, func(m *machine) {
					m.cutPower(name, damage)
					m.write("/offline", "")
					m.must(m.run(kubelet, "1.34.3", false))
					m.has("1.34.3", "1.34.3", "1.34.3")
				})
			})
			t.Run(name+" "+left+" rollback", func(t *testing.T) {
				withBothManagers(t, func(m *machine) {
					m.cutPower(name, damage)
					m.write("/offline", "")
					m.must(m.run(rollBack, "1.33.4", false))
					m.has("1.34.3", "1.33.4", map[bool]string{true: "1.34.3", false: "1.33.4"}[name == "kubectl"])
				})
			})
		}
	}
}

func TestFilesThatNeverReachedTheDiskAreInstalledAgain(t *testing.T) {
	withBothManagers(t, func(m *machine) {
		syncing := m.read("/usr/bin/sync")
		m.write("/usr/bin/sync", syncing+"\n"+
			`read -r v < "$root/versions/kubelet"; [ $v = 1.33.4 ] || { : > "$root/usr/bin/kubelet"; exit 1; }`)
		m.fails(m.run(kubelet, "1.34.3", false), "sync: exit status 1")
		m.write("/usr/bin/sync", syncing)
		m.must(m.run(kubelet, "1.34.3", false))
		m.has("1.34.3", "1.34.3", "1.34.3")
	})
}

func TestADamagedDownloadIsNeverInstalled(t *testing.T) {
	withBothManagers(t, func(m *machine) {
		m.cutPower("kubectl", damages["missing"])
		archive := m.stagedArchive("1.34.3", "kubectl")
		m.write(archive, strings.Repeat(" ", len(m.read(archive))))
		m.write("/offline", "")
		m.fails(m.run(kubelet, "1.34.3", false), "repairing the unfinished install of 1.34.3", "cannot be obtained")
		// The kubelet can be rolled back all the same.
		m.must(m.run(rollBack, "1.33.4", false))
		m.runs("kubelet", "1.33.4")
		m.remove("/offline")
		m.must(m.run(kubelet, "1.34.3", false))
		m.has("1.34.3", "1.34.3", "1.34.3")
	})
}

func TestWhatAnInterruptedDownloadLeftIsNotTrusted(t *testing.T) {
	withBothManagers(t, func(m *machine) {
		m.must(m.run(stage, "1.34.3", false))
		m.write(strings.Replace(m.stagedArchive("1.33.4", "kubelet"), "kubelet", "kubeadm", 1), "")
		m.must(m.run(stage, "1.33.4", false))
		m.holds(m.stagedArchive("1.33.4", "kubeadm"), "kubeadm 1.33.4\n")
		m.write(m.stagedArchive("1.34.3", "kubelet"), "")
		m.remove(state + "/staged/1.34.3/" + sumsFile)
		m.must(m.run(kubelet, "1.34.3", false))
		m.has("1.34.3", "1.34.3", "1.34.3")
	})
}

func TestAnotherProgramsInterruptedDpkgIsFinishedFirst(t *testing.T) {
	m := newPackaged(t, byApt)
	m.must(m.run(stage, "1.34.3", false))
	m.write("/var/lib/dpkg/updates/0000", "")
	m.must(m.run(kubelet, "1.34.3", false))
	m.managed("dpkg --force-confold --configure -a", "apt-get install kubeadm=1.34.3-*", "apt-mark hold kubeadm",
		"apt-get install kubelet=1.34.3-* kubectl=1.34.3-*", "apt-mark hold kubelet kubectl")
}

func TestARepairLeavesWhatWasInstalledByHandSince(t *testing.T) {
	m := newPackaged(t, byDnf)
	m.cutPower("kubeadm", ":")
	m.write("/db/kubeadm", "1.35.0\n")
	m.write("/versions/kubeadm", "1.35.0\n")
	m.must(m.run(rollBack, "1.33.4", false))
	m.has("1.35.0", "1.33.4", "1.33.4")
}
