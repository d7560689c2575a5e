package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/client/follow"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/render"
)

// addPoolFlags makes pause or resume act on a pool, if one is named.
func (a *app) addPoolFlags(cmd *cobra.Command, paused bool) {
	pool := events.Pool{Paused: paused}
	cmd.Flags().StringVar(&pool.Name, "pool", "", "act on this pool of nodes, in open rollouts and later ones")
	cmd.Flags().StringVarP(&pool.Selector, "selector", "l", "", "the labels of the pool's nodes; needed the first time")
	whole := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		switch {
		case pool.Name != "" && len(args) > 0:
			return usage(errors.New("name a rollout or a pool, not both"))
		case pool.Name != "":
			return a.setPool(cmd.Context(), pool)
		case pool.Selector != "":
			return usage(errors.New("a selector describes a pool: name it with --pool"))
		}
		return whole(cmd, args)
	}
}

func (a *app) setPool(ctx context.Context, pool events.Pool) error {
	if a.nats == "" {
		return usage(errors.New("pools belong to an installed Refit: name it with --nats"))
	}
	if err := a.mayAsk(); err != nil {
		return err
	}
	s, err := a.running(ctx)
	if err != nil {
		return err
	}
	defer s.close()
	known := cluster.New()
	if err := s.overlay(ctx, known); err != nil {
		return err
	}
	if old := known.Pools[pool.Name]; pool.Selector == "" && old != nil {
		pool.Selector = old.Selector
	}
	selector, err := labels.Parse(pool.Selector)
	if err != nil || strings.TrimSpace(pool.Selector) == "" {
		return usage(errors.Join(fmt.Errorf("say which nodes pool %q holds, like -l role=worker", pool.Name), err))
	}
	pool.User = a.operator(ctx)
	e := events.New(follow.Source, &pool)
	if _, err := e.Subject(); err != nil {
		return usage(err)
	}
	if err := a.publishAsUser(ctx, s, e); err != nil {
		return err
	}
	text := fmt.Sprintf("pool %s is resumed: an open upgrade takes it in, or else the next one does", pool.Name)
	if pool.Paused {
		text = fmt.Sprintf("pool %s (%s) is paused: no upgrade or maintenance starts on its nodes", pool.Name, pool.Selector)
		defer a.warnIfEmpty(ctx, selector)
	}
	return show(a, pool, func(p *render.Page) { p.Line("%s", text) })
}

// warnIfEmpty catches a misspelt selector, which would protect nothing. Pausing needs no cluster, so one that does not answer is no error.
func (a *app) warnIfEmpty(ctx context.Context, selector labels.Selector) {
	client, err := a.client()
	if err != nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	if found, err := client.CoreV1().Nodes().List(ctx, metav1.ListOptions{LabelSelector: selector.String()}); err == nil && len(found.Items) == 0 {
		say("No node has the labels %s now: check them against kubectl get nodes --show-labels.", selector)
	}
}
