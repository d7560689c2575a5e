// Package witness checks Refit's invariants against what a lab's API servers and hosts saw, independently of Refit's own log.
//
// A watch shows a change late, so each fact takes its time from the audit log or the hosts' record
// if they have it. If neither does, Refit gets the benefit of the doubt.
package witness

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/refit-k8s/refit/internal/history/export"
	"github.com/refit-k8s/refit/internal/history/invariant"
	"github.com/refit-k8s/refit/test/lab"
	"github.com/refit-k8s/refit/test/lab/audit"
)

// Witness watches one lab from Start until Stop. It is safe for concurrent use.
type Witness struct {
	lab *lab.Lab
	// start is when the first listings were complete.
	start    time.Time
	stop     context.CancelFunc
	watching sync.WaitGroup

	nodes, leases, pods, deployments, statefulSets, pdbs *feed
}

// Start lists the cluster and begins watching. ctx bounds only the listing.
func Start(ctx context.Context, l *lab.Lab) (*Witness, error) {
	const all = metav1.NamespaceAll
	w := &Witness{
		lab:          l,
		nodes:        feedOf("nodes", l.Client.CoreV1().Nodes()),
		leases:       feedOf("Leases", l.Client.CoordinationV1().Leases(corev1.NamespaceNodeLease)),
		pods:         feedOf("pods", l.Client.CoreV1().Pods(all)),
		deployments:  feedOf("Deployments", l.Client.AppsV1().Deployments(all)),
		statefulSets: feedOf("StatefulSets", l.Client.AppsV1().StatefulSets(all)),
		pdbs:         feedOf("PDBs", l.Client.PolicyV1().PodDisruptionBudgets(all)),
	}
	if err := w.catchUp(ctx); err != nil {
		return nil, err
	}
	w.start = time.Now()
	ctx, w.stop = context.WithCancel(context.WithoutCancel(ctx))
	for _, f := range w.feeds() {
		w.watching.Go(func() { f.follow(ctx) })
	}
	return w, nil
}

// Stop ends the watches. It may be called more than once.
func (w *Witness) Stop() {
	w.stop()
	w.watching.Wait()
}

func (w *Witness) feeds() []*feed {
	return []*feed{w.nodes, w.leases, w.pods, w.deployments, w.statefulSets, w.pdbs}
}

func (w *Witness) catchUp(ctx context.Context) error {
	for _, f := range w.feeds() {
		if err := f.catchUp(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Check checks everything since Start. The archives say what was requested and reported. Without a rollout's
// archive, nothing that depends on its spec is checked, and no deletion of a pod is allowed.
func (w *Witness) Check(ctx context.Context, archives ...*export.Log) (invariant.Result, error) {
	// Each record is read before those that explain it, so that no effect is seen without its cause.
	operations := w.lab.Operations()
	entries, err := w.lab.Audit()
	if err == nil {
		err = w.catchUp(ctx)
	}
	if err != nil {
		return invariant.Result{}, fmt.Errorf("checking the invariants: %w", err)
	}
	entries = slices.DeleteFunc(entries, func(e audit.Entry) bool { return e.Received.Before(w.start) || e.DryRun })
	nodes, err := nodeFacts(w.nodes.sightings(), entries, w.start)
	if err != nil {
		return invariant.Result{}, fmt.Errorf("checking the invariants: %w", err)
	}
	changes, pods := w.lab.Changes(), w.pods.sightings()
	timeline := slices.Concat(
		nodes, podFacts(pods, entries), removalFacts(pods, entries), etcdFacts(pods, time.Now()),
		heartbeatFacts(w.leases.sightings()), scaleFacts(w.deployments.sightings()),
		versionFacts(changes, w.lab.Scenario, w.start), operationFacts(operations, changes, archives, w.start),
		statedFacts(archives, w.start, time.Now()),
	)
	slices.SortStableFunc(timeline, func(a, b invariant.Moment) int { return a.Time.Round(0).Compare(b.Time.Round(0)) })
	return invariant.Check(invariant.FromCluster, timeline), nil
}

type timeline []invariant.Moment

func (t *timeline) add(at time.Time, facts ...invariant.Fact) {
	for _, f := range facts {
		*t = append(*t, invariant.Moment{Time: at, Fact: f})
	}
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
