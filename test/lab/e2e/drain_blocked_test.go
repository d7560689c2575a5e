package e2e

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/test/lab"
	"github.com/refit-k8s/refit/test/lab/kubelet"
	"github.com/refit-k8s/refit/test/lab/labtest"
	"github.com/refit-k8s/refit/test/lab/workload"
)

// etcd returns a StatefulSet whose PDB lets one pod go at a time.
func (d *drainLab) etcd(replicas int32) workload.Workload {
	return workload.Workload{Kind: workload.StatefulSet, Name: "etcd", Replicas: replicas, PDB: &workload.PDB{MaxUnavailable: "1"}}
}

// wantOneBlocker follows a drain that the PDB "etcd" blocks after some evictions, and checks that it finishes once cure has run.
func (d *drainLab) wantOneBlocker(run *labtest.Run, evicted, status int, chain []string, cure func()) {
	d.T.Helper()
	f := d.awaitFinding("BudgetExhausted", d.key("etcd"), append(chain, "must leave", "(maxUnavailable: 1) allows none")...)
	run.Says("BLOCKER BudgetExhausted", f.Fix)
	// A change after which the PDB still allows nothing must cause neither an eviction request nor any output.
	d.patchPDB("etcd", `{"metadata":{"labels":{"touched":"yes"}}}`)
	d.Refit("why").Exits(3, append(chain, "refit force "+f.Node+" --pod "+d.key("etcd-"))...)
	d.wantEvictions("etcd", evicted)
	var told []*events.DrainBlocked
	for _, b := range labtest.Logged[*events.DrainBlocked](d.Cluster, f.Node) {
		// On a slow machine, the wait for the replacement is mentioned before its cause is known.
		if slices.ContainsFunc(b.Findings, func(other events.Finding) bool { return other.Fix == f.Fix }) {
			told = append(told, b)
		}
	}
	if len(told) != 1 {
		d.T.Errorf("the blocker was told in %d events, want 1", len(told))
	}
	cure()
	run.Exits(status, "no longer blocked by "+d.key("etcd"), "node/"+f.Node+" drained")
	if _, refused := d.evictions(lab.RefitUser, ""); len(refused) > 0 {
		d.T.Errorf("%d evictions were refused", len(refused))
	}
	report, _ := postmortem(d.Cluster)
	for _, link := range chain {
		wantWentWrong(d.Cluster, report, f.Node+`: BudgetExhausted.*`+regexp.QuoteMeta(link))
	}
}

func TestDrainExplainsASiblingThatIsPendingForMemoryAndGoesOnWhenThereIsCapacity(t *testing.T) {
	d := newDrainLab(t, "w-1")
	etcd := d.etcd(2)
	etcd.Memory = "4Gi"
	d.run(etcd)
	d.addNodes("w-2")
	d.run(workload.Workload{Name: "machine", Memory: "14Gi"})
	d.wantOneBlocker(d.drain("w-1"), 1, 0, []string{"etcd-0 is Pending", "Insufficient memory", "scaling something down"}, func() {
		d.kubectl("scale", "deployment/machine", "--replicas=0")
	})
}

func TestDrainExplainsASiblingThatIsPendingForAntiAffinityAndGoesOnWithANewNode(t *testing.T) {
	d := newDrainLab(t, "w-1", "w-2", "w-3")
	etcd := d.etcd(3)
	etcd.AntiAffinity = true
	d.run(etcd)
	d.wantOneBlocker(d.drain("w-1", "w-2", "--max-unavailable=2"), 1, 0,
		[]string{"is Pending", "anti-affinity rules", "add a node that runs none of its replicas"}, func() {
			d.addNodes("w-4")
		})
}

func TestDrainExplainsASiblingWhoseVolumeIsOnACordonedNodeAndGoesOnWhenThatIsUncordoned(t *testing.T) {
	d := newDrainLab(t, "w-1", "w-2")
	forEach := func(manifest string) {
		d.apply(strings.NewReplacer("ORDINAL", "0", "NODE", "w-1").Replace(manifest) + "\n---" + strings.NewReplacer("ORDINAL",
			"1", "NODE", "w-2").Replace(manifest))
	}
	forEach(`
apiVersion: v1
kind: PersistentVolume
metadata: {name: NAMESPACE-ORDINAL}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  local: {path: /data}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [NODE]}]}]}}`)
	// A claim that comes before its volume is ready is bound only at the controller's next resync.
	d.kubectl("wait", "pv", "--all", "--for=jsonpath={.status.phase}=Available", "--timeout=2m")
	forEach(`
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {namespace: NAMESPACE, name: data-etcd-ORDINAL}
spec: {volumeName: NAMESPACE-ORDINAL, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}`)
	// The scheduler can miss the binding of a claim that a pod already waits for.
	d.kubectl("wait", "pvc", "--all", "--for=jsonpath={.status.phase}=Bound", "--timeout=2m")
	d.apply(`
apiVersion: apps/v1
kind: StatefulSet
metadata: {namespace: NAMESPACE, name: etcd}
spec:
  replicas: 2
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: etcd}}
  template: {metadata: {labels: {app: etcd}}, spec: {containers: [{name: app, image: simulated.invalid/app:1}]}}
  volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]`)
	d.addPDB("etcd", "etcd", "maxUnavailable: 1")
	d.awaitHealthy("etcd", 2)
	// The cure undoes the drain of w-1, so the command is done only in part.
	d.wantOneBlocker(d.drain("w-1", "w-2"), 1, 4,
		[]string{"etcd-0 is Pending", "Its volume ties it to w-1", "kubectl uncordon w-1"}, func() {
			d.kubectl("uncordon", "w-1")
		})
}

// withUnreadySibling leaves one healthy pod on w-1, and returns its name and that of its sibling on w-2.
func (d *drainLab) withUnreadySibling() (healthy, unready string) {
	etcd := d.etcd(2)
	etcd.AntiAffinity = true
	d.run(etcd)
	d.addNodes("spare")
	healthy, unready = d.podsOf("etcd", "w-1")[0].Name, d.podsOf("etcd", "w-2")[0].Name
	d.annotate(unready, kubelet.Health, kubelet.Unready)
	d.awaitHealthy("etcd", 1)
	return healthy, unready
}

func TestDrainExplainsASiblingThatIsNotReadyAndGoesOnWhenItIs(t *testing.T) {
	d := newDrainLab(t, "w-1", "w-2")
	_, unready := d.withUnreadySibling()
	d.wantOneBlocker(d.drain("w-1"), 0, 0, []string{unready + " runs on w-2 but is not Ready", "describe pod " + unready}, func() {
		d.annotate(unready, kubelet.Health, "")
	})
}

func TestForceShowsTheCostAsksAndDeletesOnePodOnRecord(t *testing.T) {
	d := newDrainLab(t, "w-1", "w-2")
	healthy, _ := d.withUnreadySibling()
	d.Refit("force", "w-1", "--pod", d.key(healthy), "--yes").Exits(2, "no rollout is running")
	run := d.drain("w-1").Says("w-1: cordoned")
	d.Refit("force", "w-2", "--pod", d.key(healthy), "--yes").Exits(2, "no rollout is working on w-2")
	d.Refit("force", "w-1", "--pod", healthy, "--yes").Exits(2, "NAMESPACE/NAME")
	answering := func(answer string) *labtest.Run {
		cmd := d.Command("force", "w-1", "--pod", d.key(healthy))
		cmd.Stdin = strings.NewReader(answer)
		return d.Launch(cmd)
	}
	answering("n\n").Exits(1, "wants 1 healthy, and would have 0, which BREAKS it", "nothing was changed")
	if pods := d.podsOf("etcd", "w-1"); len(pods) != 1 || pods[0].DeletionTimestamp != nil {
		t.Fatal("the pod was deleted although the answer was no")
	}
	answering("y\n").Exits(0, d.key(healthy)+" is deleted")
	run.Exits(0, "deleted "+d.key(healthy)+": forced by ", "node/w-1 drained")
	asked := labtest.Logged[*events.Instruction](d.Cluster, "w-1")
	if len(asked) != 1 || asked[0].User == "" || !strings.Contains(strings.Join(asked[0].Cost, ""), "BREAKS") {
		t.Errorf("the log should have one instruction, with its user and the cost: %+v", asked)
	}
}

func TestWhyExplainsADrainThatKubectlIsStuckIn(t *testing.T) {
	d := newDrainLab(t, "w-1", "w-2")
	healthy, unready := d.withUnreadySibling()
	d.RunKubectl("drain", "w-1", "--ignore-daemonsets").Says("will retry after 5s")
	chain := []string{
		"w-1 is cordoned", "BLOCKER BudgetExhausted", d.key(healthy) + " must leave w-1", d.key(unready) + " runs on w-2 but is not Ready",
	}
	d.Refit("why", "w-1").Exits(3, chain...)
	d.Refit("why").Exits(3, chain...)
	dump := d.RunKubectl("get", "nodes,pods,pdb,daemonsets,statefulsets", "-A", "-o", "yaml").Exits(0).Stdout()
	d.Refit("why", "w-1", "-f", d.File("dump.yaml", dump)).Exits(3, chain...)
	d.WantUntouched()
}
