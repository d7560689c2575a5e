//go:build unix

package driver

import (
	"os"
	"strings"
	"testing"

	"github.com/refit-k8s/refit/events"
)

// apiServer and etcdPod are shortened manifests, in the form of kubeadm 1.33's.
const (
	apiServer = `apiVersion: v1
kind: Pod
metadata:
  annotations: {kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint: "[2001:db8::7]:6444"}
  creationTimestamp: null
spec:
  containers:
  - name: kube-apiserver
    image: images.example/kube-apiserver:v1.33.4
    command:
    - kube-apiserver
    - --allow-privileged=true
    - --client-ca-file=/etc/kubernetes/pki/ca.crt
    - --enable-admission-plugins=NodeRestriction
    livenessProbe: {httpGet: {path: /livez, port: 6443}, periodSeconds: 10}
    startupProbe: {failureThreshold: 24}
    resources: {requests: {cpu: 250m}}
    volumeMounts:
    - {name: k8s-certs, mountPath: /etc/kubernetes/pki, readOnly: true}
  volumes:
  - {name: k8s-certs, hostPath: {path: /etc/kubernetes/pki}}
status: {}
`
	etcdPod = `spec:
  containers:
  - name: etcd
    image: images.example/etcd:3.5.21-0
    command:
    - etcd
    - --experimental-initial-corrupt-check=true
    - --initial-cluster=node=https://192.0.2.7:2380
    - --name=node
`
	lastFlag = "    - --enable-admission-plugins=NodeRestriction\n"
	oidc     = "    - --oidc-issuer-url=https://id.example\n"
)

func newControlPlane(t *testing.T) *machine {
	m := newWorker(t, fromFolder)
	m.driver.Settings.SkipSnapshot = true
	for component, text := range map[string]string{events.APIServer: apiServer, events.Etcd: etcdPod} {
		m.write(manifestOf(component), text)
		m.write("/rendered/"+component+".yaml", text)
	}
	return m
}

func (m *machine) edit(name string, pairs ...string) {
	m.Helper()
	text := strings.NewReplacer(pairs...).Replace(m.read(name))
	if text == m.read(name) {
		m.Fatalf("%s has none of %q", name, pairs)
	}
	m.write(name, text)
}

func TestAnEditOfAManifestStopsTheStage(t *testing.T) {
	for _, c := range []struct{ lost, component, from, to string }{
		{"--oidc-issuer-url=https://id.example", events.APIServer, lastFlag, lastFlag + oidc},
		{"--enable-admission-plugins=NodeRestriction,PodSecurity", events.APIServer, "NodeRestriction", "NodeRestriction,PodSecurity"},
		{"--audit-log-path=/audit", events.APIServer, lastFlag, lastFlag + "    args: [--audit-log-path, /audit]\n"},
		{"env[HTTPS_PROXY]", events.APIServer, lastFlag, lastFlag + "    env: [{name: HTTPS_PROXY, value: 'me:secret'}]\n"},
		{
			"spec.volumes[audit].hostPath.path: /audit",
			events.APIServer, "status:", "  - {name: audit, hostPath: {path: /audit}}\nstatus:",
		},
		{"spec.containers[kms].image: kms", events.APIServer, "  volumes:", "  - {name: kms, image: kms}\n  volumes:"},
		{"resources.requests.cpu: 2", events.APIServer, "250m", "2"},
		{"livenessProbe.periodSeconds: 60", events.APIServer, "periodSeconds: 10", "periodSeconds: 60"},
		{"--quota-backend-bytes=8", events.Etcd, "    - --name", "    - --quota-backend-bytes=8\n    - --name"},
	} {
		m := newControlPlane(t)
		m.edit(manifestOf(c.component), c.from, c.to)
		m.fails(m.run(stage, "1.34.3", false),
			"edits: kubeadm would drop, from "+manifestOf(c.component)+": "+c.lost+". To keep", "ConfigMap kubeadm-config")
		if strings.Contains(m.said.String(), "secret") {
			t.Errorf("it said %q", &m.said)
		}
		m.edit("/rendered/"+c.component+".yaml", c.from, c.to)
		m.does(stage, "1.34.3")
	}
}

func TestWhatIsNoEditOfAManifest(t *testing.T) {
	const api, etcd = "/etc/kubernetes/manifests/kube-apiserver.yaml", "/etc/kubernetes/manifests/etcd.yaml"
	for name, change := range map[string]func(*machine){
		"another image tag": func(m *machine) { m.edit(etcd, "3.5.21-0", "3.5.26-0") },
		"another spelling": func(m *machine) {
			m.edit(api, "=true", "", "250m", "0.25", "\n", "\r\n", "apiVersion", "\ufeff# ours\napiVersion")
		},
		"a longer timeout at init": func(m *machine) { m.edit(api, "failureThreshold: 24", "failureThreshold: 60") },
		"a member that joined": func(m *machine) {
			m.edit(etcd, "=node", "=cp-2", "2380\n", "2380\n    - --initial-cluster-state=existing\n")
		},
		"a flag that is to come": func(m *machine) { m.edit("/rendered/kube-apiserver.yaml", lastFlag, lastFlag+oidc) },
		"an external CA":         func(m *machine) { m.edit("/rendered/kube-apiserver.yaml", "/etc/kubernetes/pki", noCertificates) },
		"a newer kubeadm, after it failed half-way": func(m *machine) {
			m.program("/usr/bin/kubeadm", "1.34.3")
			m.edit("/rendered/kube-apiserver.yaml", "port: 6443", "port: probe-port", "v1.33.4", "v1.34.3")
			m.edit("/rendered/etcd.yaml", "--experimental-initial-corrupt-check=true", "--feature-gates=InitialCorruptCheck=true")
		},
		"an etcd that kubeadm leaves alone": func(m *machine) {
			m.edit(etcd, "--name", "--quota-backend-bytes")
			m.driver.Settings.ApplyArgs, m.driver.Settings.NodeArgs = []string{"--etcd-upgrade=false"}, []string{"--etcd-upgrade=false"}
		},
		"skipped": func(m *machine) { m.edit(api, lastFlag, oidc); m.driver.Settings.SkipChecks = []string{"edits"} },
	} {
		t.Run(name, func(t *testing.T) {
			m := newControlPlane(t)
			change(m)
			m.does(stage, "1.34.3")
		})
	}
}

func TestTheDryRunGetsTheClustersConfigurationAndThePatches(t *testing.T) {
	m := newControlPlane(t)
	t.Setenv("HTTPS_PROXY", "http://proxy.example")
	m.write("/answers/kubeadm", `[ -z "$HTTPS_PROXY" ] || exit 1`+kubeadmAnswers)
	m.write(clusterMap, clusterHeading+"apiServer: {extraArgs: [{name: v, value: '2'}]}\n")
	m.write("/etc/kubernetes/pki/ca.key", "")
	m.write("/patches/etcd.yaml", "")
	m.write("/upgrade.yaml", "kind: Other\n---\nkind: UpgradeConfiguration\napply: {patches: {directory: /patches}}\n")
	m.driver.Settings.ApplyArgs = []string{"-v", "2", "--config=/upgrade.yaml"}
	m.does(stage, "1.35.0")
	m.holds("/given-to-init", `apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint:
  advertiseAddress: 2001:db8::7
  bindPort: 6444
nodeRegistration:
  criSocket: unix:///run/containerd/containerd.sock
  name: node
patches:
  directory: /patches
---
apiServer:
  extraArgs:
  - name: v
    value: "2"
`+clusterHeading)
	if asked := m.read("/questions"); !strings.HasPrefix(asked, "kubeadm@1.33.4 init phase control-plane all --dry-run --config ") {
		t.Errorf("it asked %q", asked)
	}
	// Once another node has applied 1.34, the installed kubeadm may not read what that stored.
	m.edit(clusterMap, "1.33.4", "1.34.3")
	m.remove("/questions")
	m.does(stage, "1.34.3")
	if asked := m.read("/questions"); !strings.HasPrefix(asked, "kubeadm@1.34.3 init") {
		t.Errorf("it asked %q", asked)
	}
	m.write("/answers/kubeadm", "echo 'error: bad patch' >&2; exit 1")
	m.fails(m.run(stage, "1.34.3", false), "a dry run cannot make the manifests", "(error: bad patch)")
	m.write("/answers/kubeadm", "")
	m.fails(m.run(stage, "1.34.3", false), "wrote no manifest")
}

func TestEditsOfTheKubeletsConfiguration(t *testing.T) {
	defaults, err := os.ReadFile("testdata/kubelet-defaults.yaml")
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ local, cluster, patchName, patch, lost string }{
		{local: "maxPods: 200", lost: "maxPods: 200"},
		{local: "maxPods: 200", cluster: "maxPods: 110", lost: "maxPods: 200"},
		{local: "cpuCFSQuota: false\neventRecordQPS: 0", lost: "cpuCFSQuota: false, eventRecordQPS: 0"},
		{local: "readOnlyPort: 0", cluster: "readOnlyPort: 10255", lost: "readOnlyPort: 0"},
		{local: "clusterDNS: [169.254.20.10]", lost: "clusterDNS: 169.254.20.10"},
		{local: "resolvConf: ''", lost: `resolvConf: ""`},
		{local: "featureGates: {A: true, B: false}", cluster: "featureGates: {A: true}", lost: "featureGates.B: false"},
		{local: "maxPods: 200", patchName: "kubeletconfiguration.txt", patch: "maxPods: 200", lost: "maxPods: 200"},
		{local: "maxPods: 200", cluster: "maxPods: 200\npodPidsLimit: 9"},
		{local: "maxPods: 200", patchName: "kubeletconfiguration.yaml", patch: "# ours\n---\nmaxPods: 1\n---\nmaxPods: 200"},
		{local: "maxPods: 200", patchName: "kubeletconfiguration0+merge.json", patch: `{"maxPods": 200}`},
		{local: "maxPods: 200", patchName: "kubeletconfiguration+json.yaml", patch: "- {op: add, path: /maxPods, value: 200}"},
		{local: "runtimeRequestTimeout: 10m", cluster: "runtimeRequestTimeout: 10m0s"},
		{local: "resolvConf: /run/systemd/resolve/resolv.conf\ncontainerRuntimeEndpoint: unix:///var/run/cri.sock"},
		{local: string(defaults) + "readOnlyPort: 0"},
	} {
		m := newWorker(t, fromFolder)
		m.write(configYAML, c.local)
		m.write(kubeletMap, "kind: KubeletConfiguration\n"+c.cluster)
		if c.patchName != "" {
			m.write("/patches/"+c.patchName, c.patch)
			m.fails(m.run(stage, "1.34.3", false), "maxPods: 200") // patches that are not passed now
			m.driver.Settings.NodeArgs = []string{"--patches", "/patches"}
		}
		if err := m.run(stage, "1.34.3", false); c.lost != "" {
			m.fails(err, "from "+configYAML+": "+c.lost+". To keep", "ConfigMap kubelet-config")
		} else if err != nil {
			t.Errorf("%+v: %v", c, err)
		}
	}
}

func TestEditsAreCheckedAgainJustBeforeKubeadm(t *testing.T) {
	m := newControlPlane(t)
	m.write(configYAML, "maxPods: 200")
	m.write("/patches/kubeletconfiguration.yaml", "maxPods: 200")
	m.driver.Settings.ApplyArgs = []string{"--patches=/patches"}
	m.does(stage, "1.34.3")
	m.fails(m.run(controlPlane, "1.34.3", false), "maxPods: 200")
	m.edit(manifestOf(events.APIServer), lastFlag, lastFlag+oidc)
	m.fails(m.run(controlPlane, "1.34.3", true), "--oidc-issuer-url")
	m.called()
	m.runs("kubeadm", "1.33.4")
	m.write(manifestOf(events.APIServer), apiServer)
	m.must(m.run(controlPlane, "1.34.3", true))
}

func TestALongListOfEditsLeavesRoomForTheFix(t *testing.T) {
	m := newControlPlane(t)
	m.edit(manifestOf(events.APIServer), lastFlag, strings.Repeat(oidc, 200)+"    - --last=1\n")
	err := m.run(stage, "1.34.3", false)
	m.fails(err, "output lists them all", "add edits to skipChecks")
	if len(err.Error()) > 2000 || !strings.Contains(m.said.String(), "--last=1") {
		t.Errorf("got %v", err)
	}
}
