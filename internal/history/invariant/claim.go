package invariant

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/version"
)

func (f Claimed) apply(c *checker) {
	c.state.Status = &f.Status
	c.judgeClaim("", f.Status.Current, unexplained(f.Status))
	for _, component := range f.Status.Components {
		c.judgeClaim(component.Name, component.Current, "")
	}
}

// judgeClaim judges a claim when it rises. A component that later falls behind it is not Refit's doing.
func (c *checker) judgeClaim(component, text, alsoWrong string) {
	claim, last, wrong := version.Read(text), version.Read(c.claims[component]), ""
	if claim.Known() {
		c.claims[component] = text
		if version.Compare(claim, last) > 0 {
			wrong = c.contradiction(component, claim, last.Known())
		}
	}
	c.judge(ReportsAreTrue, cmp.Or(component, "the cluster"), wrong, alsoWrong)
}

// contradiction names an instance that is older than a claim. An unknown version contradicts only a claim that rose in this timeline.
func (c *checker) contradiction(component string, claim version.Version, rose bool) string {
	for _, i := range c.instances() {
		want, runs := claim, version.Read(i.version)
		if component == "" && i.component == events.Etcd {
			want = version.Version{}
			if desired := version.Read(c.state.Status.Desired); rose && claim.Reached(desired.Release()) {
				want = c.expected(i.node, events.Etcd, desired)
			}
		}
		if (component == "" || component == i.component) && want.Known() && (runs.Older(want) || (rose && !runs.Known())) {
			return fmt.Sprintf("claimed %s while %s on %s ran %s", claim, i.component, i.node, runs)
		}
	}
	return ""
}

type instance struct{ node, component, version string }

func (c *checker) instances() []instance {
	var all []instance
	for _, name := range sortedKeys(c.servers) {
		if c.state.Nodes[name] == nil {
			all = append(all, instance{name, events.APIServer, c.servers[name]})
		}
	}
	for _, name := range c.state.NodeNames() {
		if c.tooRecent(c.node(name).joined, fenceLag) {
			continue
		}
		versions := c.versionsOn(name)
		for _, component := range sortedKeys(versions) {
			all = append(all, instance{name, component, versions[component]})
		}
	}
	return all
}

// unexplained describes an open upgrade that has not reached its target and has no condition that says why.
func unexplained(s events.ClusterStatus) string {
	open := len(s.History) > 0 && s.History[0].Outcome == "" && s.History[0].State != "Completed"
	explained := slices.ContainsFunc(s.Conditions, func(c events.Condition) bool {
		return (c.Type == events.Progressing || c.Type == events.Degraded) && (c.Status == events.True || c.Reason == "Paused")
	})
	if open && !explained {
		return fmt.Sprintf("it is at %s, short of %s, and neither progressing, paused nor degraded", s.Current, s.Desired)
	}
	return ""
}
