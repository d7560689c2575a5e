package e2e

import (
	"errors"
	"os"
	"testing"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/test/lab"
	"github.com/refit-k8s/refit/test/lab/host"
	"github.com/refit-k8s/refit/test/lab/labtest"
	"github.com/refit-k8s/refit/test/lab/scenario"
)

func TestOnlyNodesWithAPendingRebootAreRebooted(t *testing.T) {
	c := labtest.Shared(t, scenario.Group{Count: 4}).InstallWith(lab.Options{
		NoAgent: []string{"w-4"}, Args: map[string][]string{lab.Agents: {"--heartbeat", "1s"}},
	})
	c.Run(storefront(2))
	pending := func(more ...string) *labtest.Run {
		return c.Refit(append([]string{"maintain", "--reboot", "--pending"}, more...)...)
	}
	pending().Exits(0, "no node has a reboot pending", "Leaving out w-4")

	asking, gates := []string{"w-1", "w-3"}, map[string]*host.Gate{}
	for _, node := range asking {
		c.Must(os.WriteFile(c.Sentinel(node), nil, 0o600))
		awaitReport(c, node, "a pending reboot", func(s *events.KubeletStatus) bool { return s.RebootPending })
		gates[node] = c.Host(node).Hold(host.Reboot)
	}
	pending("w-2").Exits(0, "no node has a reboot pending")
	pending("--exclude", "w-1,w-3").Exits(0, "no node has a reboot pending")
	pending("w-9").Exits(2, "no node named w-9")
	pending("-l", "pool=none").Exits(0, "no node is selected")
	pending("w-2", "w-4").Exits(4, "Leaving out w-4")
	pending("w-4").Exits(3, "w-4")
	c.Refit("maintain", "--pending", "--action", "patch").Exits(2, "add --reboot")
	c.WantUntouched()

	run := pending()
	for range asking {
		node := ""
		c.Await("a reboot to begin", func() error {
			for name, gate := range gates {
				select {
				case <-gate.Reached():
					node = name
					return nil
				default:
				}
			}
			return errors.New("none has")
		})
		if !c.Node(node).Spec.Unschedulable {
			t.Errorf("%s is rebooting in service", node)
		}
		c.Must(os.Remove(c.Sentinel(node))) // as a boot empties /run
		gates[node].Release()
		delete(gates, node)
	}
	run.Exits(0, "node/w-1 returned", "node/w-3 returned")
	c.WantCordoned()
	pending().Exits(0, "no node has a reboot pending")
	for node, want := range map[string]int{"w-1": 1, "w-2": 0, "w-3": 1, "w-4": 0} {
		if got := len(c.Work(node, host.Reboot)); got != want {
			t.Errorf("%s was rebooted %d times, and want is %d", node, got, want)
		}
	}
}
