package kube

import (
	"context"
	"encoding/json"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"

	"github.com/refit-k8s/refit/events"
)

// PoolsConfigMap, in kube-system, holds each pool as JSON under its name.
const PoolsConfigMap = "refit-pools"

// Pools returns the pools that are saved in the cluster, by name.
func (c *Client) Pools(ctx context.Context) (map[string]events.Pool, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	pools := map[string]events.Pool{}
	saved, err := c.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(ctx, PoolsConfigMap, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return pools, nil
	} else if err != nil {
		return nil, fmt.Errorf("reading the paused pools: %w", err)
	}
	for name, text := range saved.Data {
		var pool events.Pool
		if err := json.Unmarshal([]byte(text), &pool); err != nil || pool.Name != name {
			const advice = "delete the key, and pause the pool again"
			return nil, fmt.Errorf("key %s of ConfigMap kube-system/%s holds no pool of that name: %s", name, PoolsConfigMap, advice)
		}
		pools[name] = pool
	}
	return pools, nil
}

// SavePool writes one pool, and leaves the others as they are.
func (c *Client) SavePool(ctx context.Context, pool events.Pool) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	text, _ := json.Marshal(pool) // strings and a boolean always encode
	saved := applycorev1.ConfigMap(PoolsConfigMap, metav1.NamespaceSystem).WithData(map[string]string{pool.Name: string(text)})
	// An apply removes the keys that its manager wrote before, so each pool has a manager of its own.
	options := metav1.ApplyOptions{FieldManager: fmt.Sprintf("refit-%.120s", pool.Name), Force: true}
	if _, err := c.CoreV1().ConfigMaps(metav1.NamespaceSystem).Apply(ctx, saved, options); err != nil {
		return fmt.Errorf("saving pool %s in ConfigMap kube-system/%s: %w", pool.Name, PoolsConfigMap, err)
	}
	return nil
}
