package dump

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/refit-k8s/refit/internal/model/cluster"
)

const (
	header    = "NAME   STATUS   ROLES   AGE   VERSION\n"
	firstRow  = "cp-1   Ready,SchedulingDisabled   control-plane,master   2y45d   v1.22.0-rc.0+75ee307"
	secondRow = "w-1.example   NotReady   <none>   5h3m   v1.20.0+9689d22"
	rows      = firstRow + "\n" + secondRow + "\n"
	wideCells = "   10.0.0.7   <none>   Red Hat Enterprise Linux CoreOS 49.84 (Ootpa)   4.18.0   cri-o://1.22.0"
)

func describe(d *cluster.State) string {
	var nodes []string
	for _, name := range d.NodeNames() {
		n := d.Nodes[name]
		nodes = append(nodes, fmt.Sprintf("%s %q ready=%t cordoned=%t cp=%t", name, n.Kubelet, n.Ready, n.Managed.Cordoned, n.ControlPlane))
	}
	return strings.Join(nodes, "; ")
}

func TestTableForms(t *testing.T) {
	const want = `cp-1 "v1.22.0-rc.0+75ee307" ready=true cordoned=true cp=true; ` +
		`w-1.example "v1.20.0+9689d22" ready=false cordoned=false cp=false`
	for name, text := range map[string]string{
		"plain":              header + rows,
		"no header":          rows,
		"no last newline":    strings.TrimSpace(rows),
		"wide":               strings.ReplaceAll(rows, "\n", wideCells+"\n"),
		"labels":             strings.ReplaceAll(rows, "\n", " a=b,c=\n"),
		"lower-case header":  strings.ToLower(header) + rows,
		"tabs and CRLF":      strings.NewReplacer("   ", "\t", "\n", "\r\n\r\n  ").Replace(header + rows),
		"CR alone":           strings.ReplaceAll(rows, "\n", "\r"),
		"prompts":            "$ oc get nodes\n" + header + rows + "[me@box ~]$ ",
		"root prompt":        "# kubectl get no\n" + rows + "root@box:~# \n",
		"PowerShell":         "PS C:\\Users\\me> kubectl.exe get nodes\n" + header + rows + "PS C:\\Users\\me>",
		"a two-line prompt":  "~/work on main\n❯ kgno\n" + header + rows + "❯\n",
		"fenced, and warned": "```\nWarning: old client\n" + header + rows + "```\n",
	} {
		if d, err := read(text); err != nil {
			t.Errorf("%s: %v", name, err)
		} else if got := describe(d); got != want {
			t.Errorf("%s: got %s", name, got)
		}
	}
}

func TestOddRowsAreStillNodes(t *testing.T) {
	for row, want := range map[string]string{
		"w Ready worker 3d banana":      `w "banana" ready=true cordoned=false cp=false`,
		"w Ready worker 3d":             `w "" ready=true cordoned=false cp=false`,
		"w Ready worker 3d" + wideCells: `w "" ready=true cordoned=false cp=false`,
		"w Ready 3d v1.30.1":            `w "v1.30.1" ready=true cordoned=false cp=false`,
		"w Ready master v1.30.1":        `w "v1.30.1" ready=true cordoned=false cp=true`,
		"w Odd worker 3d v1.30.1":       `w "v1.30.1" ready=false cordoned=false cp=false`,
	} {
		if got := describe(mustRead(t, header+row+"\n")); got != want {
			t.Errorf("%q: got %s, want %s", row, got, want)
		}
	}
}

func TestTableLabels(t *testing.T) {
	s := mustRead(t, "w Ready worker 3d v1.30.1 pool=db,node.openshift.io/os_id=rhcos\n")
	if labels := s.Nodes["w"].Labels; labels["pool"] != "db" || len(labels) != 3 || !s.Platform.OpenShift {
		t.Errorf("got labels %v and OpenShift %v", labels, s.Platform.OpenShift)
	}
}

func TestTableRefusals(t *testing.T) {
	for text, want := range map[string]string{
		header:                                  "found no nodes",
		firstRow + " " + secondRow:              "line 1 holds more than one row",
		strings.TrimSpace(header) + " " + rows:  "line 1 holds more than one row",
		rows + "w-2":                            "cut off in its last row, on line 3",
		rows + "w-2 Rea":                        "cut off",
		rows + "w-2 Ready wor\n":                "cut off",
		rows + "w-2 Ready worker 3d":            "cut off",
		rows + "w-2 Ready worker 3d v1.3":       "cut off",
		firstRow + wideCells + "\n" + secondRow: "cut off",
		firstRow + "\n...\n" + secondRow:        "line 2 is not a row",
		rows + "cp-1 Ready master 1d v1.9.0\n":  "appears twice",
	} {
		if _, err := read(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func FuzzTableNeverDropsARow(f *testing.F) {
	f.Add(header + rows)
	f.Add("$ oc get nodes\n" + firstRow + wideCells + " a=b\nw Ready")
	f.Fuzz(func(t *testing.T, text string) {
		objects, err := parseTable(text)
		if err != nil {
			return
		}
		for line := range strings.Lines(lineEnds.Replace(text)) {
			cells := strings.Fields(line)
			if len(cells) > 1 && (cells[1] == "Ready" || cells[1] == "NotReady") &&
				!slices.ContainsFunc(objects, func(o object) bool { return o.change.Node.Name == cells[0] }) {
				t.Errorf("row %q was dropped", line)
			}
		}
	})
}

func FuzzRefusalsAreErrors(f *testing.F) {
	f.Add(yamlList(node, pod))
	f.Add(jsonList(asJSON(f, node)))
	f.Add(handWritten)
	f.Fuzz(func(t *testing.T, text string) {
		if d, err := read(text); err == nil && len(d.Nodes) == 0 {
			t.Error("got neither a node nor an error")
		}
	})
}
