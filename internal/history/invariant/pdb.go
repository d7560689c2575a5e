package invariant

func (f Forced) apply(c *checker) { c.forced[f.UID] = true }

// The API server enforces PodDisruptionBudgets on an eviction, so only the way in which the pod is removed needs checking.
func (f Removed) apply(c *checker) {
	wrong := ""
	switch {
	case f.UID == "":
		wrong = "removed by name, with no UID as its precondition"
	case f.Outright && !c.forced[f.UID] && !c.evictionDisabled(f.Node):
		wrong = "deleted outright, which the user did not ask for"
	}
	c.judge(PDBsHold, f.Pod, wrong)
}

// evictionDisabled asks the rollout that is working on the node or, where that is not known, any open one.
func (c *checker) evictionDisabled(name string) bool {
	if rollout, known := c.inProgress[name]; known {
		return c.specs[rollout].Drain.DisableEviction
	}
	for rollout := range c.open {
		if c.specs[rollout].Drain.DisableEviction {
			return true
		}
	}
	return false
}
