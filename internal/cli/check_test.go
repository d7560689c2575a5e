package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/client/exit"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/skew"
)

func TestCheckPrintsABlockerExactlyWhenTheClusterIsNotUpgradeable(t *testing.T) {
	for removedIn, blocker := range map[string]bool{"1.32": true, "1.33": false} {
		s, n := cluster.New(), &cluster.Node{Name: "w-1", UID: "1", Ready: true, Kubelet: "v1.31.4"}
		s.Apply(cluster.Change{Node: n})
		s.Apply(cluster.Change{Report: &cluster.Report{Node: n.Name, KubeletStatus: n.Status(nil)}})
		s.Apply(cluster.Change{APIServers: &cluster.APIServers{Given: true, Instances: []events.APIServerInstance{{Version: "1.31.4"}}}})
		called := []cluster.DeprecatedAPI{{Resource: "flowschemas", RemovedIn: removedIn}}
		s.Apply(cluster.Change{Deprecations: &cluster.Deprecations{APIs: called}})
		got, status := checkOf(s, skew.PolicyFor(s, nil))
		if len(got.Findings) != 1 || exit.OfFindings(got.Findings) != status || (status == exit.Blocked) != blocker {
			t.Errorf("with an API that %s removes: %+v, and %+v", removedIn, got.Conditions[0], got.Findings)
		}
	}
}

// BenchmarkCheck runs the whole program on 5,000 generated nodes, each with as many images as a kubelet reports.
func BenchmarkCheck(b *testing.B) {
	const nodes = 5000
	sample, err := os.ReadFile("../dump/testdata/node.yaml")
	if err != nil {
		b.Fatal(err)
	}
	node := string(sample)
	image := node[strings.Index(node, "  - names:"):strings.Index(node, "  nodeInfo:")]
	node = strings.Replace(node, image, strings.Repeat(image, 50), 1)
	asJSON, err := indentedJSON(node)
	if err != nil {
		b.Fatal(err)
	}
	for _, form := range []struct{ name, head, item, between, tail string }{
		{"table", "NAME STATUS ROLES AGE VERSION\n", "node-NUMBER   Ready   <none>   9d   v1.33.4", "\n", "\n"},
		{"JSON", `{"apiVersion": "v1", "items": [`, asJSON, ",\n", `], "kind": "List"}`},
		{"YAML", "apiVersion: v1\nitems:\n", "- " + strings.ReplaceAll(strings.TrimSpace(node), "\n", "\n  "), "\n", "\nkind: List\n"},
	} {
		b.Run(form.name, func(b *testing.B) {
			items := make([]string, nodes)
			for i := range items {
				items[i] = strings.ReplaceAll(form.item, "NUMBER", fmt.Sprint(i))
			}
			text, path := form.head+strings.Join(items, form.between)+form.tail, filepath.Join(b.TempDir(), "nodes")
			if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
				b.Fatal(err)
			}
			var cpu time.Duration
			for b.Loop() {
				cmd := exec.Command("refit", "check", "-f", path, "--api-server-version", "1.34.3") // TestMain puts it first on the path
				if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), fmt.Sprint("1.33.4 ×", nodes)) {
					b.Fatalf("%v: %s", err, out)
				}
				cpu += cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
			}
			b.ReportMetric(float64(cpu.Milliseconds())/float64(b.N), "cpu-ms/op")
			b.ReportMetric(float64(len(text))/1e6, "input-MB")
		})
	}
}

// indentedJSON lays an item out as kubectl does in a list.
func indentedJSON(text string) (string, error) {
	var indented bytes.Buffer
	compact, err := yaml.YAMLToJSON([]byte(text))
	err = errors.Join(err, json.Indent(&indented, compact, "        ", "    "))
	return indented.String(), err
}
