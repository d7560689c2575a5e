package controlplane

import (
	"bytes"
	"context"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// stopAndHandOver kills an elected component and frees its Lease if it led.
// Leases can then be long enough to survive a starved CPU, and a swap still
// does not wait for one to expire. If freeing fails, the Lease just expires.
func (i *Instance) stopAndHandOver(ctx context.Context, c *component) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	led := c.leads(ctx)
	c.stop(0)
	if !led {
		return
	}
	leases := i.leases.CoordinationV1().Leases(metav1.NamespaceSystem)
	if lease, err := leases.Get(ctx, c.name, metav1.GetOptions{}); err == nil {
		lease.Spec.HolderIdentity = new("")
		_, _ = leases.Update(ctx, lease, metav1.UpdateOptions{})
	}
}

// leads asks the process, because a Lease's holder is a random id.
func (c *component) leads(ctx context.Context) bool {
	metrics, err := get(ctx, c.probes, c.url("/metrics"))
	return err == nil && bytes.Contains(metrics, fmt.Appendf(nil, "leader_election_master_status{name=%q} 1", c.name))
}
