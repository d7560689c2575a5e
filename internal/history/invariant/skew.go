package invariant

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/refit-k8s/refit/events"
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

// Skew judges a whole state, given as minors. It describes each breach of the policy, and is empty if there is none.
func Skew(p events.Policy, apiServers, kubelets []int) []string {
	var breaches []string
	judge := func(component string, minors []int) {
		for _, minor := range minors {
			if e := ExcessOf(p, component, minor, apiServers); e != (Excess{}) {
				breaches = append(breaches, describeExcess(component, minor, e, apiServers))
			}
		}
	}
	judge(events.APIServer, apiServers)
	judge(events.Kubelet, kubelets)
	return breaches
}

func describeExcess(component string, minor int, e Excess, apiServers []int) string {
	if e.Ahead > 0 {
		return fmt.Sprintf("%s at 1.%d is ahead of an API server at 1.%d", component, minor, slices.Min(apiServers))
	}
	return fmt.Sprintf("%s at 1.%d is too far behind an API server at 1.%d, by %d", component, minor, slices.Max(apiServers), e.Behind)
}
