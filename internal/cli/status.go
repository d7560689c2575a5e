package cli

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/client"
	"github.com/refit-k8s/refit/internal/client/exit"
	"github.com/refit-k8s/refit/internal/history/status"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/nats/conn"
	"github.com/refit-k8s/refit/internal/render"
)

func (a *app) status() *cobra.Command {
	cmd := &cobra.Command{Use: "status [ROLLOUT]", Short: "Show the versions and the latest rollout", Args: cobra.MaximumNArgs(1)}
	follow := cmd.Flags().Bool("follow", false, "follow the rollout, and exit as upgrade would")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		s, err := a.client.Open(ctx)
		if err != nil {
			return err
		}
		defer s.Close()
		after, err := s.LastSequence(ctx, events.StreamLog)
		if err != nil {
			return err
		}
		result, err := a.statusOf(ctx, s, optional(args))
		switch r := result.Rollout; {
		case err != nil:
			return err
		case !*follow || r == nil:
			return a.print(result, result.Write)
		case r.Result != nil || result.Dormant || exit.Idle(r):
			return cmp.Or(a.print(result, result.Write), advise(r, exit.Of(r)))
		}
		notify("%s", render.Text(render.Status{Rollout: result.Rollout}.Write))
		return a.follow(a.interruptible(ctx), &client.Run{Session: s, ID: result.Rollout.ID, After: after}, "")
	}
	return cmd
}

func (a *app) statusOf(ctx context.Context, s *client.Session, id string) (result render.Status, err error) {
	if a.client.Installed != nil {
		known := cluster.New()
		result.Down, err = s.ServicesDown(ctx)
		if err := cmp.Or(err, s.AddStatus(ctx, known)); err != nil {
			return result, err
		}
		if result.Stale = slices.Contains(result.Down, "skew"); known.Status.Revision > 0 {
			result.Cluster = known.Status
		}
		result.Pools = slices.SortedFunc(maps.Values(known.Pools), func(x, y *events.Pool) int { return cmp.Compare(x.Name, y.Name) })
	}
	r, err := s.Pick(ctx, id)
	if r.ID != "" {
		result.Rollout, err = status.Load(ctx, s.Log, r.ID)
	}
	if result.Rollout != nil && result.Rollout.Result == nil {
		result.Dormant = s.Embedded()
	} else if api, err := a.client.Kube(); err == nil {
		owned, _ := api.OwnedNodes(ctx) // errors are ignored, because the log can be read with no cluster
		all, err := s.Rollouts(ctx)
		if err != nil {
			return result, err
		}
		result.Left = render.Leftovers(owned, func(id string) bool {
			return slices.ContainsFunc(all, func(r conn.Rollout) bool { return r.ID == id && !r.Finished })
		})
	}
	return result, err
}
