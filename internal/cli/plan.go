package cli

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/client"
	"github.com/refit-k8s/refit/internal/client/exit"
	"github.com/refit-k8s/refit/internal/input"
	"github.com/refit-k8s/refit/internal/plan"
	"github.com/refit-k8s/refit/internal/render"
	"github.com/refit-k8s/refit/internal/render/plantext"
	rollout "github.com/refit-k8s/refit/services/orchestrator/core"
)

func (a *app) plan() *cobra.Command {
	var from source
	cmd := &cobra.Command{
		Use: "plan --to VERSION", Short: "Simulate an upgrade, and change nothing", Args: cobra.NoArgs,
		Long: "Simulate an upgrade on a model of the cluster, and report everything that would stop it. It needs only read access.\n" +
			"The exit status is 3 if the plan has a blocker, and 5 if it depends on something that is not modelled.",
		Example: "  refit plan --to 1.34.3 --max-unavailable 2\n" +
			"  kubectl get nodes,pods,pdb,deploy,sts,ds,pvc,pv -A -o json | refit plan --to 1.34 -f -",
	}
	from.addFlags(cmd.Flags())
	in := newSpecInput(events.KindUpgrade, cmd.Flags())
	out := cmd.Flags().String("out", "", "save the plan, for upgrade --plan")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		spec, err := in.resolve(cmd.Flags(), nil)
		if err != nil {
			return err
		}
		made, err := a.makePlan(cmd.Context(), from, spec, in.Assume)
		if err != nil {
			return err
		}
		result := exit.OfFindings(made.Plan.Findings)
		if result == exit.Done && made.Plan.Uncertain() {
			result = exit.Unknown
		}
		return cmp.Or(a.print(made.Plan, func(p *render.Page) { plantext.Plan(p, made.Plan) }), made.save(*out), result.Err())
	}
	return cmd
}

func (a *app) makePlan(ctx context.Context, from source, spec events.Spec, assume plan.Times) (*planFile, error) {
	parsed, err := rollout.Check(spec)
	if err != nil {
		return nil, exit.Usage.Wrap(err)
	}
	state, err := a.load(ctx, from, client.Everything...)
	if err != nil {
		return nil, err
	}
	if a.client.Installed != nil { // never with files
		s, err := a.client.Attach(ctx)
		if err != nil {
			return nil, err
		}
		defer s.Close()
		if err := s.FindVersions(ctx, parsed, state); err != nil {
			return nil, err
		}
	}
	made, err := plan.Simulate(state, spec, assume)
	spec.Cluster = state.Platform.ID
	return &planFile{planFormat, spec, made}, exit.Usage.Wrap(err)
}

const (
	planFormat  = 1
	maxPlanSize = 64 << 20
)

// planFile is what plan --out writes, and upgrade --plan reads.
type planFile struct {
	Format int         `json:"refitPlan"`
	Spec   events.Spec `json:"spec"`
	Plan   *plan.Plan  `json:"plan"`
}

func (p *planFile) save(path string) error {
	if path == "" {
		return nil
	}
	text, err := json.MarshalIndent(p, "", "  ")
	if err == nil {
		err = os.WriteFile(path, append(text, '\n'), 0o644)
	}
	if err != nil {
		return exit.Usage.Errorf("saving the plan: %w: give --out a file in a folder that you can write to", err)
	}
	return nil
}

func loadPlan(path string) (p planFile, err error) {
	file, err := os.Open(path)
	if err != nil {
		return p, exit.Usage.Errorf("%w: make a plan with refit plan --out", err)
	}
	defer file.Close()
	text, err := input.Text(file, maxPlanSize)
	if err == nil {
		err = json.Unmarshal(text, &p)
	}
	switch {
	case p.Format > planFormat:
		return p, exit.Usage.Errorf("%s has plan format %d, and this release reads up to %d: upgrade Refit", path, p.Format, planFormat)
	case err == nil && (p.Format == 0 || p.Plan == nil || p.Spec.Kind != events.KindUpgrade):
		err = errors.New("it is not a saved plan")
	case err == nil:
		// A misspelt setting would otherwise run with its default.
		strict := json.NewDecoder(bytes.NewReader(text))
		strict.DisallowUnknownFields()
		err = strict.Decode(new(planFile))
	}
	if err != nil {
		return p, exit.Usage.Errorf("reading %s: %w: make one with refit plan --out", path, err)
	}
	return p, nil
}
