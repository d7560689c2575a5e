package core

import (
	"testing"
	"time"
)

func TestABlockerIsOneEventWhenItAppearsChangesOrClears(t *testing.T) {
	s := begin(t, plain, pod("web-1"), pod("web-2", pending("0/3 nodes are available: 1 Insufficient memory.")), pdb("web", 1, 1, 2))
	s.drain("w-1").wait(debounce).want("w-1 changed [shop/web], blocker BudgetExhausted")
	s.wantReported("Insufficient memory")
	s.change(pod("other-1", on("spare"))).wait(time.Hour).want()
	s.change(pod("web-2", pending("0/4 nodes are available: 2 Insufficient memory."))).wait(time.Hour).want()
	s.change(pod("web-2", pending("0/4 nodes are available: 2 node(s) didn't have free ports."))).wait(time.Hour).
		want("w-1 changed [shop/web], blocker BudgetExhausted")
	s.wantReported("free ports")
	// A replacement that starts promptly is not worth a word of its own.
	s.change(pod("web-2", unready(""))).wait(time.Second).want()
	s.change(pod("web-2", on("spare")), pdb("web", 1, 2, 2)).want("evict web-1", "w-1 cleared [shop/web]")
}

func TestACrashLoopIsOneBlockerThroughItsUpsAndDowns(t *testing.T) {
	const crashing = "container app is in CrashLoopBackOff"
	s := begin(t, plain, pod("web-1"), pod("web-2", unready(crashing)), pdb("web", 1, 1, 2))
	s.drain("w-1").wait(debounce).want("w-1 changed [shop/web], blocker BudgetExhausted")
	for _, up := range []time.Duration{time.Second, time.Minute} {
		s.change(pod("web-2", unready(""))).wait(up).change(pod("web-2", unready(crashing))).wait(time.Minute).want()
	}
}

func TestOnlyTheBlockerThatChangedIsPublished(t *testing.T) {
	s := begin(t, plain, pod("web-1"), pdb("web", 1, 1, 1), pod("api-1"), pdb("api", 1, 1, 1))
	s.drain("w-1").wait(debounce).want("w-1 changed [shop/api shop/web], blocker BudgetNeverAllows, blocker BudgetNeverAllows")
	s.change(pdb("api", 2, 1, 1)).wait(debounce).want("w-1 changed [shop/api], blocker BudgetNeverAllows, blocker BudgetNeverAllows")
}

func TestTheWaitForAReplacementIsABlockerOnlyIfItLasts(t *testing.T) {
	s := begin(t, plain, pod("web-1"), pod("web-2"), pdb("web", 1, 2, 2))
	s.drain("w-1").answer("evict web-1", done, pdb("web", 1, 1, 2)).want("evict web-1", "removed web-1")
	s.change(gone(pod("web-1")), pod("web-3", unready(""))).wait(transientGrace).want()
	s.wait(30 * time.Second).want("w-1 changed [shop/web], warning BudgetExhausted")
	s.wait(time.Hour).want("w-1 changed [shop/web], blocker BudgetExhausted")
	s.wantReported("shop/web-3 runs on spare but is not Ready")
}

func TestAPodThatTakesLongToStopIsMentionedAndAnOverdueOneBlocks(t *testing.T) {
	s := begin(t, plain)
	s.change(pod("db-0", s.stopsIn(10*time.Minute))).drain("w-1").wait(routineDelay).want()
	s.wait(time.Minute).want("w-1 changed [shop/db-0], warning PodStopping")
	s.wait(time.Hour).want("w-1 changed [shop/db-0], blocker PodOverdue")
}
