package eviction

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

// wantObstacle requires w-1 to have one obstacle, whose description holds each text.
func wantObstacle(t *testing.T, s *cluster.State, options events.DrainOptions, texts ...string) {
	t.Helper()
	found := compiled(t, options).Obstacles(s, "w-1", now, nil)
	if len(found) != 1 {
		t.Fatalf("got %d obstacles, want 1: %+v", len(found), found)
	}
	o := found[0]
	description := fmt.Sprintf("%s %s %s transient=%t\n%s\n%s\nFix: %s", o.Severity, o.Reason, o.Object, o.Transient, o.Message,
		strings.Join(o.Chain, "\n"), o.Fix)
	for _, text := range texts {
		if !strings.Contains(description, text) {
			t.Errorf("no %q in:\n%s", text, description)
		}
	}
}

func TestAnExhaustedPDBIsFollowedToItsRoot(t *testing.T) {
	crashing := func(p *cluster.Pod) { p.Ready, p.Trouble = false, "container app is in CrashLoopBackOff" }
	held := func(p *cluster.Pod) { p.Finalizers = []string{"example.com/backup"} }
	for name, c := range map[string]struct {
		sibling *cluster.Pod
		want    []string
	}{
		"no memory": {
			pod("b", pending("0/2 nodes are available: 1 Insufficient memory.")), []string{
				"transient=false", "shop/b is Pending: 0/2 nodes", "scaling something down",
			},
		},
		"anti-affinity": {
			pod("b", pending("1 node(s) didn't match pod anti-affinity rules.")), []string{
				"transient=false", "make the anti-affinity preferred",
			},
		},
		"another reason": {pod("b", pending("1 node(s) had untolerated taint.")), []string{"its selector and tolerations admit"}},
		"not yet tried":  {pod("b", pending("")), []string{"transient=true", "has yet to say why"}},
		"not Ready": {
			pod("b", on("w-2"), unready), []string{"transient=true", "shop/b runs on w-2 but is not Ready", "describe pod b"},
		},
		"crashing":       {pod("b", on("w-2"), crashing), []string{"transient=false", "CrashLoopBackOff"}},
		"on a dead node": {pod("b", on("dead"), unready), []string{"transient=false", "a node that is not Ready", "Bring node dead back"}},
		"being replaced": {
			pod("b", on("w-2"), dueIn(time.Second)), []string{"transient=true", "until the pods that it has lost are replaced"},
		},
		"cannot be ended": {
			pod("b", on("w-2"), ownedBy("StatefulSet", "db"), dueIn(0), finished, held), []string{
				"transient=false", "finalizer example.com/backup", "patch pod b",
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := stateWith(pod("a"), c.sibling)
			s.Apply(cluster.Change{Node: &cluster.Node{Name: "dead"}})
			protect(s, cluster.PDB{MinAvailable: "1"})
			wantObstacle(t, s, events.DrainOptions{},
				append(c.want, "blocker BudgetExhausted shop/web", "shop/a must leave w-1", "1 healthy, and 1 must stay so")...)
		})
	}
}

func TestASiblingWhoseVolumeIsOnACordonedNodeNamesThatNode(t *testing.T) {
	s := stateWith(pod("a"),
		pod("b", pending("1 node(s) had volume node affinity conflict."), func(p *cluster.Pod) { p.Claims = []string{"data"} }))
	protect(s, cluster.PDB{MaxUnavailable: "1"})
	s.Apply(cluster.Change{Claim: &cluster.Claim{Namespace: "shop", Name: "data", Volume: "local"}})
	s.Apply(cluster.Change{Volume: &cluster.Volume{Name: "local", Nodes: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
		MatchExpressions: []corev1.NodeSelectorRequirement{{Key: "host", Operator: corev1.NodeSelectorOpIn, Values: []string{"w-2"}}},
	}}}}})
	wantObstacle(t, s, events.DrainOptions{}, "move its volume")
	cordoned := *s.Nodes["w-2"]
	cordoned.Managed.Cordoned = true
	s.Apply(cluster.Change{Node: &cordoned})
	wantObstacle(t, s, events.DrainOptions{}, "kubectl uncordon w-2")
}

func TestAPDBThatIsShutForItsOwnReasonsSaysWhich(t *testing.T) {
	for name, c := range map[string]struct {
		pod   *cluster.Pod
		pdb   cluster.PDB
		surge bool
		want  []string
	}{
		"none may go": {
			pod: pod("a"), pdb: cluster.PDB{MaxUnavailable: "0"}, want: []string{
				"blocker BudgetNeverAllows", "Fix: Let the pod go, which means downtime",
			},
		},
		"a surge would help": {
			pod: pod("a"), pdb: cluster.PDB{MinAvailable: "1"}, want: []string{"blocker BudgetNeverAllows", "Fix: Run with --surge"},
		},
		"a surge will help": {
			pod: pod("a"), pdb: cluster.PDB{MinAvailable: "1"}, surge: true, want: []string{"warning BudgetNeverAllows", "--surge adds"},
		},
		"a surge cannot help": {
			pod: pod("a"), pdb: cluster.PDB{MinAvailable: "100%"}, surge: true,
			want: []string{"blocker", "no surge: with one more replica"},
		},
		"its one pod is sick": {
			pod: pod("a", unready), pdb: cluster.PDB{MinAvailable: "1"}, want: []string{`"unhealthyPodEvictionPolicy":"AlwaysAllow"`},
		},
		"it counts a Job": {
			pod: pod("a", ownedBy("Job", "j")), pdb: cluster.PDB{MaxUnavailable: "1"}, want: []string{"cannot compute its status"},
		},
		"it counts bare pods": {pod: pod("a", bare), pdb: cluster.PDB{MaxUnavailable: "1"}, want: []string{"only pods with no controller"}},
		"an operator's": {
			pod: pod("a"), pdb: cluster.PDB{Name: "rook-ceph-osd", MaxUnavailable: "0"}, want: []string{"warning BudgetManaged"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := stateWith(c.pod)
			protect(s, c.pdb)
			wantObstacle(t, s, events.DrainOptions{Surge: c.surge, Force: true}, c.want...)
		})
	}
	s := stateWith(pod("a"))
	protect(s, cluster.PDB{Name: "rook-ceph-osd", MinAvailable: "1"})
	if o := compiled(t, events.DrainOptions{Surge: true}).Obstacles(s, "w-1", now, nil)[0]; o.Surging {
		t.Errorf("an operator's PDB is not surged: %+v", o)
	}
	s = stateWith(pod("a"))
	protect(s, cluster.PDB{MaxUnavailable: "1"}, func(b *cluster.PDB) { b.Stale = true })
	wantObstacle(t, s, events.DrainOptions{}, "warning BudgetStale shop/web transient=true")
	protect(s, cluster.PDB{Name: "also", MaxUnavailable: "1"})
	wantObstacle(t, s, events.DrainOptions{}, "blocker BudgetOverlap shop/a", "shop/also and shop/web")
}

func TestATerminatingPodIsABlockerOnlyOnceItIsOverdue(t *testing.T) {
	tracked := func(p *cluster.Pod) { p.Finalizers = []string{"batch.kubernetes.io/job-tracking"} }
	wantObstacle(t, stateWith(pod("a", dueIn(time.Hour), tracked)), events.DrainOptions{}, "warning PodStopping",
		"until 2030-01-02 13:00:00 UTC")
	wantObstacle(t, stateWith(pod("a", dueIn(-time.Minute), tracked)), events.DrainOptions{}, "blocker PodFinalizer", "job-tracking")
	wantObstacle(t, stateWith(pod("a", dueIn(-time.Minute))), events.DrainOptions{}, "blocker PodOverdue")
	s := stateWith(pod("a", dueIn(time.Hour)))
	s.Apply(cluster.Change{Node: &cluster.Node{Name: "w-1", Unreachable: true}})
	wantObstacle(t, s, events.DrainOptions{}, "blocker NodeUnreachable", "kubectl delete node w-1")
}

func TestOnlyVolumesThatNoRemainingPodUsesHoldANode(t *testing.T) {
	s := stateWith(pod("a", ownedBy("DaemonSet", "agent"), func(p *cluster.Pod) { p.Claims = []string{"logs"} }))
	s.Apply(cluster.Change{Claim: &cluster.Claim{Namespace: "shop", Name: "logs", Volume: "stays"}})
	for volume, node := range map[string]string{"stays": "w-1", "leaves": "w-1", "other": "w-2"} {
		s.Apply(cluster.Change{Attachment: &cluster.Attachment{Name: "csi-" + volume, Node: node, Volume: volume}})
	}
	wantObstacle(t, s, events.DrainOptions{IgnoreDaemonSets: true}, "VolumeAttached leaves", "describe volumeattachment csi-leaves")
}

func TestSurgeDeclinesWhereItCannotWork(t *testing.T) {
	for want, change := range map[string]cluster.Change{
		"": {Quota: &cluster.Quota{Namespace: "other", Name: "q", Left: cluster.Resources{"pods": 0}}},
		"Recreate": {
			Workload: &cluster.Workload{
				Kind: "Deployment", Namespace: "shop", Name: "web", Recreate: true, Scale: cluster.Scale{Replicas: 1},
			},
		},
		"extra replica already": {
			Workload: &cluster.Workload{Kind: "Deployment", Namespace: "shop", Name: "web", Scale: cluster.Scale{Replicas: 1}.Surged("r")},
		},
		"ReadWriteOnce":        {Claim: &cluster.Claim{Namespace: "shop", Name: "data", OneNode: true}},
		"autoscaler shop/load": {Scaler: &cluster.Scaler{Namespace: "shop", Name: "load", Workload: "Deployment/shop/web"}},
		"too little pods":      {Quota: &cluster.Quota{Namespace: "shop", Name: "q", Left: cluster.Resources{"pods": 0}}},
		"too little requests.cpu": {
			Quota: &cluster.Quota{Namespace: "shop", Name: "q", Left: cluster.Resources{"requests.cpu": 499, "limits.cpu": 0}},
		},
		"Deployment web cannot be": {Workload: &cluster.Workload{Kind: "Deployment", Namespace: "shop", Name: "web"}, Gone: true},
	} {
		p := pod("a", func(p *cluster.Pod) {
			p.Claims, p.Placement = []string{"data"}, (&cluster.Constraints{Requests: cluster.Resources{"cpu": 500}}).Encode()
		})
		s := stateWith(p)
		s.Apply(cluster.Change{Claim: &cluster.Claim{Namespace: "shop", Name: "data"}})
		s.Apply(change)
		if w, declined := SurgeFor(s, p, protect(s, cluster.PDB{MinAvailable: "1"})); !strings.Contains(declined, want) ||
			(w != nil) != (want == "") {
			t.Errorf("got %v and %q, want %q", w, declined, want)
		}
	}
}

func TestCostSaysWhatADeletionLosesOrWhyItWouldNotHelp(t *testing.T) {
	for want, p := range map[string]*cluster.Pod{
		"wants 2 healthy, and would have 1, which BREAKS it": pod("a"),
		"nothing will recreate it":                           pod("a", bare),
		"emptyDir volume is lost":                            pod("a", scratch),
		"may go on running on w-1":                           pod("a", dueIn(0)),
		"error: shop/a is deleted already":                   pod("a", dueIn(0), func(p *cluster.Pod) { p.Finalizers = []string{"f"} }),
		"error: shop/a mirrors a static pod":                 pod("a", func(p *cluster.Pod) { p.Mirror = true }),
	} {
		s := stateWith(p, pod("b"))
		protect(s, cluster.PDB{MinAvailable: "2"})
		if cost, err := Cost(s, p); !strings.Contains(fmt.Sprint(cost, " error: ", err), want) {
			t.Errorf("got %q and %v, want %s", cost, err, want)
		}
	}
}
