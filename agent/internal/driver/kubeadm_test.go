//go:build unix

package driver

import (
	"reflect"
	"strings"
	"testing"

	"github.com/refit-k8s/refit/events"
)

const (
	reload          = "systemctl daemon-reload"
	restart         = "systemctl restart kubelet"
	apply           = "kubeadm@1.34.3 upgrade apply v1.34.3 --yes"
	runsUpgradeNode = "kubeadm@1.34.3 upgrade node"
	snapshot        = state + "/snapshots/before-1.34.3.db"
)

func TestAWorkerIsStagedUntouchedAndUpgradedWithoutItsSource(t *testing.T) {
	m := newWorker(t, fromFolder)
	m.driver.Settings.NodeArgs = []string{"--patches", "/etc/$(id) patches"}
	m.write("/etc/$(id) patches/README", "")
	m.does(stage, "v1.34.3")
	for _, name := range []string{"kubeadm", "kubelet", "kubectl"} {
		m.runs(name, "1.33.4")
	}
	m.remove("/srv")
	m.on("kubeadm", `echo "$#" > "$root/count"; kubelet --version > "$root/during-kubeadm"`)
	m.on("systemctl", `kubelet --version > "$root/during-restart"`)
	for range 2 {
		m.does(kubelet, "1.34.3", runsUpgradeNode+" --patches /etc/$(id) patches", reload, restart)
		m.on("kubeadm", "")
	}
	m.holds("/count", "4\n")
	m.holds("/during-kubeadm", "kubelet version v1.33.4 (0a1b2c)\n")
	m.holds("/during-restart", "kubelet version v1.34.3 (0a1b2c)\n")
	m.runs("kubectl", "1.34.3")
	if got := m.driver.Installed(t.Context(), m.host()); got != "v1.34.3" {
		t.Errorf("installed is %q", got)
	}
}

func TestTheFirstControlPlaneNodeSnapshotsAndApplies(t *testing.T) {
	m := newWorker(t, fromFolder)
	m.driver.Settings.ApplyArgs = []string{"--config", "/etc/upgrade.yaml"}
	m.write("/etc/upgrade.yaml", "kind: UpgradeConfiguration")
	m.serveEtcd("0", sealed("some ", "keys")...)
	m.on("kubeadm", `[ -s "$root`+snapshot+`" ]`)
	m.must(m.run(controlPlane, "1.34.3", true))
	m.called(apply + " --config /etc/upgrade.yaml")
	m.holds(snapshot, strings.Join(sealed("some keys"), ""))
	m.runs("kubelet", "1.33.4")
	m.does(kubelet, "1.34.3", reload, restart)
	m.runs("kubelet", "1.34.3")
}

func TestAnotherControlPlaneNodeRunsUpgradeNode(t *testing.T) {
	m := newWorker(t, fromFolder)
	m.fails(m.run(controlPlane, "1.34.3", false), "did not set up a control plane here")
	m.serveEtcd("0", sealed("keys")...)
	m.does(controlPlane, "1.34.3", runsUpgradeNode)
	m.holds(snapshot, "")
}

func TestAControlPlanesKubeadmMayBeAheadOfItsKubelet(t *testing.T) {
	m := newWorker(t, fromFolder)
	m.serveEtcd("0")
	m.does(controlPlane, "1.34.3", runsUpgradeNode)
	m.does(controlPlane, "1.35.0", "kubeadm@1.35.0 upgrade node")
	m.does(kubelet, "1.34.3", reload, restart)
	m.runs("kubeadm", "1.35.0")
	m.does(kubelet, "1.35.0", reload, restart)
	if m.host().Has(state+"/staged/1.34.3") || m.host().Has(state+"/rollback/1.33.4") {
		t.Error("what is no longer needed was kept")
	}
}

func TestAFailedApplyIsRetriedAsAnApplyAndKeepsItsSnapshot(t *testing.T) {
	m := newWorker(t, fromFolder)
	m.serveEtcd("0", sealed("before")...)
	m.on("kubeadm", "echo 'error: addon failed' >&2; echo 'To see the stack trace of this error execute with --v=5'; exit 1")
	m.fails(m.run(controlPlane, "1.34.3", true), "kubeadm: exit status 1 (error: addon failed)")
	m.on("kubeadm", "")
	m.serveEtcd("0", sealed("midway")...)
	m.does(controlPlane, "1.34.3", apply)
	m.holds(snapshot, strings.Join(sealed("before"), ""))
	m.holds(state+"/snapshots/before-1.34.3-retry.db", strings.Join(sealed("midway"), ""))
	m.does(controlPlane, "1.34.3", runsUpgradeNode)
}

func TestWithoutAValidSnapshotNothingIsInstalled(t *testing.T) {
	for want, spoil := range map[string]func(*machine){
		"fails its checksum":    func(m *machine) { m.serveEtcd("0", "other keys", sealed("keys")[1]) },
		`gRPC status "14"`:      func(m *machine) { m.serveEtcd("14", sealed("keys")...) },
		"over the limit of 4":   func(m *machine) { m.serveEtcd("0", strings.Repeat("k", maxMessage)) },
		"holds no certificate":  func(m *machine) { m.serveEtcd("0"); m.write("/pki/etcd.crt", "") },
		"has no --etcd-servers": func(m *machine) { m.manifest(events.APIServer, "v1.33.4") },
		"of the external etcd":  func(m *machine) { m.serveEtcd("0"); m.remove(manifestOf(events.Etcd)) },
	} {
		m := newWorker(t, fromFolder)
		spoil(m)
		m.fails(m.run(controlPlane, "1.34.3", true), want, "set skipSnapshot")
		m.called()
		m.runs("kubeadm", "1.33.4")
		m.holds(snapshot, "")
		m.driver.Settings.SkipSnapshot = true
		m.must(m.run(controlPlane, "1.34.3", true))
		m.called(apply)
	}
}

func TestExternalEtcdIsSnapshottedAndSaidToBeExternal(t *testing.T) {
	m := newWorker(t, fromFolder)
	m.serveEtcd("0", sealed("keys")...)
	m.remove(manifestOf(events.Etcd))
	m.must(m.run(controlPlane, "1.34.3", true))
	m.holds(snapshot, strings.Join(sealed("keys"), ""))
	if !strings.Contains(m.said.String(), "etcd is external") || m.driver.Shape(m.host()).Expect != nil {
		t.Errorf("it said %q, and expects %v", &m.said, m.driver.Shape(m.host()).Expect)
	}
}

func TestEtcdIsExpectedAtWhatKubeadmWroteUnlessConfigured(t *testing.T) {
	type expect = map[string]map[string]string
	m := newWorker(t, fromFolder)
	m.manifest(events.APIServer, "v1.34.3")
	m.manifest(events.Etcd, "3.6.5-0")
	for _, c := range []struct{ given, want expect }{
		{nil, expect{"1.34.3": {"etcd": "3.6.5"}}},
		{expect{"1.34.3": {"kube-proxy": "unmanaged"}}, expect{"1.34.3": {"etcd": "3.6.5", "kube-proxy": "unmanaged"}}},
		{expect{"1.34": {"etcd": "unmanaged"}}, expect{"1.34": {"etcd": "unmanaged"}}},
	} {
		m.driver.Settings.Expect = c.given
		if got := m.driver.Shape(m.host()); !reflect.DeepEqual(got.Expect, c.want) || got.MaxMinorJump != 1 || got.Combined {
			t.Errorf("with %v: got %+v", c.given, got)
		}
	}
}

func TestKubeadmNeverSkipsAMinor(t *testing.T) {
	m := newWorker(t, fromFolder)
	m.fails(m.run(kubelet, "1.35.0", false), "kubelet is 1.33.4", "to 1.34 first")
	m.serveEtcd("0", sealed("keys")...)
	m.fails(m.run(controlPlane, "1.35.0", true), "kubeadm is 1.33.4", "to 1.34 first")
	m.runs("kubeadm", "1.33.4")
}

func TestARollbackRestoresWhatTheFirstTryFound(t *testing.T) {
	const config, flags = "/var/lib/kubelet/config.yaml", "/var/lib/kubelet/kubeadm-flags.env"
	const instance = "/var/lib/kubelet/instance-config.yaml"
	m := newWorker(t, fromFolder)
	m.write(kubeletMap, "maxPods: 7")
	oldConfig, oldFlags := m.read(config), m.read(flags)
	rewrite := `echo 'maxPods: 7' > "$root` + config + `"; echo new > "$root` + flags + `"; echo '{}' > "$root` + instance + `"`
	m.on("kubeadm", rewrite+"; exit 1")
	m.fails(m.run(kubelet, "1.34.3", false), "kubeadm: exit status 1")
	m.called(runsUpgradeNode)
	m.runs("kubelet", "1.33.4")
	m.on("kubeadm", rewrite)
	m.on("systemctl", `[ "$1" != restart ]`)
	for range 2 {
		m.fails(m.run(kubelet, "1.34.3", false), "see journalctl -u kubelet")
	}
	m.on("systemctl", "")
	m.fails(m.run(rollBack, "1.32.0", false), "no kubelet 1.32.0 was kept")
	m.runs("kubelet", "1.34.3")
	for range 2 {
		m.does(rollBack, "1.33.4", reload, restart)
		m.runs("kubelet", "1.33.4")
		m.holds(config, oldConfig)
		m.holds(flags, oldFlags)
		m.holds(instance, "")
	}
}

func TestAVersionWithShellCharactersRunsNothing(t *testing.T) {
	for _, m := range []*machine{newWorker(t, fromFolder), newPackaged(t, byApt), newRancher(t, K3s, "k3s")} {
		for _, text := range []string{
			"", "1.34", "1.34.3; id", "1.34.3-$(id)+k3s1", "1.34.3-`id`", "1.34.3\nid",
			"1.34.3 --force", "1.34.3/../../x", "-1.34.3", "1.34.3-*",
		} {
			for _, kind := range []events.CommandKind{stage, controlPlane, kubelet, rollBack} {
				m.fails(m.run(kind, text, true), "not an exact version")
				m.called()
			}
		}
	}
}

func TestKubeadmsFailedChecksAreTheReason(t *testing.T) {
	said := outputTail{[]byte("[preflight] Some fatal errors occurred:\n\t[ERROR A]: one\n\t[ERROR B]: two\n" +
		"error: preflight checks failed\n")}
	if got := said.String(); got != " ([ERROR A]: one; [ERROR B]: two)" {
		t.Errorf("got %q", got)
	}
	said = outputTail{[]byte("error: the version is invalid:\n\n\t- no nodes\n\nIt can be forced\n")}
	if got := said.String(); got != " (no nodes)" {
		t.Errorf("got %q", got)
	}
}
