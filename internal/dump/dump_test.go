package dump

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

var node, pod = numbered(nodeTemplate, 1)[0], numbered(podTemplate, 1)[0]

func TestEveryFormGivesWhatAFullDecodeDoes(t *testing.T) {
	var wholeNode corev1.Node
	var wholePod corev1.Pod
	if err := errors.Join(yaml.Unmarshal([]byte(node), &wholeNode), yaml.Unmarshal([]byte(pod), &wholePod)); err != nil {
		t.Fatal(err)
	}
	want := cluster.New(cluster.Trim(&wholeNode), cluster.Trim(&wholePod))
	list, nodeJSON, podJSON := yamlList(node, pod), asJSON(t, node), asJSON(t, pod)
	kindless := strings.TrimPrefix(node, "apiVersion: v1\nkind: Node\n")
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(list)
	for name, text := range map[string]string{
		"YAML list":           list,
		"CRLF":                strings.ReplaceAll(list, "\n", "\r\n"),
		"UTF-16":              utf16,
		"UTF-8 mark":          "\ufeff" + jsonList(nodeJSON, podJSON),
		"indented":            "  " + strings.ReplaceAll(list, "\n", "\n  "),
		"documents":           "# notes\n---\n" + node + "---\n---\n" + pod + "...\n",
		"two commands":        yamlList(node) + yamlList(pod),
		"prompts around YAML": "me@box:~$ kubectl get no -o yaml\n" + yamlList(node) + "$ oc get po -o yaml\n" + pod + "me@box:~$ ",
		"prompts around JSON": "[me@box ~]$ kubectl get no,po -A -o json\n" + jsonList(nodeJSON, podJSON) + "[me@box ~]$ ",
		"concatenated JSON":   nodeJSON + podJSON,
		"JSON array":          "[" + nodeJSON + "," + podJSON + "]",
		"typed YAML list":     strings.Replace(yamlList(kindless), "kind: List", "kind: NodeList", 1) + "---\n" + pod,
		"typed JSON list":     `{"kind":"NodeList","apiVersion":"v1","items":[` + asJSON(t, kindless) + "]}" + podJSON,
		"an anchor in two": yamlList(strings.Replace(node, "name: node-1\n  res", "name: &n node-1\n  res", 1),
			strings.Replace(pod, "node-1", "*n", 1)),
		"a kind's letter case": yamlList(strings.Replace(node, "kind: Node", "kind: ' node'", 1), pod),
		"a list's letter case": strings.Replace(yamlList(node, pod), "kind: List", "kind: LIST", 1),
		"a Machine": yamlList(node, pod,
			"{apiVersion: cluster.x-k8s.io/v1beta1, kind: Machine, status: {nodeInfo: {kubeletVersion: v1.20.0}}}"),
		"the same twice": yamlList(node, pod, node, pod),
		"other kinds and group": yamlList(node, pod, "{apiVersion: longhorn.io/v1, kind: Node, metadata: {name: x}, spec: 3}",
			"{apiVersion: v1, kind: Secret}"),
	} {
		t.Run(name, func(t *testing.T) {
			d := mustRead(t, text)
			if !reflect.DeepEqual(d.Nodes, want.Nodes) || !reflect.DeepEqual(d.Pods, want.Pods) {
				t.Errorf("got %+v with %+v", d.Nodes["node-1"], d.PodsOn("node-1"))
			}
		})
	}
}

const handWritten = `
kind: Node
metadata: {name: cp, uid: u1, labels: {node.openshift.io/os_id: rhcos}}
status: {nodeInfo: {kubeletVersion: v1.32.1}}
---
kind: Pod
metadata: {name: api, namespace: kube-system, labels: {component: kube-apiserver}}
spec: {nodeName: cp, containers: [{name: kube-apiserver, image: "registry.example/kube-apiserver:v1.33.4"}]}
---
kind: Pod
metadata: {name: web}
spec: {nodeName: cp}
---
{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: new}, spec: {minAvailable: 0, selector: {}}}
---
{apiVersion: policy/v1beta1, kind: PodDisruptionBudget, metadata: {name: old}, spec: {minAvailable: 0, selector: {}}}
---
{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: live}, status: {observedGeneration: 1, disruptionsAllowed: 5}}
---
{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: web},
 spec: {scaleTargetRef: {kind: Deployment, name: web}, metrics: [{type: Pods}]}}
---
{apiVersion: v1, kind: ResourceQuotaList, items: []}
`

func TestStandsInForALiveCluster(t *testing.T) {
	s := mustRead(t, handWritten)
	for name, c := range map[string]struct{ got, want any }{
		"report": {s.ReportOf("cp"), &cluster.Report{Node: "cp", KubeletStatus: events.KubeletStatus{
			NodeUID: "u1", Reporter: events.ReporterStandIn, Version: "v1.32.1",
			Components: []events.Component{{Name: events.APIServer, Version: "v1.33.4", Ready: true}},
		}}},
		"listing": {s.Listings["cp"], &cluster.Listing{Node: "cp"}},
		"phase":   {s.Pods["default/web"].Phase, "Running"},
		"allowed": {[]int{s.PDBs["default/new"].Allowed, s.PDBs["default/old"].Allowed, s.PDBs["default/live"].Allowed}, []int{1, 0, 5}},
		"scaler":  {s.Scalers["default/web"].Workload, "Deployment/default/web"},
		"platform": {s.Platform, &cluster.Platform{OpenShift: true, Unseen: []string{
			"Deployment", "StatefulSet", "DaemonSet", "PersistentVolumeClaim", "PersistentVolume", "VolumeAttachment",
			"ValidatingWebhookConfiguration", "MutatingWebhookConfiguration",
		}}},
	} {
		if !reflect.DeepEqual(c.got, c.want) {
			t.Errorf("%s: got %+v, want %+v", name, c.got, c.want)
		}
	}
}

func TestRefusals(t *testing.T) {
	bomb := "kind: Node\na0: &a0 [x, x]\n"
	for i := range 60 {
		bomb += fmt.Sprintf("a%d: &a%d [*a%d, *a%d]\n", i+1, i+1, i, i)
	}
	for name, c := range map[string]struct{ text, want string }{
		"empty":          {" \n", "it is empty"},
		"no nodes":       {pod, "found no nodes"},
		"prose":          {"No resources found\n", "found no nodes"},
		"last node":      {node[:strings.Index(node, "  nodeInfo")], `cut off before the end of status.nodeInfo of node "node-1"`},
		"last version":   {node[:strings.Index(node, "3.4\n")], "cut off"},
		"a mangled kind": {yamlList(node, strings.Replace(node, "kind: Node", "kind: Node.", 1)), `its kind is "Node."`},
		"no kind":        {asJSON(t, node) + `{"status": {"nodeInfo": {}}}`, `its kind is ""`},
		"a title on YAML": {
			"\nOur nodes\n" + node, `line 2 is not part of the YAML or JSON that follows it: correct or remove "Our nodes"`,
		},
		"a comment on JSON": {"// ours\n" + jsonList(asJSON(t, node)), "line 1 is not part of"},
		"bad JSON":          {"{\n\"kind\" \"Node\"}", "line 2 is not valid JSON"},
		"bad YAML":          {"kind: Node\nmetadata:\n  name: a\n b: c\n", "not valid YAML"},
		"wrong type":        {`{"kind":"Node","metadata":{"name":"a"},"spec":{"unschedulable":"yes"}}`, `Node "a" cannot be read`},
		"two of a node":     {yamlList(node, strings.Replace(node, "v1.33.4", "v1.32.1", 1)), `node "node-1" appears twice`},
		"nested aliases":    {bomb, "aliases"},
		"wide aliases": {
			"kind: Node\na: &a " + strings.Repeat("x", 1<<16) + "\nb: [" + strings.Repeat("*a,", 1<<14) + "]\n", "aliases",
		},
		"deep JSON":  {`{"a":` + strings.Repeat("[", 1<<20), "max depth"},
		"deep lists": {strings.Repeat(`{"items":[`, 1<<16), "max depth"},
		"deep YAML":  {"a: " + strings.Repeat("[", 1<<16) + "\n", "depth"},
	} {
		if _, err := read(c.text); err == nil || !strings.Contains(err.Error(), c.want) ||
			!strings.Contains(err.Error(), "standard input") {
			t.Errorf("%s: got %v, want %q and the file's name", name, err, c.want)
		}
	}
}

func TestAListCutAnywhereIsRefused(t *testing.T) {
	inJSON, inYAML := jsonList(asJSON(t, node)), yamlList(node)
	for _, text := range []string{strings.TrimSpace(inJSON), inYAML[:strings.Index(inYAML, "kind: List")+len("kind: List")]} {
		for end := len("apiVersion: v"); end < len(text); end++ {
			if _, err := read(text[:end]); !errors.Is(err, errCutOff) {
				t.Fatalf("cut after %q: got %v", text[max(0, end-40):end], err)
			}
		}
	}
}

func TestFolder(t *testing.T) {
	folder := t.TempDir()
	write(t, folder, "a.txt", "node-1 Ready <none> 1d v1.33.4\n")
	write(t, folder, "b.YAML", node)
	write(t, folder, "c.json", asJSON(t, pod))
	write(t, folder, "README.md", "not a dump")
	s, err := Read([]string{folder}, nil)
	if err != nil {
		t.Fatal(err)
	}
	if s.Nodes["node-1"].Allocatable["cpu"] != 7910 || len(s.Pods) != 1 ||
		slices.Contains(s.Platform.Unseen, "Pod") {
		t.Errorf("got node %+v and %d pods, want the whole node and its pod", s.Nodes["node-1"], len(s.Pods))
	}
}

func TestFilesAreRefusedUnread(t *testing.T) {
	folder := t.TempDir()
	bigJSON, bigYAML := write(t, folder, "big.json", ""), write(t, folder, "big.yaml", "")
	if err := errors.Join(os.Truncate(bigJSON, MaxBytes+1), os.Truncate(bigYAML, MaxYAMLBytes+1)); err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]string{
		bigJSON: "limit of 2 GiB", bigYAML: "limit of 256 MiB", filepath.Join(folder, "gone"): "check the path",
		t.TempDir(): "has no .yaml",
	} {
		if _, err := Read([]string{path}, nil); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), path) {
			t.Errorf("%s: got %v, want %q and the file's name", path, err, want)
		}
	}
}

func BenchmarkRead(b *testing.B) {
	image := nodeTemplate[strings.Index(nodeTemplate, "  - names:"):strings.Index(nodeTemplate, "  nodeInfo:")]
	large := strings.Replace(nodeTemplate, image, strings.Repeat(image, 50), 1) // as many as a kubelet reports
	for _, c := range []struct{ name, text string }{
		{"5000 nodes as JSON", jsonList(numbered(asJSON(b, large), 5000)...)},
		{"5000 nodes as YAML", yamlList(numbered(large, 5000)...)},
		{"5000 nodes as a table", strings.Join(numbered("node-NUMBER Ready worker 9d v1.33.4"+wideCells+"\n", 5000), "")},
		{"500 nodes and 15000 pods as JSON",
			jsonList(append(numbered(asJSON(b, large), 500), numbered(asJSON(b, podTemplate), 15000)...)...)},
	} {
		path := write(b, b.TempDir(), "dump", c.text)
		b.Run(c.name, func(b *testing.B) {
			b.SetBytes(int64(len(c.text)))
			for b.Loop() {
				if _, err := Read([]string{path}, nil); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
