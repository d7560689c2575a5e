package invariant

func (f Forced) apply(c *checker) { c.forced[f.UID] = true }

// The API server itself holds an eviction to the budgets, so what is left to judge is the way that a pod leaves.
func (f Removed) apply(c *checker) {
	wrong := ""
	switch {
	case f.UID == "":
		wrong = "removed by name, with no UID as its precondition"
	case f.Outright && !c.forced[f.UID] && !c.evictionDisabled(f.Node):
		wrong = "deleted outright, which the operator did not ask for"
	}
	c.judge(BudgetsHold, f.Pod, wrong)
}

// evictionDisabled asks the rollout that has the node in hand or, where that is not known, any open one.
func (c *checker) evictionDisabled(name string) bool {
	if rollout, held := c.inHand[name]; held {
		return c.specs[rollout].Drain.DisableEviction
	}
	for rollout := range c.open {
		if c.specs[rollout].Drain.DisableEviction {
			return true
		}
	}
	return false
}
