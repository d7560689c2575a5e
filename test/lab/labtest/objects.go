package labtest

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/refit-k8s/refit/test/lab"
	"github.com/refit-k8s/refit/test/lab/audit"
	"github.com/refit-k8s/refit/test/lab/host"
	"github.com/refit-k8s/refit/test/lab/scenario"
	"github.com/refit-k8s/refit/test/lab/workload"
)

// Add adds simulated nodes, with agents if Refit is installed, and returns their names.
func (c *Cluster) Add(group scenario.Group) []string {
	c.T.Helper()
	names, err := c.AddNodes(c.T.Context(), group)
	c.Must(err)
	return names
}

// Run creates workloads, and waits until they are available.
func (c *Cluster) Run(workloads ...workload.Workload) {
	c.T.Helper()
	c.Must(c.Deploy(c.T.Context(), workloads...))
}

// Node returns a node as it is now.
func (c *Cluster) Node(name string) *corev1.Node {
	c.T.Helper()
	var node *corev1.Node
	// The API server may be restarting.
	c.Await("node "+name, func() (err error) {
		node, err = c.Client.CoreV1().Nodes().Get(c.T.Context(), name, metav1.GetOptions{})
		return err
	})
	return node
}

// Pods returns the pods of a namespace that are on a node. An empty namespace or node matches all.
func (c *Cluster) Pods(namespace, node string) []corev1.Pod {
	c.T.Helper()
	list, err := c.Client.CoreV1().Pods(namespace).List(c.T.Context(), metav1.ListOptions{})
	c.Must(err)
	return slices.DeleteFunc(list.Items, func(p corev1.Pod) bool { return node != "" && p.Spec.NodeName != node })
}

// WantCordoned checks that exactly these nodes are cordoned, that no other has an annotation of Refit's, and that none has its taint.
func (c *Cluster) WantCordoned(names ...string) {
	c.T.Helper()
	for _, h := range c.Hosts() {
		node, want := c.Node(h.Name()), slices.Contains(names, h.Name())
		if node.Spec.Unschedulable != want {
			c.T.Errorf("node %s: cordoned is %t, want %t", node.Name, node.Spec.Unschedulable, want)
		}
		for key, value := range node.Annotations {
			if strings.HasPrefix(key, "refit.dev/") && !want {
				c.T.Errorf("node %s is left with %s: %s", node.Name, key, value)
			}
		}
		for _, taint := range node.Spec.Taints {
			if strings.HasPrefix(taint.Key, "refit.dev/") {
				c.T.Errorf("node %s is left with the taint %s", node.Name, taint.Key)
			}
		}
	}
}

// Requests returns a user's mutating API requests during this test, except for Leases, Events, reviews and CertificateSigningRequests.
func (c *Cluster) Requests(user lab.User) []audit.Entry {
	c.T.Helper()
	entries, err := c.Audit()
	c.Must(err)
	return slices.DeleteFunc(entries, func(e audit.Entry) bool {
		return e.User != user || e.Received.Before(c.began) || strings.HasSuffix(e.Resource, "reviews") ||
			slices.Contains([]string{"leases", "events", "certificatesigningrequests"}, e.Resource)
	})
}

// WantUntouched checks that Refit has asked for no change during this test, of the cluster or of a host.
func (c *Cluster) WantUntouched() {
	c.T.Helper()
	for _, e := range c.Requests(lab.RefitUser) {
		if !e.DryRun {
			c.T.Errorf("Refit asked to %s %s %s", e.Verb, e.Resource, e.Name)
		}
	}
	for _, op := range c.Work("", "") {
		c.T.Errorf("Refit ran %s on %s", op.Op, op.Node)
	}
}

// Work returns the operations of one kind that a simulated host has received during this test. An empty node or op matches all.
func (c *Cluster) Work(node string, op host.Op) []host.Operation {
	return slices.DeleteFunc(c.Operations(), func(o host.Operation) bool {
		return o.Start.Before(c.began) || (node != "" && o.Node != node) || (op != "" && o.Op != op)
	})
}
