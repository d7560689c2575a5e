package e2e

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/refit-k8s/refit/test/lab"
	"github.com/refit-k8s/refit/test/lab/kubelet"
	"github.com/refit-k8s/refit/test/lab/labtest"
	"github.com/refit-k8s/refit/test/lab/workload"
)

func TestDrainHasEveryFlagOfKubectlWithItsDefault(t *testing.T) {
	c := labtest.Shared(t)
	theirs := regexp.MustCompile(`(?m)^ +(-\w, )?(--[\w-]+)='?([^'\n]*)'?:$`).FindAllStringSubmatch(c.RunKubectl("drain",
		"--help").Exits(0).Stdout(), -1)
	if len(theirs) < 11 {
		t.Fatalf("kubectl's help shows only %d flags", len(theirs))
	}
	help := c.Refit("drain", "--help").Exits(0).Stdout()
	for _, flag := range theirs {
		short, name, want := flag[1], flag[2], flag[3]
		// A default is shown unless it is its type's zero.
		if slices.Contains([]string{"false", "0", "0s"}, want) {
			want = ""
		}
		ours := regexp.MustCompile(`(?m)^ +` + short + name + ` .*?(?:\(default "?([^"\n]*)"?\))?$`).FindStringSubmatch(help)
		if ours == nil || ours[1] != want {
			t.Errorf("kubectl has %s%s with the default %q; refit has %q", short, name, flag[3], ours)
		}
	}
}

// drainTwins are two nodes with the same pods, one for each tool. A pod is named after its node and its kind.
type drainTwins struct{ *drainLab }

var drainTwinNodes = [2]string{"kubectl", "refit"}

func (d drainTwins) add(sort string, edits ...func(*corev1.Pod)) {
	for _, node := range drainTwinNodes {
		d.addPod(node+"-"+sort, node, append(edits, func(p *corev1.Pod) { p.Labels["app"] = sort })...)
	}
}

// kinds returns the kinds of pod on a node, and marks those that are terminating.
func (d drainTwins) kinds(node string) (sorts []string) {
	for _, p := range d.Pods(d.ns, node) {
		if sorts = append(sorts, p.Labels["app"]); p.DeletionTimestamp != nil {
			sorts[len(sorts)-1] += " (terminating)"
		}
	}
	slices.Sort(sorts)
	return sorts
}

// named returns the kinds of the test's pods that a tool's output names.
func (d drainTwins) named(node, output string) []string {
	named := map[string]bool{}
	for _, p := range d.Pods(d.ns, node) {
		if regexp.MustCompile(regexp.QuoteMeta(d.key(p.Name)) + `[^\w-]`).MatchString(output) {
			named[p.Labels["app"]] = true
		}
	}
	return slices.Sorted(maps.Keys(named))
}

// both drains each node with its tool. Both tools must succeed or fail alike, and evict exactly the pods in leave.
func (d drainTwins) both(succeeds bool, leave []string, flags ...string) (kubectl, refit *labtest.Run) {
	d.T.Helper()
	before := d.kinds("refit")
	kubectl = d.RunKubectl(append([]string{"drain", "-l", corev1.LabelHostname + "=kubectl"}, flags...)...)
	refit = d.Refit(append([]string{"drain", "-l", corev1.LabelHostname + "=refit"}, flags...)...)
	if theirs, ours := kubectl.Status(), refit.Status(); (theirs == 0) != succeeds || (ours == 0) != succeeds || (!succeeds && ours != 3) {
		d.T.Fatalf("with %v, kubectl exits %d and refit %d", flags, theirs, ours)
	}
	want := slices.DeleteFunc(before, func(sort string) bool { return slices.Contains(leave, sort) })
	if theirs, ours := d.kinds("kubectl"), d.kinds("refit"); !slices.Equal(theirs, want) || !slices.Equal(ours, want) {
		d.T.Fatalf("with %v, kubectl leaves %q and refit %q; want %q", flags, theirs, ours, want)
	}
	return kubectl, refit
}

func TestDrainRefusesEvictsAndLeavesTheSamePodsAsKubectl(t *testing.T) {
	d := drainTwins{newDrainLab(t, drainTwinNodes[:]...)}
	bare := func(p *corev1.Pod) { p.OwnerReferences = nil }
	scratch := func(p *corev1.Pod) {
		p.Spec.Volumes = []corev1.Volume{{Name: "scratch", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}}
	}
	finished := func(p *corev1.Pod) { p.Annotations[kubelet.CompleteAfter] = "0s" }
	foreign := func(p *corev1.Pod) { p.OwnerReferences[0].Kind = "DaemonSet" }
	orphan := func(p *corev1.Pod) {
		p.OwnerReferences[0].APIVersion, p.OwnerReferences[0].Kind = "apps/v1", "DaemonSet"
	}
	d.holdDeletions() // or the orphans would be collected
	d.run(workload.Workload{Kind: workload.DaemonSet, Name: "daemon", EditPod: func(template *corev1.PodTemplateSpec) {
		template.Spec.Volumes = []corev1.Volume{
			{Name: "scratch", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}},
		}
	}})
	d.add("plain")
	d.add("picked")
	d.add("bare", bare)
	d.add("scratch", scratch)
	d.add("bare-scratch", bare, scratch)
	d.add("finished", bare, scratch, finished)
	d.add("foreign-daemon", foreign)
	d.add("orphan", orphan)
	d.add("finished-orphan", orphan, finished)
	d.add("mirror", bare, scratch, func(p *corev1.Pod) { p.Annotations[corev1.MirrorPodAnnotationKey] = "static" })
	d.awaitStarted()

	all := []string{"--force", "--ignore-daemonsets", "--delete-emptydir-data"}
	for given := range 1<<len(all) - 1 {
		flags := slices.DeleteFunc(slices.Clone(all), func(flag string) bool { return given&(1<<slices.Index(all, flag)) == 0 })
		kubectl, refit := d.both(false, nil, flags...)
		if theirs, ours := d.named("kubectl", kubectl.Stderr()), d.named("refit", refit.Stderr()); len(theirs) == 0 ||
			!slices.Equal(theirs, ours) {
			t.Errorf("with %v, kubectl refuses %q and refit %q", flags, theirs, ours)
		}
	}
	d.both(false, nil, "--dry-run=client")
	leaving := []string{"bare", "bare-scratch", "finished", "finished-orphan", "foreign-daemon", "orphan", "picked", "plain", "scratch"}
	for _, dryRun := range []string{"--dry-run=client", "--dry-run=server"} {
		kubectl, refit := d.both(true, nil, append(all, dryRun)...)
		if theirs, ours := d.named("kubectl", kubectl.Stdout()), d.named("refit", refit.Stdout()); !slices.Equal(theirs, leaving) ||
			!slices.Equal(ours, leaving) {
			t.Errorf("with %s, kubectl lists %q and refit %q; want %q", dryRun, theirs, ours, leaving)
		}
	}
	// Unlike kubectl, Refit refuses before it cordons.
	d.WantUntouched()
	d.WantCordoned("kubectl")

	d.both(true, []string{"picked"}, "--pod-selector", "app=picked")
	d.both(true, leaving, append(all, "--chunk-size=2")...)
	d.WantCordoned("kubectl", "refit")
}

func TestDrainGivesKubectlsMeaningToItsFlagsAboutDeletingAndWaiting(t *testing.T) {
	d := drainTwins{newDrainLab(t, drainTwinNodes[:]...)}
	slow := func(p *corev1.Pod) {
		p.Annotations[kubelet.StopDelay], p.Spec.TerminationGracePeriodSeconds = "1h", new(int64(3600))
	}
	d.add("slow", slow)
	d.add("protected")
	d.add("held", func(p *corev1.Pod) { p.Finalizers = []string{"lab.refit.dev/hold"} })
	d.addPDB("protected", "protected", "minAvailable: 2")
	d.awaitHealthy("protected", 2)
	d.awaitStarted()
	d.kubectl("delete", "pods", "-l", "app=held", "--wait=false")

	d.both(true, []string{"slow"}, "--pod-selector=app=slow", "--grace-period=1")
	d.both(false, nil, "--pod-selector=app=held", "--timeout=1s")
	d.both(true, nil, "--pod-selector=app=held", "--skip-wait-for-delete-timeout=1")
	d.both(true, []string{"protected"}, "--pod-selector=app=protected", "--disable-eviction")

	for _, user := range []lab.User{lab.KubectlUser, lab.RefitUser} {
		accepted, _ := d.evictions(user, user+"-slow")
		var sent struct{ DeleteOptions metav1.DeleteOptions }
		if len(accepted) != 1 || json.Unmarshal(accepted[0].Request, &sent) != nil || *sent.DeleteOptions.GracePeriodSeconds != 1 {
			t.Errorf("%s did not evict its slow pod once with a grace period of 1: %+v", user, accepted)
		}
	}
}

func TestDrainChangesNothingForAnUnknownNodeOrWithoutPermission(t *testing.T) {
	d := newDrainLab(t, "w-1")
	d.addPod("web", "w-1")
	d.drain("w-1", "w-9").Exits(2, "no node named w-9")
	d.drain("-l", "pool=none").Exits(0, "no node is selected")
	d.WantUntouched()

	user := "drainer-" + d.ns
	kubeconfig, err := d.NewUser(user)
	d.Must(err)
	grant := func(name, rules string) {
		d.apply(strings.NewReplacer("ROLE", user+"-"+name, "USER", user, "RULES", rules).Replace(`
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: ROLE}
rules: [RULES]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: ROLE}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: ROLE}
subjects: [{kind: User, name: USER}]`))
	}
	awaitRight := func(args ...string) {
		d.until("the role to apply", func() bool {
			return d.RunKubectl(append([]string{"--kubeconfig", kubeconfig, "auth", "can-i"}, args...)...).Status() == 0
		})
	}
	grant("read",
		`{apiGroups: ["", policy], resources: [nodes, pods, poddisruptionbudgets], verbs: [get, list, watch]}, `+
			`{apiGroups: [""], resources: [nodes], verbs: [patch]}`)
	awaitRight("patch", "nodes")
	d.drain("w-1", "--kubeconfig", kubeconfig).Exits(1, "nothing was changed", "create pods/eviction", "--no-lock")
	d.drain("w-1", "--kubeconfig", kubeconfig, "--no-lock", "--surge").Exits(1, "patch deployments", "list horizontalpodautoscalers")
	if asked := d.Requests(user); len(asked) > 0 {
		t.Fatalf("without the rights, it asked for %+v", asked)
	}

	grant("evict",
		`{apiGroups: [""], resources: [pods/eviction], verbs: [create]},
  {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]},
  {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [refit], verbs: [get, update]}`)
	awaitRight("create", "pods", "--subresource=eviction")
	d.drain("w-1", "--kubeconfig", kubeconfig).Exits(0, "evicted "+d.key("web"), "node/w-1 drained")
}
