package e2e

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/refit-k8s/refit/test/lab/labtest"
	"github.com/refit-k8s/refit/test/lab/scenario"
)

// rendered has the fields that these tests read of the chart's workloads and its ConfigMap.
type rendered struct {
	metav1.TypeMeta
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Replicas  *int32                         `json:"replicas"`
		Template  corev1.PodTemplateSpec         `json:"template"`
		Claims    []corev1.PersistentVolumeClaim `json:"volumeClaimTemplates"`
		Unhealthy string                         `json:"unhealthyPodEvictionPolicy"`
	} `json:"spec"`
	Data map[string]string `json:"data"`
}

// tryChart renders the chart with what Helm finds in the cluster, and installs nothing.
func tryChart(c *labtest.Cluster, flags ...string) *labtest.Run {
	return c.Helm("template", append([]string{"--dry-run=server", "--take-ownership"}, flags...)...)
}

func renderedObject(c *labtest.Cluster, run *labtest.Run, kind, name string) rendered {
	c.T.Helper()
	for decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(run.Exits(0).Stdout())); ; {
		var object rendered
		err := decoder.Decode(&object)
		if errors.Is(err, io.EOF) {
			c.T.Fatalf("the chart has no %s %s", kind, name)
		}
		if c.Must(err); object.Kind == kind && object.Name == name {
			return object
		}
	}
}

func TestOnlyAnUnreadyNATSReplicaHoldsUpADrain(t *testing.T) {
	c := labtest.Shared(t, scenario.Group{Count: 3})
	run := tryChart(c)
	for part, want := range map[string]string{"skew": "AlwaysAllow", "drain": "AlwaysAllow", "orchestrator": "AlwaysAllow", "nats": ""} {
		if got := renderedObject(c, run, "PodDisruptionBudget", "refit-"+part).Spec.Unhealthy; got != want {
			t.Errorf("the PDB of %s has the policy %q for unhealthy pods, want %q", part, got, want)
		}
	}
}

func TestTheChartCountsOnlyNodesThatCanRunItsPods(t *testing.T) {
	c := labtest.Shared(t, scenario.Group{Count: 5})
	c.RunKubectl("label", "node", "w-1", "kubernetes.io/os=windows", "--overwrite").Exits(0)
	c.RunKubectl("taint", "node", "w-2", "dedicated=gpu:NoSchedule").Exits(0)
	c.RunKubectl("cordon", "w-3").Exits(0)
	c.RunKubectl("taint", "node", "w-4", "node-role.kubernetes.io/control-plane:NoSchedule", "spot:PreferNoSchedule").Exits(0)
	tolerate := func(toleration string) []string { return []string{"--set-json", "tolerations=[" + toleration + "]"} }
	const controlPlane = `{"key":"node-role.kubernetes.io/control-plane","operator":"Exists"},`
	for _, test := range []struct {
		flags          []string
		nats, services int32
		node           string
	}{
		{nil, 1, 2, "w-4"},
		{tolerate(""), 1, 1, "w-5"},
		{tolerate(`{"operator":"Exists"}`), 3, 2, "w-2,w-4,w-5"},
		{tolerate(controlPlane + `{"key":"dedicated","value":"gpu"}`), 3, 2, "w-2,w-4,w-5"},
		{tolerate(controlPlane + `{"key":"dedicated","value":"db"}`), 1, 2, "w-4"},
		{tolerate(controlPlane + `{"key":"dedicated","operator":"Exists","effect":"NoExecute"}`), 1, 2, "w-4"},
		{[]string{"--set-json", `nodeSelector={"kubernetes.io/hostname":"w-5"}`}, 1, 1, "w-5"},
	} {
		run := tryChart(c, test.flags...)
		nats, drain := renderedObject(c, run, "StatefulSet", "refit-nats"), renderedObject(c, run, "Deployment", "refit-drain")
		node := renderedObject(c, run, "ConfigMap", "refit-nats").Data["nodes"]
		if *nats.Spec.Replicas != test.nats || *drain.Spec.Replicas != test.services || node != test.node {
			t.Errorf("%v: %d of NATS on %q and %d of a service, want %+v", test.flags, *nats.Spec.Replicas,
				node, *drain.Spec.Replicas, test)
		}
	}
	tryChart(c, "--set", "nats.node=w-1").Exits(1, "nats.node is w-1, and no node of that name matches nodeSelector")
	tryChart(c, "--set", "nodeSelector.pool=none").Exits(1, "no node has the labels", "change nodeSelector")
}

func TestTheChartRefusesValuesOfTheWrongShape(t *testing.T) {
	c := labtest.Shared(t, scenario.Group{Count: 1})
	for values, want := range map[string]string{
		"agent: {config: {driver: kubeadmn}}":          `agent.config.driver is "kubeadmn"`,
		"agent: {config: agent.yaml}":                  "use --set-file",
		"agent: {resources: {limit: {memory: 300Mi}}}": "limit",
		"operators: [alice]":                           "operators",
		"image: {pullSecrets: [regcred]}":              "pullSecrets",
	} {
		tryChart(c, "--values", c.File("values.yaml", values)).Exits(1, want)
	}
}

func TestTheChartNeverRetypesTheAgentsText(t *testing.T) {
	c := labtest.Shared(t, scenario.Group{Count: 1})
	with := func(config string) *labtest.Run {
		return tryChart(c, "--values", c.File("values.yaml", "agent: {config: "+config+"}"))
	}
	for config, want := range map[string]string{
		"{actions: {fix: [chmod, 0644, /etc/x]}}":      "agent.config.actions.fix[1] must be text, and YAML has read it as 420",
		"{exec: {reboot: [ask, yes]}}":                 "agent.config.exec.reboot[1] must be text, and YAML has read it as true",
		"{actions: {list: [ls, ~]}}":                   "agent.config.actions.list[1] must be text, and YAML has read it as null",
		"{env: {UMASK: 022}}":                          "agent.config.env.UMASK must be text",
		"{kubeadm: {versions: [1.30]}}":                "agent.config.kubeadm.versions[0] must be text, and YAML has read it as 1.3",
		"{kubeadm: {expect: {1.34.3: {etcd: 3.10}}}}":  "expect.1.34.3.etcd must be text",
		"{kubeadm: {expect: {1.30: {etcd: 3.5.21}}}}":  "expect has the key 1.3",
		"{actions: {off: [/usr/local/bin/power-off]}}": "actions has the key false",
	} {
		with(config).Exits(1, want, "--set-file agent.config=")
	}
	file := func(run *labtest.Run) string {
		return renderedObject(c, run, "ConfigMap", "refit-agent").Data["agent.yaml"]
	}
	got := file(with(`{driver: kubeadm, kubeadm: {minFreeMiB: 2000000, skipSnapshot: yes}, actions: {fix: [chmod, "0644", "yes"]}}`))
	for _, want := range []string{`- "0644"`, `- "yes"`, "minFreeMiB: 2000000", "skipSnapshot: true"} {
		if !strings.Contains(got, want) {
			t.Errorf("the agent's file lacks %s:\n%s", want, got)
		}
	}
	const text = "\ufeff# mine\r\ndriver: reboot\r\nactions:\r\n\r\n  fix: [chmod, 0644, yes, 1.30, '{{ é }}\\']\r\n"
	if got := file(tryChart(c, "--set-file", "agent.config="+c.File("agent.yaml", text))); got != text {
		t.Errorf("the agent's file is %q, want %q", got, text)
	}
}

func TestWhatTheChartOpensOnANode(t *testing.T) {
	c := labtest.Shared(t, scenario.Group{Count: 1})
	c.Apply(`{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: kubernetes, namespace: default},
  addressType: IPv6, endpoints: [{addresses: ["2001:db8::1"]}], ports: [{name: https, port: 6443}]}`)
	t.Cleanup(func() { _ = c.Kubectl(context.Background(), "delete", "endpointslice", "kubernetes").Run() })
	pod := func(run *labtest.Run, kind, name string, args ...string) corev1.PodSpec {
		t.Helper()
		spec := renderedObject(c, run, kind, name).Spec.Template.Spec
		for _, arg := range args {
			if !slices.Contains(spec.Containers[0].Args, arg) {
				t.Errorf("%s: %s lacks %s in %v", run, name, arg, spec.Containers[0].Args)
			}
		}
		return spec
	}
	run := tryChart(c)
	pod(run, "Deployment", "refit-skew", "--api-endpoint=[2001:db8::1]:6443", "--nats-namespace=refit-system")
	agent := pod(run, "DaemonSet", "refit-agent", "--http=127.0.0.1:14280", "--nats-namespace=refit-system")
	nats := pod(run, "StatefulSet", "refit-nats", "--http=127.0.0.1:14223", "--port=14222")
	for _, spec := range []corev1.PodSpec{agent, nats} {
		main := spec.Containers[0]
		if !spec.HostNetwork || main.ReadinessProbe.HTTPGet.Host != "127.0.0.1" || main.LivenessProbe.HTTPGet.Host != "127.0.0.1" {
			t.Errorf("%s is not on its node's network, with probes on loopback", main.Name)
		}
	}
	for _, container := range slices.Concat(nats.InitContainers, nats.Containers) {
		if label := container.SecurityContext.SELinuxOptions; label == nil || label.Type != "spc_t" {
			t.Errorf("SELinux would keep container %s from the host's folder", container.Name)
		}
	}

	run = tryChart(c, "--set", "monitoring.onNodeAddress=true,nats.replicas=3,nats.storageClass=fast")
	if host := pod(run, "DaemonSet", "refit-agent", "--http=[$(POD_IP)]:14280").Containers[0].ReadinessProbe.HTTPGet.Host; host != "" {
		t.Errorf("an agent that listens at its node's address is probed at %s", host)
	}
	nats = pod(run, "StatefulSet", "refit-nats", "--port=4222")
	if main := nats.Containers[0]; nats.HostNetwork || main.Ports[0].HostPort != 14222 || main.SecurityContext.SELinuxOptions != nil {
		t.Errorf("one of three replicas should be confined, on the pod network, with a host port: %+v", nats)
	}
	nats = pod(tryChart(c, "--set", "nats.hostPort=0"), "StatefulSet", "refit-nats")
	if nats.HostNetwork || nats.Containers[0].Ports[0].HostPort != 0 {
		t.Error("nats.hostPort=0 still opens a port on the node")
	}

	for url, want := range map[string]corev1.DNSPolicy{
		"nats://192.0.2.5:4222":                        corev1.DNSDefault,
		"nats://[2001:db8::5]:4222":                    corev1.DNSDefault,
		"nats://nats.example.com:4222":                 corev1.DNSDefault,
		"nats://nats.messaging:4222":                   corev1.DNSClusterFirstWithHostNet,
		"tls://nats-0.nats.messaging.svc.cluster.test": corev1.DNSClusterFirstWithHostNet,
	} {
		run = tryChart(c, "--set", "credentials.create=false,nats.url="+url)
		if got := pod(run, "DaemonSet", "refit-agent", "--nats="+url).DNSPolicy; got != want {
			t.Errorf("%s is looked up with the policy %s, want %s", url, got, want)
		}
	}
}
