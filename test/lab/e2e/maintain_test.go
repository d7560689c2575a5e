package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/test/lab"
	"github.com/refit-k8s/refit/test/lab/audit"
	"github.com/refit-k8s/refit/test/lab/host"
	"github.com/refit-k8s/refit/test/lab/labtest"
	"github.com/refit-k8s/refit/test/lab/scenario"
	"github.com/refit-k8s/refit/test/lab/workload"
)

var guardNamespaces = map[string]string{
	"openshift-kube-apiserver":          "kube-apiserver-guard",
	"openshift-kube-controller-manager": "kube-controller-manager-guard",
	"openshift-kube-scheduler":          "openshift-kube-scheduler-guard",
	"openshift-etcd":                    "etcd-guard",
}

// placeBarePod creates a pod with no controller, and waits until it is Ready.
func placeBarePod(c *labtest.Cluster, namespace, name, node string) {
	c.Must(workload.EnsureNamespace(c.T.Context(), c.Client, namespace))
	c.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {namespace: %s, name: %s, labels: {app: guard}},
  spec: {nodeName: %s, containers: [{name: main, image: pause}]}}`, namespace, name, node))
}

// placeGuards acts as an operator would: it puts a guard pod on each node, under a PDB that allows one disruption.
func placeGuards(c *labtest.Cluster, nodes ...string) {
	manifest := ""
	for namespace, prefix := range guardNamespaces {
		c.Must(workload.EnsureNamespace(c.T.Context(), c.Client, namespace))
		for _, node := range nodes {
			manifest += fmt.Sprintf("---\nkind: Pod\napiVersion: v1\nmetadata: {namespace: %s, name: %s-%s, labels: {app: guard}}\n"+
				"spec: {nodeName: %[3]s, containers: [{name: guard, image: pause}]}\n",
				namespace, prefix, node)
		}
		manifest += fmt.Sprintf("---\nkind: PodDisruptionBudget\napiVersion: policy/v1\nmetadata: {namespace: %s, name: guard}\n"+
			"spec: {minAvailable: 2, selector: {matchLabels: {app: guard}}}\n",
			namespace)
	}
	c.Apply(manifest)
}

func TestGuardPodsDoNotStopAControlPlaneMigration(t *testing.T) {
	c := labtest.Shared(t, scenario.Group{Role: scenario.ControlPlane, Count: 3})
	placeGuards(c, "cp-1", "cp-2", "cp-3")
	flags := []string{"--delete-emptydir-data", "--ignore-daemonsets"}
	seen := filepath.Join(t.TempDir(), "seen")
	migrate := func(node, ending string) *labtest.Run {
		script := c.File("migrate.sh",
			fmt.Sprintf("#!/bin/sh\n%s get node $REFIT_NODE -o jsonpath='{.metadata.name} {.spec.unschedulable}' >%s\n%s\n",
				c.KubectlPath(), seen, ending))
		return c.Refit(slices.Concat([]string{"maintain", node}, flags, []string{"--", script})...)
	}
	c.RunKubectl(slices.Concat([]string{"drain", "cp-1", "--dry-run=client"}, flags)...).Exits(1, "kube-apiserver-guard-cp-1")

	placeBarePod(c, "openshift-etcd", "lifeguard-cp-1", "cp-1")
	migrate("cp-1", "").Exits(3, "UnmanagedPod", "openshift-etcd/lifeguard-cp-1")
	c.Refit(append([]string{"drain", "cp-1"}, flags...)...).Exits(3, "openshift-etcd/lifeguard-cp-1")
	c.WantUntouched()
	c.RunKubectl("delete", "pod", "-n", "openshift-etcd", "lifeguard-cp-1").Exits(0)

	migrate("cp-1", "").Exits(0, "node/cp-1 returned")
	if text, _ := os.ReadFile(seen); string(text) != "cp-1 true" {
		t.Errorf("the script saw %q, want its node, cordoned", text)
	}
	evicted := slices.DeleteFunc(c.Requests(lab.RefitUser), func(e audit.Entry) bool {
		return e.Subresource != "eviction" || !e.Succeeded()
	})
	if len(evicted) != len(guardNamespaces) {
		t.Errorf("%d guards went through the Eviction API, want %d", len(evicted), len(guardNamespaces))
	}
	c.WantCordoned()

	// Until cp-1 has its guards again, the PDBs hold the next node back.
	migrate("cp-2", "").Exits(3, "BudgetExhausted", "nothing was changed")
	for namespace := range guardNamespaces {
		flags = append(flags, "--accept", namespace+"/guard")
	}
	second := migrate("cp-2", "exit 7").Says("blocked", "openshift-etcd/guard")
	placeGuards(c, "cp-1")
	second.Exits(1, "exit status 7", "refit release cp-2")
	c.WantCordoned("cp-2")
	c.Refit("release", "cp-2").Exits(0)
	c.WantCordoned()

	placeGuards(c, "cp-2")
	c.Refit(append([]string{"drain", "cp-3"}, flags[:2]...)...).Exits(0, "node/cp-3 drained")
}

func TestAPatchAndARebootShareOneDrain(t *testing.T) {
	c := labtest.Shared(t, scenario.Group{Count: 2})
	c.Scenario.Agent.Actions = []string{"patch", "leave-balancer", "join-balancer"}
	c.Install().Run(storefront(2))
	c.Refit("maintain", "w-1", "--action", "rm -rf /").Exits(3, `has no action "rm -rf /"`)
	c.WantUntouched()

	staysReady := holdFault(c, "w-1", host.Fault{Op: host.Reboot, Kind: host.Late})
	run := c.Refit("maintain", "w-1", "--action", "patch", "--reboot", "--before-drain", "leave-balancer",
		"--after-return", "join-balancer")
	run.Says("waiting for a new boot id")
	c.WantCordoned("w-1")
	if got := c.Node("w-1").Annotations[scaleDownDisabled]; got != "true" {
		t.Errorf("the autoscaler may remove a node in progress: its annotation is %q", got)
	}
	staysReady.Release()
	run.Exits(0, "node/w-1 returned")
	c.WantCordoned()
	if got, left := c.Node("w-1").Annotations[scaleDownDisabled]; left {
		t.Errorf("the autoscaler's annotation is left at %q", got)
	}

	var story []string
	for _, e := range c.Events() {
		switch data := e.Data.(type) {
		case *events.Command:
			if data.Kind == events.CommandAction || data.Kind == events.CommandReboot {
				story = append(story, string(data.Kind)+" "+data.Action)
			}
		case *events.DrainRequested:
			story = append(story, "drain")
		}
	}
	if want := []string{"action leave-balancer", "drain", "action patch", "reboot ", "action join-balancer"}; !slices.Equal(story, want) {
		t.Errorf("the order was %q, want %q", story, want)
	}
}

const scaleDownDisabled = "cluster-autoscaler.kubernetes.io/scale-down-disabled"

func TestLocalHooksRunAroundTheDrain(t *testing.T) {
	c := labtest.Shared(t, scenario.Group{Count: 2})
	c.Run(storefront(2))
	story := filepath.Join(t.TempDir(), "story")
	script := func(name string) string {
		return c.File(name, fmt.Sprintf(`#!/bin/sh
echo %s $(%[2]s get node $REFIT_NODE -o jsonpath={.spec.unschedulable}) \
  $(%[2]s get pods -n shop --field-selector spec.nodeName=$REFIT_NODE -o name | wc -l) >>%s
`, name, c.KubectlPath(), story))
	}
	before := len(c.Pods("shop", "w-1"))
	c.Refit("maintain", "w-1", "--before-drain-local", script("before"), "--after-return-local", script("after"),
		"--", script("work")).Exits(0)
	if text, _ := os.ReadFile(story); string(text) != fmt.Sprintf("before true %d\nwork true 0\nafter 0\n", before) {
		t.Errorf("as hook, cordon and pods, the scripts saw:\n%s", text)
	}

	c.Refit("maintain", "w-2", "--before-drain-local", c.File("fails", "#!/bin/sh\nexit 1\n"), "--", script("work")).Exits(1, "hook")
	if len(c.Pods("shop", "w-2")) != 2 {
		t.Error("the node was drained though its hook failed")
	}
	c.WantCordoned()
	c.Refit("maintain", "w-2", "--", "./no-such-script").Exits(2, "nothing was changed", "no-such-script")
}

func TestManualWorkLastsUntilItsRelease(t *testing.T) {
	for _, way := range []string{"embedded", "installed with no agent", "released from another machine"} {
		t.Run(way, func(t *testing.T) {
			c := labtest.Shared(t, scenario.Group{Count: 2})
			if way == "installed with no agent" {
				c.Install("w-1", "w-2")
			}
			c.Run(storefront(2))
			c.Refit("maintain", "w-1", "--manual").Exits(0, "refit release w-1", "node/w-1 awaits release")
			c.Refit("status").Exits(0, "refit release w-1")
			c.WantCordoned("w-1")

			c.Host("w-1").StopKubelet()
			args := []string{"release", "w-1"}
			if way == "released from another machine" {
				args = append(args, "--state-dir", c.StateDir("laptop"))
			}
			release := c.Refit(args...).Says("waiting for a heartbeat")
			c.WantCordoned("w-1")
			c.Host("w-1").StartKubelet()
			release.Exits(0, "node/w-1 returned")
			c.WantCordoned()
			c.Refit("release", "w-1").Exits(2, "Refit does not hold w-1")
		})
	}
}

func TestANodeUncordonedBeforeItsRebootIsDrainedAgain(t *testing.T) {
	for name, meddle := range map[string]func(*labtest.Cluster){
		"as the orchestrator watches": func(c *labtest.Cluster) {
			c.RunKubectl("uncordon", "w-1").Exits(0)
			c.Await("the cordon to be put back", func() error {
				if !c.Node("w-1").Spec.Unschedulable {
					return errors.New("it has not been")
				}
				return nil
			})
		},
		"and cordoned again unseen": func(c *labtest.Cluster) {
			c.Process(lab.Orchestrator).Stop(labtest.Patience())
			c.RunKubectl("uncordon", "w-1").Exits(0)
			c.Run(pinnedTo("w-1", "latecomer", nil))
			c.RunKubectl("cordon", "w-1").Exits(0)
			c.Must(c.Process(lab.Orchestrator).Start())
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := labtest.Shared(t, scenario.Group{Count: 2}).Install()
			patch, reboot := c.Host("w-1").Hold(host.Action), c.Host("w-1").Hold(host.Reboot)
			run := c.Refit("maintain", "w-1", "--action", "patch", "--reboot")
			awaitGate(c, patch)
			meddle(c)
			patch.Release()
			awaitGate(c, reboot)
			if drains := labtest.Logged[*events.DrainFinished](c, "w-1"); len(drains) != 2 || len(c.Pods("shop", "w-1")) > 0 {
				t.Errorf("the reboot began after %d drains, with %d pods on the node", len(drains), len(c.Pods("shop", "w-1")))
			}
			c.WantCordoned("w-1")
			reboot.Release()
			run.Exits(0, "drained again")
			wantWork(c, "w-1", host.Action, 1)
		})
	}
}

func TestAnAdminsOwnSettingsOutliveARollout(t *testing.T) {
	c := oneMinorBehind(t, 2).Install()
	c.RunKubectl("cordon", "w-1").Exits(0)
	c.RunKubectl("annotate", "node", "w-2", scaleDownDisabled+"=false").Exits(0)
	upgradeTo(c, labtest.Version, "--max-unavailable", "2").Exits(0, "w-1: returned: the cordon was there before")
	wantKubelets(c, labtest.Version)
	c.WantCordoned("w-1")
	if got := c.Node("w-2").Annotations[scaleDownDisabled]; got != "false" {
		t.Errorf("the autoscaler's annotation is %q, and was \"false\"", got)
	}
}

func TestANodeThatIsDeletedInItsWorkIsAFailure(t *testing.T) {
	c := oneMinorBehind(t, 3).Install()
	work := c.Host("w-1").Hold(host.UpgradeKubelet)
	run := upgradeTo(c, labtest.Version)
	awaitGate(c, work)
	c.Must(c.DeleteNode(t.Context(), "w-2"))
	c.Must(c.DeleteNode(t.Context(), "w-1"))
	run.Exits(1, "w-1: failed: the node was deleted during upgrade-kubelet")
	wantWork(c, "w-3", host.UpgradeKubelet, 0)
	c.Refit("why").Exits(3, "refit skip w-1")
	c.Refit("skip", "w-1", "--follow").Exits(1, "w-2: skipped: the node was deleted", "w-3: returned", "the work failed on w-1")
	c.WantCordoned()
}

func TestAProgramThatReplacesItsNodeAndFailsIsNoSuccess(t *testing.T) {
	c := labtest.Shared(t, scenario.Group{Count: 2})
	script, finish := blockingScript(c)
	run := c.Refit("maintain", "w-1", "w-2", "--", "sh", "-c", script+"; exit 1").Says("at work")
	c.Must(c.DeleteNode(t.Context(), "w-1"))
	c.Add(scenario.Group{Names: []string{"w-1"}})
	finish()
	run.Exits(1, "exit status 1", "refit release w-1")
	c.WantCordoned("w-1")
	if drains := labtest.Logged[*events.DrainRequested](c, "w-2"); len(drains) > 0 {
		t.Error("w-2 was drained under a limit of one")
	}
	c.Refit("release", "w-1").Exits(0)
	c.WantCordoned()
}
