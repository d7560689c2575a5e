package kube

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/pager"

	"github.com/refit-k8s/refit/internal/model/cluster"
)

// OwnedNodes returns the nodes and the Deployments that bear a mark of Refit's.
func (c *Client) OwnedNodes(ctx context.Context) (marked []cluster.Change, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	err = pager.New(c.listWatch(Nodes).ListWithContext).EachListItem(ctx, metav1.ListOptions{}, func(object runtime.Object) error {
		if change := cluster.Trim(object); change.Node.Managed.Owned() {
			marked = append(marked, change)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	surged, err := c.AppsV1().Deployments(metav1.NamespaceAll).List(ctx, metav1.ListOptions{LabelSelector: cluster.SurgedByLabel})
	for at := 0; err == nil && at < len(surged.Items); at++ {
		marked = append(marked, cluster.Trim(&surged.Items[at]))
	}
	return marked, err
}
