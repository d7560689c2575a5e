package invariant

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/version"
)

// Excess is how many minors a component is outside a policy, against the API server that it fits worst. Zero is legal.
type Excess struct{ Behind, Ahead int }

// Worse reports whether e is further outside the policy than before, in either direction.
func (e Excess) Worse(before Excess) bool { return e.Behind > before.Behind || e.Ahead > before.Ahead }

// ExcessOf judges one component at some minor against the minors of the API servers that it may talk to.
func ExcessOf(p events.Policy, component string, minor int, apiServers []int) Excess {
	var e Excess
	for _, api := range apiServers {
		e.Behind = max(e.Behind, api-minor-Lag(p, component, minor, api))
		if component != events.APIServer {
			e.Ahead = max(e.Ahead, minor-api)
		}
	}
	return e
}

// Lag returns how many minors a policy lets a component at some minor trail an API server.
func Lag(p events.Policy, component string, minor, apiServer int) int {
	switch component {
	case events.APIServer:
		return cmp.Or(p.APIServer, 1)
	case events.ControllerManager:
		return cmp.Or(p.ControllerManager, 1)
	case events.Scheduler:
		return cmp.Or(p.Scheduler, 1)
	case events.KubeProxy:
		return cmp.Or(p.KubeProxy, baseLag(p.Base, minor, apiServer))
	}
	return cmp.Or(p.Kubelet, baseLag(p.Base, minor, apiServer))
}

func baseLag(base string, minor, apiServer int) int {
	switch {
	case base != "openshift" && minor < 25:
		return 2
	case base != "openshift":
		return 3
	case apiServer >= 36: // OpenShift 5.0 is 1.36. It allows 1, then 2, then 3, and so on again.
		return 1 + apiServer%3
	}
	return 1 + apiServer%2 // OpenShift 4.N is 1.(N+13), so an even N, which allows 2, is an odd minor.
}

func describeExcess(component string, minor int, e Excess, apiServers []int) string {
	if e.Ahead > 0 {
		return fmt.Sprintf("%s at 1.%d is ahead of an API server at 1.%d", component, minor, slices.Min(apiServers))
	}
	return fmt.Sprintf("%s at 1.%d is too far behind an API server at 1.%d, by %d", component, minor, slices.Max(apiServers), e.Behind)
}

// step is the move that a command makes, with the API servers' minors before and after it.
type step struct {
	Began
	policy        events.Policy
	to            int
	before, after map[string]int
}

func (s step) controlPlane() bool { return s.Command.Kind == events.CommandUpgradeControlPlane }

func (s step) moves(name, component string) bool {
	switch {
	case name != s.Node || component == events.KubeProxy:
		return false
	case component == events.Kubelet:
		return !s.controlPlane() || s.Combined
	}
	return s.controlPlane()
}

func (c *checker) judgeStep(f Began) {
	moving := []events.CommandKind{events.CommandUpgradeControlPlane, events.CommandUpgradeKubelet, events.CommandRollBackKubelet}
	if !slices.Contains(moving, f.Command.Kind) {
		return
	}
	s := step{Began: f, policy: c.policy(f.Node), to: version.Read(f.Command.Version).Minor(), before: map[string]int{}}
	for name, text := range c.apiServers() {
		if v := version.Read(text); v.Known() {
			s.before[name] = v.Minor()
		}
	}
	s.after = maps.Clone(s.before)
	affected, skips := []string{f.Node}, ""
	if s.controlPlane() {
		affected, s.after[f.Node] = c.state.NodeNames(), s.to
		if from, known := s.before[f.Node]; known && s.to > from+1 {
			skips = fmt.Sprintf("its API server skips a minor, from 1.%d to 1.%d", from, s.to)
		}
	}
	c.judge(NoSkewViolation, f.Node, skips, c.worsened(s, affected))
}

func (c *checker) policy(name string) events.Policy {
	if chosen := c.specs[c.inProgress[name]].Policy; chosen != nil {
		return *chosen
	}
	return c.state.Status.Policy
}

func (c *checker) worsened(s step, nodes []string) string {
	for _, name := range nodes {
		versions := c.versionsOn(name)
		for _, component := range sortedKeys(versions) {
			if v := version.Read(versions[component]); v.Known() && component != events.Etcd {
				if wrong := s.worsens(name, component, v.Minor()); wrong != "" {
					return fmt.Sprintf("after %s %s, on %s %s", s.Command.Kind, s.Command.Version, name, wrong)
				}
			}
		}
	}
	return ""
}

func (s step) worsens(name, component string, minor int) string {
	pinned := component == events.ControllerManager || component == events.Scheduler || (component == events.Kubelet && s.Combined)
	talksTo := func(servers map[string]int) []int {
		if local, found := servers[name]; found && pinned {
			return []int{local}
		}
		return slices.Collect(maps.Values(servers))
	}
	before := ExcessOf(s.policy, component, minor, talksTo(s.before))
	if s.moves(name, component) {
		minor = s.to
	}
	if after := ExcessOf(s.policy, component, minor, talksTo(s.after)); after.Worse(before) {
		return describeExcess(component, minor, after, talksTo(s.after))
	}
	return ""
}
