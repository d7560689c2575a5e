package e2e

import (
	"cmp"
	"encoding/json"
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/nats/auth"
	"github.com/refit-k8s/refit/test/lab"
	"github.com/refit-k8s/refit/test/lab/host"
	"github.com/refit-k8s/refit/test/lab/labtest"
	"github.com/refit-k8s/refit/test/lab/scenario"
	"github.com/refit-k8s/refit/test/lab/workload"
)

func TestAfterTheLossOfAllNATSDataANewRolloutGoesOnFromTheAnnotations(t *testing.T) {
	c := oneMinorBehind(t, 3).Install()
	// Its surge never ends, since the extra replica can only go on its cordoned node.
	c.Run(pinnedTo("w-2", "till", &workload.PDB{MinAvailable: "1"}))
	working := c.Host("w-1").Hold(host.UpgradeKubelet)
	upgradeTo(c, labtest.Version, "--max-unavailable=2", "--surge", "--accept", "shop/"+c.Pods("shop", "")[0].Name, "--detach").Exits(0)
	awaitGate(c, working)
	labtest.AwaitLogged(c, "", func(s *events.SurgeChanged) bool { return s.State == "added" })

	c.Refit("pause", "--pool", "gpu", "-l", "gpu=true").Exits(0)
	c.Refit("pause", "--pool", "spare", "-l", "spare=true").Exits(0)
	c.Refit("resume", "--pool", "spare").Exits(0)
	c.Await("the pools to be saved in the cluster", func() error {
		saved := c.RunKubectl("get", "configmap", "-n", "kube-system", "refit-pools", "-o", "jsonpath={.data.spare}")
		if saved.Status() != 0 || !strings.Contains(saved.Stdout(), `"paused":false`) {
			return errors.New(saved.Output())
		}
		return nil
	})
	if mark := c.Node("w-1").Annotations["refit.dev/mark"]; !strings.Contains(mark, `"version":"`+labtest.Version) {
		t.Errorf("the annotation does not hold the target: %s", mark)
	}

	c.LoseLog()
	working.Release()
	c.AwaitAgents()
	c.Await("the pools to be restored", func() error {
		status := c.Refit("status", "-o", "json").Exits(0)
		if pools := labtest.JSON[struct{ Pools []events.Pool }](status).Pools; len(pools) != 2 || !pools[0].Paused || pools[1].Paused {
			return errors.New(status.Stdout())
		}
		return nil
	})
	c.Refit("status").Exits(0, "No rollout has run", "w-1 has work that is not verified",
		"refit release w-1", "w-2 is cordoned or annotated", "Deployment shop/till has an extra replica")
	if !c.Node("w-1").Spec.Unschedulable || !c.Node("w-2").Spec.Unschedulable || c.Node("w-3").Spec.Unschedulable {
		t.Error("a cordon changed after the loss")
	}
	wantWork(c, "", host.UpgradeKubelet, 1)

	c.RunKubectl("delete", "pdb", "-n", "shop", "till").Exits(0)
	c.Refit("release", "w-1").Exits(0, "surge of shop/till restored", "node/w-1 returned")
	upgradeTo(c, labtest.Version).Exits(0)
	wantKubelets(c, labtest.Version)
	wantWork(c, "", host.UpgradeKubelet, 3)
	c.WantCordoned()
	c.RunKubectl("get", "deployment", "-n", "shop", "till", "-o", "jsonpath={.spec.replicas} {.metadata.labels}").Exits(0,
		`1 {"app":"till"}`)
}

func TestAnAgentThatFloodsOrTalksNonsenseHarmsNoOther(t *testing.T) {
	// What a node says of its own pods is believed, so the workload is on the others.
	app := storefront(3)
	app.NodeSelector = map[string]string{"pool": "quiet"}
	c := labtest.Shared(t, scenario.Group{Count: 2, Kubelet: oldKubelet, Labels: app.NodeSelector},
		scenario.Group{Names: []string{"w-3"}, Kubelet: oldKubelet}).Install("w-3")
	c.Run(app)
	credentials, err := auth.Load(c.AgentCredentials("w-3"))
	c.Must(err)
	options, err := credentials.AgentLogin("w-3").Options()
	c.Must(err)
	nc, err := nats.Connect(c.NATS.URL(), append(options, nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))...)
	c.Must(err)
	defer nc.Close()
	uid := string(c.Node("w-3").UID)
	say := func(subject string, data events.Payload) {
		e := events.New("agent", data)
		e.Node = "w-3"
		text, err := json.Marshal(e)
		c.Must(cmp.Or(err, nc.Publish(subject, text)))
	}

	run, sent := upgradeTo(c, labtest.Version, "--exclude", "w-3"), 0
	for large, began := strings.Repeat("x", 400<<10), time.Now(); run.Running() && time.Since(began) < labtest.Patience(); sent += 200 {
		for n := range 200 {
			say("refit.status.w-3.kubelet", &events.KubeletStatus{
				NodeUID: uid, Reporter: events.ReporterAgent, Version: "v" + oldKubelet, Ready: true, Working: strconv.Itoa(sent + n),
			})
		}
		page := sent / 200 % events.MaxPodPages
		say("refit.status.w-3.pods."+strconv.Itoa(page), &events.PodStatus{
			Page: page, Pages: events.MaxPodPages, Pods: []events.Pod{{UID: strconv.Itoa(page), Trouble: large, Placement: "{"}},
		})
		say("refit.result.w-3.finished", &events.CommandResult{Output: large})
		for _, nonsense := range []string{"", "{", strings.Repeat("[", 50_000), large + large} {
			c.Must(nc.Publish("refit.result.w-3.progress", []byte(nonsense)))
		}
		c.Must(nc.Publish("refit.status.w-3.pods."+strconv.Itoa(sent+100), []byte("{}")))
		_, _ = nc.Request("refit.status.w-3.kubelet", nil, 5*time.Second) // as fast as the stream stores
	}
	run.Exits(0, "left behind")
	wantKubelets(c, labtest.Version, "w-1", "w-2")
	c.WantCordoned()
	for _, service := range []string{lab.Orchestrator, lab.Drain, lab.Skew} {
		if log := c.Process(service).LogTail(1000); strings.Contains(log, "not leading") {
			t.Errorf("%s lost its term:\n%s", service, log)
		}
	}
	stream, err := jetstream.New(mustDial(c))
	c.Must(err)
	status, err := stream.Stream(t.Context(), events.StreamStatus)
	if c.Must(err); status.CachedInfo().State.Msgs > 3*(1+events.MaxPodPages)+1 {
		t.Errorf("after %d messages the status stream holds %d", sent, status.CachedInfo().State.Msgs)
	}
	t.Logf("it sent %d messages", sent)
}

func mustDial(c *labtest.Cluster) *nats.Conn {
	nc, err := c.NATS.Dial(auth.Viewer)
	c.Must(err)
	c.T.Cleanup(nc.Close)
	return nc
}
