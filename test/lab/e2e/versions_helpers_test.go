package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/nats/auth"
	"github.com/refit-k8s/refit/test/lab/host"
	"github.com/refit-k8s/refit/test/lab/labtest"
)

// versionCheck is what refit check -o json prints.
type versionCheck struct {
	Policy, Current, Reach, APIServerVersionFrom string

	Conditions             []events.Condition
	Components             []events.ComponentVersions
	Findings               []events.Finding
	PausedPools, Unchecked []string
}

func checkVersions(c *labtest.Cluster, status int, args ...string) versionCheck {
	c.T.Helper()
	return labtest.JSON[versionCheck](c.Refit(append([]string{"check", "-o", "json"}, args...)...).Exits(status))
}

// upgradeableIn writes the condition as "False Reason [node node]".
func upgradeableIn(conditions []events.Condition) string {
	for _, c := range conditions {
		if c.Type == events.Upgradeable {
			return fmt.Sprint(c.Status, " ", c.Reason, " ", c.Nodes)
		}
	}
	return "absent"
}

// awaitClusterStatus waits until describe returns want for the skew service's latest status, and returns that status.
func awaitClusterStatus(c *labtest.Cluster, want string, describe func(events.ClusterStatus) string) (latest events.ClusterStatus) {
	c.T.Helper()
	c.Await("the skew service to say "+want, func() error {
		for _, changed := range labtest.Logged[*events.VersionsChanged](c, "") {
			latest = changed.ClusterStatus
		}
		if got := describe(latest); got != want {
			return fmt.Errorf("it says %s", got)
		}
		return nil
	})
	return latest
}

func awaitUpgradeable(c *labtest.Cluster, want string) events.ClusterStatus {
	c.T.Helper()
	return awaitClusterStatus(c, want, func(s events.ClusterStatus) string { return upgradeableIn(s.Conditions) })
}

// awaitInstances waits until a component has so many instances, all of one version.
func awaitInstances(c *labtest.Cluster, component, version string, count int) {
	c.T.Helper()
	awaitClusterStatus(c, fmt.Sprint(map[string]int{version: count}), func(s events.ClusterStatus) string {
		for _, running := range s.Components {
			if running.Name == component {
				return fmt.Sprint(running.Running)
			}
		}
		return "nothing of " + component
	})
}

// awaitHostWork waits until the simulated hosts have been given so many upgrades.
func awaitHostWork(c *labtest.Cluster, count int) {
	c.T.Helper()
	c.Await("a host to be given its upgrade", func() error {
		if steps := versionSteps(c); len(steps) < count {
			return fmt.Errorf("so far there is only %q", steps)
		}
		return nil
	})
}

// versionSteps lists the upgrades that the simulated hosts were given, in order.
func versionSteps(c *labtest.Cluster) (steps []string) {
	for _, op := range c.Work("", "") {
		if op.Op == host.UpgradeControlPlane || op.Op == host.UpgradeKubelet {
			steps = append(steps, fmt.Sprint(op.Node, " ", strings.TrimPrefix(string(op.Op), "upgrade-"), " ", op.Version))
		}
	}
	return steps
}

func wantVersionSteps(c *labtest.Cluster, want ...string) {
	c.T.Helper()
	if got := versionSteps(c); !slices.Equal(got, want) {
		c.T.Fatalf("the hosts were given %q, want %q", got, want)
	}
}

// nodeLister returns the kubeconfig of a user who may list nodes, and has no other permission.
func nodeLister(c *labtest.Cluster) string {
	c.T.Helper()
	kubeconfig, err := c.NewUser("node-lister")
	c.Must(err)
	c.Apply(`
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: node-lister}
rules: [{apiGroups: [""], resources: [nodes], verbs: [list]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: node-lister}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: node-lister}
subjects: [{kind: User, name: node-lister}]
`)
	c.Await("the right to take effect", func() error {
		return c.Kubectl(c.T.Context(), "auth", "can-i", "list", "nodes", "--as", "node-lister").Run()
	})
	return kubeconfig
}

// followStatuses returns a function that waits for the next status that the skew service publishes.
func followStatuses(c *labtest.Cluster) func() *events.ClusterStatus {
	nc, err := c.NATS.Dial(auth.Viewer)
	c.Must(err)
	c.T.Cleanup(nc.Close)
	subscription, err := nc.SubscribeSync("refit.cluster.status")
	c.Must(errors.Join(err, nc.Flush()))
	return func() *events.ClusterStatus {
		message, err := subscription.NextMsg(time.Minute)
		c.Must(err)
		var e events.Event
		c.Must(json.Unmarshal(message.Data, &e))
		return e.Data.(*events.ClusterStatus)
	}
}
