//go:build unix

package driver

import (
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
)

func TestABinaryThatIsNotWhatWasAskedForIsRefused(t *testing.T) {
	file := released("1.34.3", "kubelet")
	for want, spoil := range map[string]func(*machine){
		"fails its checksum":        func(m *machine) { m.write(file, m.read(file)+`echo ran >> "$root/calls"`) },
		"has no SHA-256":            func(m *machine) { m.write(file+".sha256", "<html>") },
		"over the limit of 1 MiB":   func(m *machine) { m.write(file+".sha256", strings.Repeat("0", maxChecksums+1)) },
		"kubelet.sha256: no such":   func(m *machine) { m.remove(file + ".sha256") },
		"1.34.3 cannot be obtained": func(m *machine) { m.remove(file) },
		"is 1.34.1, not 1.34.3":     func(m *machine) { m.program(file, "1.34.1"); m.write(file+".sha256", m.sum(file)) },
		"not 000000000000": func(m *machine) {
			m.driver.Settings.Checksums = map[string]string{strings.TrimPrefix(file, "/srv/"): strings.Repeat("0", 64)}
		},
	} {
		m := newWorker(t, fromFolder)
		spoil(m)
		m.fails(m.run(stage, "1.34.3", false), want)
		m.fails(m.run(kubelet, "1.34.3", false), want)
		m.called()
		m.runs("kubelet", "1.33.4")
	}
}

func TestChecksumFilesAsToolsWriteThem(t *testing.T) {
	file := released("1.34.3", "kubelet")
	for _, form := range []string{
		"@\n", "\ufeff@\r\n", "@  kubelet\n", "@ *bin/kubelet", strings.Repeat("1", 64) + "  kubelet.tar\n@  kubelet",
	} {
		m := newWorker(t, fromFolder)
		m.write(file+".sha256", strings.ReplaceAll(form, "@", strings.ToUpper(m.sum(file))))
		m.does(stage, "1.34.3")
	}
}

func TestAStagedBinaryThatChangedIsNotInstalled(t *testing.T) {
	m := newWorker(t, fromFolder)
	m.does(stage, "1.34.3")
	m.program(state+"/staged/1.34.3/kubelet", "1.34.9")
	m.does(kubelet, "1.34.3", runsUpgradeNode, reload, restart)
	m.runs("kubelet", "1.34.3")
}

func TestKubectlIsOptionalOnBothSides(t *testing.T) {
	m := newWorker(t, fromFolder)
	m.remove(released("1.34.3", "kubectl") + ".sha256")
	m.does(stage, "1.34.3")
	m.remove("/srv")
	m.does(kubelet, "1.34.3", runsUpgradeNode, reload, restart)
	m.runs("kubectl", "1.33.4")

	m = newWorker(t, fromFolder)
	m.remove("/usr/bin/kubectl")
	m.does(kubelet, "1.34.3", runsUpgradeNode, reload, restart)
	m.holds("/usr/bin/kubectl", "")
}

func TestABinaryIsReplacedWhereItIsAndRelabelled(t *testing.T) {
	m := newWorker(t, Settings{Install: byBinaries, Source: "/srv", BinDir: "/k8s"})
	m.program("/store/kubelet", "1.33.4")
	m.remove("/usr/bin/kubectl")
	m.program("/k8s/restorecon", "")
	m.must(os.Symlink("/store/kubelet", m.path("/k8s/kubelet")))
	m.write("/sys/fs/selinux/enforce", "1")
	m.does(kubelet, "1.34.3", "restorecon /usr/bin/kubeadm", runsUpgradeNode, "restorecon /store/kubelet", reload, restart)
	m.runs("/store/kubelet", "1.34.3")
	m.runs("/usr/bin/kubelet", "1.33.4")
}

func TestPlainHTTPNeedsChecksumsOfItsOwnAndPasswordsStayOutOfErrors(t *testing.T) {
	m := newWorker(t, fromFolder)
	server := httptest.NewServer(http.FileServer(http.Dir(m.root)))
	defer server.Close()
	m.driver.Settings.Source = strings.Replace(server.URL, "//", "//me:secret@", 1) + "/srv/"
	m.driver.Settings.Checksums = map[string]string{}
	pin := func(v, name string) {
		m.driver.Settings.Checksums[strings.TrimPrefix(released(v, name), "/srv/")] = m.sum(released(v, name))
	}
	pin("1.34.3", "kubeadm")
	m.fails(m.run(stage, "1.34.3", false), "checksums lacks v1.34.3/bin/linux/")
	pin("1.34.3", "kubelet")
	m.does(kubelet, "1.34.3", runsUpgradeNode, reload, restart)
	m.runs("kubelet", "1.34.3")
	pin("1.34.9", "kubeadm")
	m.fails(m.run(stage, "1.34.9", false), "//me:xxxxx@", "check the version")
}

func TestAnHTTPSSourceGivesItsOwnChecksums(t *testing.T) {
	m := newRancher(t, K3s, "k3s-agent")
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.RequestURI, "+") {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		http.ServeFile(w, r, m.path(r.URL.Path))
	}))
	defer server.Close()
	usual := http.DefaultClient
	defer func() { http.DefaultClient = usual }()
	http.DefaultClient, m.driver.Settings.Source = server.Client(), server.URL+"/srv"
	m.does(stage, "1.34.3+k3s2")
	m.runs(state+"/staged/1.34.3+k3s2/k3s", "1.34.3+k3s2")
}
