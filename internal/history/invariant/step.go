package invariant

import (
	"fmt"
	"maps"
	"slices"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/version"
)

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
