package core

import (
	"testing"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/runtime/decision"
)

var refusedByPDB = decision.Outcome{Answer: decision.Outdated, Message: "Cannot evict pod as it would violate the pod's disruption budget."}

func webhook(w cluster.Webhook) cluster.Change {
	return cluster.Change{Admission: &cluster.Admission{Kind: cluster.ValidatingWebhooks, Name: w.Name, Webhooks: []cluster.Webhook{w}}}
}

func TestAShutPDBIsAskedAtASlowPaceWhereAWebhookMayListen(t *testing.T) {
	unseen := &cluster.Platform{Unseen: []string{cluster.MutatingWebhooks}}
	for name, c := range map[string]struct {
		listener cluster.Change
		told     string
	}{
		"a webhook for evictions": {webhook(cluster.Webhook{Name: "mover.example.com"}), "warning EvictionWebhook"},
		"a policy engine":         {webhook(cluster.Webhook{Name: "policy.example.com", General: true}), "blocker BudgetNeverAllows"},
		"webhooks are not seen":   {cluster.Change{Platform: unseen}, "blocker BudgetNeverAllows"},
	} {
		t.Run(name, func(t *testing.T) {
			s := begin(t, plain, pod("vm-1"), pdb("vm", 1, 1, 1), c.listener)
			s.drain("w-1").wait(time.Second).want("evict vm-1", "w-1 changed [shop/vm], "+c.told)
			for _, seconds := range []int{5, 10, 20, 30, 30} {
				s.answer("evict vm-1", refusedByPDB).wait(time.Duration(seconds)*time.Second - 1).want()
				s.wait(1).wait(time.Second).want("evict vm-1")
			}
			s.answer("evict vm-1", refusedByPDB).want()
			s.change(pdb("vm", 0, 1, 1)).answer("evict vm-1", done)
			if s.decided[0] != "evict vm-1" {
				t.Errorf("once the budget opened, the core decided %q", s.decided)
			}
		})
	}
}

func TestEveryPodUnderAShutPDBIsAskedForEvenWhereASurgeIsDeclined(t *testing.T) {
	s := begin(t, events.DrainOptions{Surge: true}, pod("db-0"), pod("db-1"), pdb("db", 2, 2, 2), webhook(cluster.Webhook{Name: "mover"}))
	s.drain("w-1").want("evict db-0")
	s.answer("evict db-0", refusedByPDB).want("evict db-1")
}

func TestAWebhookThatDoesNotMoveThePodBecomesABlocker(t *testing.T) {
	launcher := func(p *cluster.Pod) { p.Labels["kubevirt.io"] = "virt-launcher" }
	start := func() *transcript {
		s := begin(t, plain, pod("vm-1", launcher), pdb("vm", 1, 1, 1), webhook(cluster.Webhook{Name: "eviction-interceptor.kubevirt.io"}))
		s.drain("w-1").wait(time.Second).want("evict vm-1", "w-1 changed [shop/vm], warning BudgetManaged")
		return s
	}
	s := start()
	s.wait(operatorTimeout).want("w-1 changed [shop/vm], blocker BudgetManaged")
	s.wantReported("refit force w-1 --pod shop/vm-1")

	s = start()
	s.answer("evict vm-1", decision.Outcome{Answer: decision.Errored, Message: "VMI vm is not live-migratable"})
	s.wait(time.Second).want("w-1 changed [shop/vm], blocker EvictionRefused")
	s.wantReported("Stop the virtual machine")
}
