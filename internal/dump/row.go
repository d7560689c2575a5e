package dump

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/version"
)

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
