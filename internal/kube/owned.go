package kube

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/refit-k8s/refit/internal/model/cluster"
)

// OwnedNodes returns the nodes and the Deployments that Refit has annotated, tainted or surged.
func (c *Client) OwnedNodes(ctx context.Context) (owned []cluster.Change, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	err = c.each(ctx, Nodes, func(object runtime.Object) {
		if change := cluster.Trim(object); change.Node.Managed.Owned() {
			owned = append(owned, change)
		}
	})
	if err != nil {
		return nil, err
	}
	surged, err := c.AppsV1().Deployments(metav1.NamespaceAll).List(ctx, metav1.ListOptions{LabelSelector: cluster.SurgedByLabel})
	for at := 0; err == nil && at < len(surged.Items); at++ {
		owned = append(owned, cluster.Trim(&surged.Items[at]))
	}
	return owned, err
}
