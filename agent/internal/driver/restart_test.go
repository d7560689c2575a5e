//go:build unix

package driver

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/refit-k8s/refit/events"
)

const (
	running = "echo ActiveState=active SubState=running NRestarts="
	exited  = "echo ActiveState=activating SubState=auto-restart NRestarts="
	journal = `E0102 10:00:00.000000 7 run.go:72] "command failed" err="the old kubelet's"
Started kubelet.service - kubelet: The Kubernetes Node Agent.
%s
kubelet.service: Main process exited, code=exited, status=1/FAILURE
kubelet.service: Failed with result 'exit-code'.
`
)

// kubeletGoes makes systemd give these answers in turn, and the last one from then on.
func (m *machine) kubeletGoes(answers ...string) {
	text := `read -r n < "$root/polls"; echo $((n+1)) > "$root/polls"; case $n in `
	for at, answer := range answers[:len(answers)-1] {
		text += fmt.Sprintf("%d) %s;; ", at, answer)
	}
	m.write("/polls", "0\n")
	m.write("/answers/systemctl", text+"*) "+answers[len(answers)-1]+";; esac")
}

func TestAKubeletThatExitsFailsTheCommandWithItsOwnError(t *testing.T) {
	for said, want := range map[string]string{
		"E0102 10:00:01 8 run.go:72] \"command failed\" err=\"unknown flag: --x\"\nUsage:": `("command failed" err="unknown flag: --x")`,
		`E0102 10:00:01 8 kubelet.go:1] "Failed to start ContainerManager" err="no"`:       `("Failed to start ContainerManager" err="no")`,
		"Illegal instruction": "(Illegal instruction; kubelet.service: Main process exited, code=exited, status=1/FAILURE)",
	} {
		m := newWorker(t, fromFolder)
		m.program("/usr/bin/journalctl", "")
		m.write("/journal", fmt.Sprintf(journal, said))
		m.on("journalctl", `case "$2" in --since=@[1-9]*) while IFS= read -r line; do echo "$line"; done < "$root/journal";; esac`)
		m.kubeletGoes(running+"4", exited+"4", running+"5", exited+"5")
		m.fails(m.run(kubelet, "1.34.3", false), "kubelet 1.34.3 exits at its start "+want)
		m.kubeletGoes("echo ActiveState=failed SubState=failed")
		m.fails(m.run(rollBack, "1.33.4", false), "after the rollback, kubelet 1.33.4 exits at its start "+want)
		m.kubeletGoes(kubeletStarts)
		m.does(rollBack, "1.33.4", reload, restart)
		m.does(kubelet, "1.34.3", runsUpgradeNode, reload, restart)
	}
}

func TestASlowKubeletIsWaitedFor(t *testing.T) {
	m := newWorker(t, fromFolder)
	// It exits once, systemd is too busy to answer once, and the old socket goes before the new one comes.
	m.kubeletGoes(running+"0", exited+"0", "exit 1", `/bin/rm "$root`+startedSocket+`"; `+running+"1", running+"1", running+"1",
		`echo started > "$root`+startedSocket+`"; `+running+"1")
	m.does(kubelet, "1.34.3", runsUpgradeNode, reload, restart)
	m.holds(startedSocket, "started\n")
}

func TestAControlPlaneNodeRollsBackToTheSettingsFromBeforeKubeadm(t *testing.T) {
	m := newControlPlane(t)
	old := m.read(configYAML)
	m.write("/patches/README", "")
	m.driver.Settings.ApplyArgs = []string{"--patches", "/patches"}
	m.on("kubeadm", `echo 'maxPods: 7' > "$root`+configYAML+`"`)
	m.must(m.run(controlPlane, "1.34.3", true))
	m.does(kubelet, "1.34.3", reload, restart)
	m.does(rollBack, "1.33.4", reload, restart)
	m.holds(configYAML, old)
	m.does(kubelet, "1.34.3", runsUpgradeNode+" phase kubelet-config --patches /patches", reload, restart)
	m.holds(configYAML, "maxPods: 7\n")
	m.does(kubelet, "1.34.3", reload, restart)
}

func TestASettingThatBrokeTheKubeletCanBeRemovedFromTheConfigMapBeforeARetry(t *testing.T) {
	m := newWorker(t, fromFolder)
	m.write(configYAML, "featureGates: {Removed: true}")
	m.write(kubeletMap, "featureGates: {Removed: true}")
	m.does(stage, "1.34.3")
	m.does(kubelet, "1.34.3", runsUpgradeNode, reload, restart)
	m.does(rollBack, "1.33.4", reload, restart)
	m.write(kubeletMap, "featureGates: {}")
	m.does(kubelet, "1.34.3", runsUpgradeNode, reload, restart)
}

func TestARetryRepairsWhatAPowerCutLeft(t *testing.T) {
	const flags, instance = kubeletDir + "/" + kubeletFlags, kubeletDir + "/" + kubeletInstanceConfig
	m := newWorker(t, fromFolder)
	oldFlags := m.read(flags)
	m.on("kubeadm", `: > "$root`+instance+`"; echo 'KUBELET_KUBEADM_ARGS=' > "$root`+flags+`"; exit 1`)
	m.fails(m.run(kubelet, "1.34.3", false), "exit status 1")
	m.write("/usr/bin/kubelet", "")
	m.on("kubeadm", `[ ! -e "$root`+instance+`" ]`)
	m.does(kubelet, "1.34.3", runsUpgradeNode, reload, restart)
	m.holds(flags, oldFlags)
	m.runs("kubelet", "1.34.3")

	m = newControlPlane(t)
	// The state folder is put back as it was while kubeadm ran.
	m.on("kubeadm", `/bin/cp -R "$root`+state+`" "$root/at-the-cut"; /bin/rm "$root`+manifestOf(events.Etcd)+`"; exit 1`)
	m.fails(m.run(controlPlane, "1.34.3", true), "exit status 1")
	m.holds(manifestOf(events.Etcd), etcdPod)
	m.remove(state)
	m.must(os.Rename(m.path("/at-the-cut"), m.path(state)))
	m.remove(manifestOf(events.APIServer))
	m.write(manifestOf(events.Etcd), "")
	m.write("/usr/bin/kubeadm", "")
	m.on("kubeadm", "")
	m.does(controlPlane, "1.34.3", apply)
	m.holds(manifestOf(events.APIServer), apiServer)
	m.holds(manifestOf(events.Etcd), etcdPod)
	if !strings.Contains(m.said.String(), "the earlier one is put back") || m.host().Has(state+"/"+savedManifestsDir) {
		t.Errorf("it said %q, or kept the manifests after a success", &m.said)
	}
}
