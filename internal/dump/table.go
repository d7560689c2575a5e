package dump

import (
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/version"
)

// wideColumns is how many cells a whole row of -o wide has at least.
const wideColumns = 10

var (
	errNoTable = errors.New("found no nodes, since it is neither YAML, JSON nor a table of nodes: " +
		"give the output of `kubectl get nodes`")
	lineEnds         = strings.NewReplacer("\r\n", "\n", "\r", "\n")
	truncatedVersion = regexp.MustCompile(`^v(\d+\.?\d*\.?)?$|^v\d.*[+.-]$`)
)

// table reads the output of `kubectl get nodes`, line by line.
type table struct {
	headed, wide bool
	objects      []object
}

// parseTable passes over anything above the table, since prompts come in every style.
// Below its start, a line that is neither a row nor terminal noise is an error: it may be a mangled node.
func parseTable(text string) ([]object, error) {
	var t table
	number := 0
	text = lineEnds.Replace(text)
	for line := range strings.Lines(text) {
		number++
		text = text[len(line):]
		if err := t.read(line, number, text); err != nil {
			return nil, err
		}
	}
	if len(t.objects) == 0 && !t.headed {
		return nil, errNoTable
	}
	return t.objects, nil
}

func (t *table) read(line string, number int, rest string) error {
	cells := strings.Fields(line)
	r, isRow := rowOf(cells)
	switch {
	case len(cells) == 0:
	case isHeader(cells) && slices.ContainsFunc(cells, isStatus), isRow && slices.ContainsFunc(cells[2:], isStatus):
		return fmt.Errorf("line %d holds more than one row: paste the table again, with its line breaks", number)
	case isHeader(cells):
		t.headed, t.wide = true, hasCell(cells, "INTERNAL-IP")
	case isRow:
		if r.truncated(t.wide, strings.HasSuffix(line, "\n")) && strings.TrimSpace(rest) == "" {
			return cutOff(fmt.Sprintf("in its last row, on line %d", number))
		}
		t.wide = len(cells) >= wideColumns
		t.objects = append(t.objects, r.object())
	case !t.headed && len(t.objects) == 0, isTerminalNoise([]byte(line)):
	case len(cells) <= 2 && nodeName.MatchString(cells[0]) && strings.TrimSpace(rest) == "":
		return cutOff(fmt.Sprintf("in its last row, on line %d", number))
	default:
		return fmt.Errorf("line %d is not a row of `kubectl get nodes`: correct or remove %.60q", number, strings.TrimSpace(line))
	}
	return nil
}

func isHeader(cells []string) bool {
	return len(cells) > 2 && strings.EqualFold(cells[0], "NAME") && strings.EqualFold(cells[1], "STATUS") &&
		(hasCell(cells, "VERSION") || hasCell(cells, "ROLES"))
}

// isStatus goes by kubectl's own letter case, so that a role or a label called "ready" is none.
func isStatus(cell string) bool {
	first, _, _ := strings.Cut(cell, ",")
	return first == "Ready" || first == "NotReady"
}

func hasCell(cells []string, text string) bool {
	return slices.ContainsFunc(cells, func(cell string) bool { return strings.EqualFold(cell, text) })
}

// truncated reports whether a last row was cut. One that only lacks its version, and ends its line, was not.
func (r *row) truncated(wide, endsLine bool) bool {
	switch {
	case !r.hasAge && r.version == "":
		return true
	case endsLine:
		return false
	case wide:
		return len(r.cells) < wideColumns-1 || r.version != "" && len(r.cells) < wideColumns
	}
	return r.version == "" || r.version == r.cells[len(r.cells)-1] && truncatedVersion.MatchString(r.version)
}

const (
	none       = "<none>"
	rolePrefix = "node-role.kubernetes.io/"
)

var (
	nodeName = regexp.MustCompile(`^[A-Za-z0-9][\w.-]*$`)
	age      = regexp.MustCompile(`^((\d+[smhdy])+|<unknown>|<invalid>)$`)
	statuses = []string{"ready", "notready", "unknown", "schedulingdisabled"}
)

// row is one node of a table. Pasting ruins alignment, and a cell may be blank,
// so cells are told by what they hold: the age has the roles before it, and the version after.
type row struct {
	cells          []string
	status         []string
	roles, version string
	hasAge         bool
}

// rowOf takes a line for a node if it has a node's status, or else a name, an age and a version.
func rowOf(cells []string) (*row, bool) {
	if len(cells) < 2 {
		return nil, false
	}
	r := &row{cells: cells, status: strings.Split(strings.ToLower(cells[1]), ",")}
	r.locate(cells[2:])
	return r, slices.Contains(statuses, r.status[0]) || nodeName.MatchString(cells[0]) && r.hasAge && isVersion(r.version)
}

func (r *row) locate(cells []string) {
	at := slices.IndexFunc(cells[:min(len(cells), 2)], age.MatchString)
	next := at + 1
	if r.hasAge = at >= 0; !r.hasAge {
		at = slices.IndexFunc(cells[:min(len(cells), 3)], isVersion)
		next = at
	}
	if at != 0 && len(cells) > 0 && cells[0] != none {
		r.roles = cells[0]
	}
	if next >= 0 && next < len(cells) && !followsVersion(cells[next]) {
		r.version = cells[next]
	}
}

func isVersion(cell string) bool { return !followsVersion(cell) && version.Read(cell).Known() }

// followsVersion reports whether a cell is from a later column. An IPv4 address would pass for a version.
func followsVersion(cell string) bool {
	_, err := netip.ParseAddr(cell)
	return err == nil || cell == none || strings.Contains(cell, "=")
}

func (r *row) object() object {
	n := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: r.cells[0], Labels: r.labels()}}
	n.Spec.Unschedulable = slices.Contains(r.status, "schedulingdisabled")
	n.Status.NodeInfo.KubeletVersion = r.version
	if slices.Contains(r.status, "ready") {
		n.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	}
	return object{kind: "Node", change: cluster.Trim(n), openShift: hasOpenShiftKey(n.Labels), row: true}
}

// labels are those behind the roles, and those that --show-labels adds as the last cell.
func (r *row) labels() map[string]string {
	labels := map[string]string{}
	for role := range strings.SplitSeq(r.roles, ",") {
		if role != "" {
			labels[rolePrefix+strings.ToLower(role)] = ""
		}
	}
	for pair := range strings.SplitSeq(r.cells[len(r.cells)-1], ",") {
		if key, value, ok := strings.Cut(pair, "="); ok {
			labels[key] = value
		}
	}
	return labels
}
