//go:build chaos

package chaos

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/nats/auth"
	"github.com/refit-k8s/refit/test/lab"
	"github.com/refit-k8s/refit/test/lab/host"
	"github.com/refit-k8s/refit/test/lab/labtest"
	"github.com/refit-k8s/refit/test/lab/scenario"
	"github.com/refit-k8s/refit/test/lab/workload"
)

// earlierServices starts the earlier release's services, and returns a function that replaces them with today's.
func earlierServices(t *testing.T) (c *labtest.Cluster, upgrade func()) {
	if *earlier == "" {
		t.Skip("run make test-mixed")
	}
	c, bin := labtest.Shared(t, scenario.Group{Count: 3, Kubelet: oldKubelet}), t.TempDir()
	link := func(from string, programs ...string) {
		for _, program := range programs {
			_ = os.Remove(filepath.Join(bin, program)) // the first time there is none
			c.Must(os.Symlink(filepath.Join(from, program), filepath.Join(bin, program)))
		}
	}
	link(labtest.Bin(), lab.Agents, "lab-host")
	link(*earlier, services...)
	c.InstallWith(lab.Options{Bin: bin, Args: earlierArgs(c)})
	return c, func() {
		link(labtest.Bin(), services...)
		for _, service := range services {
			c.Process(service).Kill()
		}
		for _, service := range services {
			c.Must(c.Process(service).Start())
		}
		c.AwaitAgents()
	}
}

// earlierArgs gives the services the credentials that they shared before each had its own.
func earlierArgs(c *labtest.Cluster) map[string][]string {
	args := map[string][]string{}
	for _, service := range services {
		args[service] = []string{"--credentials", c.NATS.Credentials(auth.Services)}
	}
	return args
}

func wantEachOnce(c *labtest.Cluster, operations ...host.Op) {
	c.T.Helper()
	for _, h := range c.Hosts() {
		for _, operation := range operations {
			if times := len(c.Work(h.Name(), operation)); times != 1 {
				c.T.Errorf("%s ran %s %d times", h.Name(), operation, times)
			}
		}
	}
	if started := labtest.Logged[*events.RolloutStarted](c, ""); len(started) != 1 {
		c.T.Errorf("it took %d rollouts", len(started))
	}
	c.WantCordoned()
	c.T.Log("the orchestrator adopted the recorded decisions:",
		strings.Contains(c.Process(lab.Orchestrator).LogTail(1000), "recorded decisions"))
}

func TestARolloutSpansTwoReleasesFromMidDrain(t *testing.T) {
	c, upgrade := earlierServices(t)
	c.Run(workload.Workload{
		Namespace: "shop", Name: "till", PDB: &workload.PDB{MinAvailable: "1"},
		NodeSelector: map[string]string{"kubernetes.io/hostname": "w-2"},
	})
	run := c.Refit("upgrade", "--to", labtest.Version, "--yes", "--accept", "shop/till", "--detach").Exits(0)
	labtest.AwaitLogged(c, "w-2", func(blocked *events.DrainBlocked) bool { return len(blocked.Findings) > 0 })

	upgrade()
	c.RunKubectl("delete", "pdb", "-n", "shop", "till").Exits(0)
	if end := labtest.AwaitLogged(c, "", func(*events.RolloutFinished) bool { return true }); end.Outcome != events.Succeeded {
		t.Fatalf("rollout %s ended as %+v", run.Stdout(), end)
	}
	if drains := labtest.Logged[*events.DrainRequested](c, "w-2"); len(drains) != 1 {
		t.Errorf("w-2 had %d drains", len(drains))
	}
	wantEachOnce(c, host.UpgradeKubelet)
}

func TestARolloutSpansTwoReleasesFromMidReboot(t *testing.T) {
	c, upgrade := earlierServices(t)
	c.Run(workloads...)
	rebooting := c.Host("w-2").Hold(host.Reboot)
	run := c.Refit("maintain", "w-1", "w-2", "w-3", "--action", "patch", "--reboot", "--surge")
	select {
	case <-rebooting.Reached():
	case <-time.After(labtest.Patience()):
		t.Fatalf("w-2 has not begun to reboot: %s", run.Output())
	}

	upgrade()
	rebooting.Release()
	run.Exits(0, "node/w-2 returned")
	wantEachOnce(c, host.Action, host.Reboot)
}
