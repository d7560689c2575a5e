package e2e

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/plan"
	"github.com/refit-k8s/refit/test/lab"
	"github.com/refit-k8s/refit/test/lab/kubelet"
	"github.com/refit-k8s/refit/test/lab/labtest"
	"github.com/refit-k8s/refit/test/lab/scenario"
	"github.com/refit-k8s/refit/test/lab/workload"
)

// blockersIn returns a plan's blockers by their objects.
func blockersIn(run *labtest.Run) map[string]events.Finding {
	blockers := map[string]events.Finding{}
	for _, f := range labtest.JSON[plan.Plan](run).Findings {
		if f.Severity == events.Blocker {
			blockers[f.Object] = f
		}
	}
	return blockers
}

// runPrintedFix runs the kubectl command of a fix in a shell, as a user would paste it.
func runPrintedFix(c *labtest.Cluster, fix string) {
	c.T.Helper()
	command := regexp.MustCompile(`kubectl (uncordon [\w-]+|.*'$)`).FindString(fix)
	if command == "" {
		c.T.Fatalf("there is no command in %q", fix)
	}
	shell := exec.Command("sh", "-c", `kubectl() { "$0" "$@"; }; `+command, c.KubectlPath())
	shell.Env = c.Environment(lab.KubectlUser)
	c.Launch(shell).Exits(0)
}

func awaitUnschedulable(c *labtest.Cluster, namespace, why string) {
	c.T.Helper()
	c.Await("the scheduler to refuse a pod in "+namespace, func() error {
		ready, pods := 0, c.Pods(namespace, "")
		refused := slices.ContainsFunc(pods, func(p corev1.Pod) bool {
			return len(p.Status.Conditions) > 0 && strings.Contains(p.Status.Conditions[0].Message, why)
		})
		for _, p := range pods {
			if p.Status.Phase == corev1.PodRunning {
				ready++
			}
		}
		if !refused || ready != len(pods)-1 {
			return fmt.Errorf("%d of %d run, and one is refused for %q: %t", ready, len(pods), why, refused)
		}
		return nil
	})
}

func awaitHealthy(c *labtest.Cluster, namespace, pdb string, pods int32) {
	c.T.Helper()
	c.Await("PDB "+pdb+" to count its pods", func() error {
		b, err := c.Client.PolicyV1().PodDisruptionBudgets(namespace).Get(c.T.Context(), pdb, metav1.GetOptions{})
		if err == nil && (b.Status.ObservedGeneration < b.Generation || b.Status.CurrentHealthy != pods) {
			err = fmt.Errorf("it counts %d as healthy, want %d", b.Status.CurrentHealthy, pods)
		}
		return err
	})
}

const volumeOnCP3 = `
apiVersion: v1
kind: PersistentVolume
metadata: {name: images}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  local: {path: /simulated}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [cp-3]}]}]}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {namespace: registry, name: registry}
spec: {maxUnavailable: 1, selector: {matchLabels: {part-of: registry}}}
`

const claimOnCP3 = `
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {namespace: registry, name: images}
spec: {volumeName: images, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
`

// Each of four PDBs would block a worker's drain for ever, because one of its replicas is unavailable for a different reason.
func TestDrainsThatWouldRetryForeverAreFoundFromADump(t *testing.T) {
	worker, one := map[string]string{"pool": "worker"}, &workload.PDB{MaxUnavailable: "1"}
	c := labtest.Shared(t, scenario.Group{Role: scenario.ControlPlane, Count: 3, Schedulable: true}, scenario.Group{
		Count: 3, Kubelet: oldKubelet, Labels: worker,
	})
	etcd := func(namespace string, replicas int32, memory string) workload.Workload {
		return workload.Workload{
			Kind: workload.StatefulSet, Namespace: namespace, Name: "etcd", Replicas: replicas, Memory: memory,
			AntiAffinity: true, NodeSelector: worker, PDB: one,
		}
	}
	registry := func(name string, selector map[string]string, volumes ...corev1.Volume) workload.Workload {
		return workload.Workload{Namespace: "registry", Name: name, NodeSelector: selector, EditPod: func(p *corev1.PodTemplateSpec) {
			p.Labels["part-of"], p.Spec.Volumes = "registry", volumes
		}}
	}
	api := workload.Workload{Namespace: "hosted-c", Name: "kube-apiserver", Replicas: 3, AntiAffinity: true, NodeSelector: worker, PDB: one}
	short, crowded := etcd("hosted-a", 3, "5Gi"), etcd("hosted-b", 4, "1Gi")
	store := registry("store", nil, corev1.Volume{Name: "images", VolumeSource: corev1.VolumeSource{
		PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "images"},
	}})
	// If the virtual machine were on the first node to be drained, its eviction would free the capacity that etcd needs.
	vm := workload.Workload{Namespace: "machines", Name: "vm", Memory: "12Gi", NodeSelector: map[string]string{corev1.LabelHostname: "w-3"}}
	c.Run(api, registry("front", worker), vm)
	c.Apply(volumeOnCP3)
	c.RunKubectl("cordon", "cp-3").Exits(0)
	c.Apply(claimOnCP3)
	sick := c.Pods("hosted-c", "w-3")[0].Name
	c.RunKubectl("annotate", "-n", "hosted-c", "pod", sick, kubelet.Health+"="+kubelet.Unready).Exits(0)
	c.Must(workload.Create(t.Context(), c.Client, short, crowded, store))
	awaitHealthy(c, "hosted-a", "etcd", 2)
	awaitHealthy(c, "hosted-b", "etcd", 3)
	awaitHealthy(c, "hosted-c", "kube-apiserver", 2)
	awaitUnschedulable(c, "hosted-a", "Insufficient memory")
	awaitUnschedulable(c, "hosted-b", "anti-affinity")
	awaitUnschedulable(c, "registry", "were unschedulable")

	dump, err := c.Kubectl(t.Context(), "get", "nodes,pods,pdb,deploy,sts,ds,pvc,pv", "-A", "-o", "yaml").Output()
	c.Must(err)
	blockers := blockersIn(c.Refit("plan", "--to", labtest.Version, "--max-unavailable", "2",
		"-f", c.File("dump.yaml", string(dump)), "-o", "json").Exits(3))
	for budget, want := range map[string][2]string{
		"hosted-a/etcd":           {"Insufficient memory", "scaling something down"},
		"hosted-b/etcd":           {"anti-affinity", "add a node that runs none of its replicas"},
		"hosted-c/kube-apiserver": {sick + " runs on w-3 but is not Ready", "describe pod"},
		"registry/registry":       {"node affinity", "kubectl uncordon cp-3"},
	} {
		if f := blockers[budget]; f.Reason != "BudgetExhausted" || !strings.Contains(strings.Join(f.Chain, "\n"), want[0]) ||
			!strings.Contains(f.Fix, want[1]) {
			t.Fatalf("for %s, got %+v, want %q", budget, f, want)
		}
	}
	c.WantUntouched()

	c.RunKubectl("scale", "-n", "machines", "deployment/vm", "--replicas=0").Exits(0)
	c.Add(scenario.Group{Names: []string{"w-4"}, Memory: "2Gi", Labels: worker})
	c.RunKubectl("annotate", "-n", "hosted-c", "pod", sick, kubelet.Health+"-").Exits(0)
	runPrintedFix(c, blockers["registry/registry"].Fix)
	c.Install()
	c.Must(workload.WaitAvailable(t.Context(), c.Client, short, crowded, api, store))
	awaitHealthy(c, "registry", "registry", 2)
	upgradeTo(c, labtest.Version, "--max-unavailable", "2").Exits(0, "Feasible", "succeeded")
	wantKubelets(c, labtest.Version)
	c.WantCordoned()
}

const planReader = `
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: planner}
rules:
  - {apiGroups: [""], resources: [nodes, pods], verbs: [list]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: planner}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: planner}
subjects: [{kind: User, name: planner}]
`

func TestPlanNeedsOnlyPermissionToList(t *testing.T) {
	c := oneMinorBehind(t, 2)
	c.Apply(planReader)
	c.Run(pinnedTo("w-2", "ledger", &workload.PDB{MaxUnavailable: "0"}))
	kubeconfig, err := c.NewUser("planner")
	c.Must(err)
	c.Await("the rights to take effect", func() error {
		return c.Kubectl(t.Context(), "auth", "can-i", "list", "nodes", "--as", "planner").Run()
	})
	c.Refit("plan", "--to", labtest.Version, "--kubeconfig", kubeconfig).Exits(3, "[w-1] [w-2]",
		"PDB shop/ledger (maxUnavailable: 0", "Not seen: ", "Deployment")
	if asked := c.Requests("planner"); len(asked) > 0 {
		t.Errorf("plan asked for changes: %+v", asked)
	}
}

func TestUpgradeRefusesBlockersUnlessEachIsAccepted(t *testing.T) {
	c := oneMinorBehind(t, 2)
	never := &workload.PDB{MaxUnavailable: "0"}
	c.Run(pinnedTo("w-1", "ledger", never), pinnedTo("w-1", "audit", never))
	c.Install()
	upgradeTo(c, labtest.Version).Exits(3, "nothing was changed", "--accept shop/audit,shop/ledger")
	upgradeTo(c, labtest.Version, "--accept", "shop/ledger,w-1,BudgetNeverAllows").Exits(3, "--accept shop/audit\n")
	c.WantUntouched()

	blockers := blockersIn(c.Refit("plan", "--to", labtest.Version, "-o", "json").Exits(3))
	run := upgradeTo(c, labtest.Version, "--accept", "shop/ledger,shop/audit").Says("w-1: blocked")
	runPrintedFix(c, blockers["shop/ledger"].Fix)
	runPrintedFix(c, blockers["shop/audit"].Fix)
	run.Exits(0, "succeeded")
	wantKubelets(c, labtest.Version)
}

func TestASavedPlanRunsOnlyWhileTheClusterFitsIt(t *testing.T) {
	c := oneMinorBehind(t, 2)
	c.Run(storefront(2))
	c.Install()
	saved := filepath.Join(t.TempDir(), "plan.json")
	c.Refit("plan", "--to", "1.34", "--out", saved).Exits(0, "Upgrade to "+labtest.Version)
	runSaved := func() *labtest.Run { return c.Refit("upgrade", "--plan", saved, "--yes") }

	c.Run(pinnedTo("w-1", "ledger", &workload.PDB{MaxUnavailable: "0"}))
	runSaved().Exits(3, "BudgetNeverAllows", "--accept shop/ledger")
	c.RunKubectl("delete", "pdb", "-n", "shop", "ledger").Exits(0)

	c.Add(scenario.Group{Names: []string{"late"}, Kubelet: oldKubelet})
	c.AwaitAgents()
	runSaved().Exits(3, "the cluster has changed, and now also needs kubelet "+labtest.Version+" on late")
	c.WantUntouched()

	c.Must(c.DeleteNode(t.Context(), "late"))
	runSaved().Exits(0, "succeeded")
	wantKubelets(c, labtest.Version)
}
