package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/client/exit"
	"github.com/refit-k8s/refit/internal/history/status"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/render"
)

type statusResult struct {
	// Cluster is an installed Refit's account. An embedded log's would be as old as its last run.
	Cluster *events.ClusterStatus `json:"cluster,omitempty"`
	// Stale says that no skew service is running, so that Cluster may be out of date.
	Stale   bool            `json:"stale,omitempty"`
	Pools   []*events.Pool  `json:"pools,omitempty"`
	Rollout *status.Rollout `json:"rollout"`
	// Dormant says that the rollout is open, and that no process is running it.
	Dormant bool `json:"dormant,omitempty"`
	// Left tells of the marks on the cluster's objects while no rollout is open, as after the loss of the log.
	Left []string `json:"left,omitempty"`
}

func (a *app) status() *cobra.Command {
	var keepFollowing bool
	cmd := &cobra.Command{
		Use: "status [ROLLOUT]", Short: "Show where the cluster and the latest rollout stand", Args: cobra.MaximumNArgs(1), ValidArgsFunction: a.completeRollouts,
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := cmd.Context()
			s, err := a.open(ctx)
			if err != nil {
				return err
			}
			defer s.close()
			after, err := s.LastSequence(ctx, events.StreamLog)
			if err != nil {
				return err
			}
			result, err := a.statusOf(ctx, s, optional(args))
			r := result.Rollout
			if r == nil || r.Result != nil {
				result.Left = a.leftovers(ctx)
			}
			switch {
			case err != nil:
				return err
			case !keepFollowing || r == nil:
				return show(a, result, result.write)
			case r.Result != nil || result.Dormant || exit.Idle(r):
				return cmp.Or(show(a, result, result.write), exitOf(r))
			}
			var page render.Page
			page.Rollout(r, shownNodes)
			say("%s", page.String())
			return (&driver{app: a, session: s}).see(ctx, watch{id: r.ID, kind: r.Spec.Kind, after: after})
		},
	}
	cmd.Flags().BoolVar(&keepFollowing, "follow", false, "follow the rollout, and exit as upgrade would")
	return cmd
}

const shownNodes = 40

func (a *app) statusOf(ctx context.Context, s *session, id string) (result statusResult, err error) {
	if a.nats != "" {
		known := cluster.New()
		if err := s.overlay(ctx, known); err != nil {
			return result, err
		}
		if known.Status.Revision > 0 {
			result.Cluster = known.Status
		}
		for _, name := range slices.Sorted(maps.Keys(known.Pools)) {
			result.Pools = append(result.Pools, known.Pools[name])
		}
		led, err := s.Led(ctx, "skew")
		if result.Stale = !led; err != nil {
			return result, err
		}
	}
	r, err := s.pick(ctx, id)
	if r.ID == "" {
		return result, err
	}
	result.Rollout, err = status.Load(ctx, s.Log, r.ID)
	result.Dormant = s.server != nil && result.Rollout.Result == nil
	return result, err
}

// leftovers does its best: the log can be read with no cluster.
func (a *app) leftovers(ctx context.Context) (left []string) {
	client, err := a.client()
	if err != nil {
		return nil
	}
	marked, _ := client.OwnedNodes(ctx)
	for _, c := range marked {
		switch {
		case c.Workload != nil:
			left = append(left, fmt.Sprintf("Deployment %s/%s has an extra replica from rollout %s. The next rollout takes it back.", c.Workload.Namespace, c.Workload.Name, c.Workload.Scale.SurgedBy))
		case c.Node.Managed.Owner.Work:
			left = append(left, fmt.Sprintf("%s has work that is not verified, from rollout %s. It stays as it is until refit release %[1]s.", c.Node.Name, c.Node.Managed.Owner.Rollout))
		default:
			left = append(left, fmt.Sprintf("%s is cordoned or marked by rollout %s, with no work begun. The next rollout undoes that.", c.Node.Name, c.Node.Managed.Owner.Rollout))
		}
	}
	return left
}

func (r statusResult) write(p *render.Page) {
	defer func() {
		if len(r.Left) > 0 {
			p.Line("\n%s", strings.Join(r.Left, "\n"))
		}
	}()
	if r.Stale {
		p.Line("No skew service is running, so the versions may be out of date.")
	}
	if r.Cluster != nil {
		p.Cluster(r.Cluster)
		p.Line("")
	}
	for _, pool := range r.Pools {
		if pool.Paused {
			p.Line("Pool %s (%s) is paused, by %s.\n", pool.Name, pool.Selector, pool.User)
		}
	}
	if r.Rollout == nil {
		p.Line("No rollout has run.")
		return
	}
	p.Rollout(r.Rollout, shownNodes)
	if r.Dormant && !r.Rollout.AwaitsRelease() {
		p.Line("\nThe process that ran this has died. The next run undoes its changes, and so does refit abort.")
	}
}
