package cli

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/pflag"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/dump"
	"github.com/refit-k8s/refit/internal/kube"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/version"
)

// source is where a read-only command gets its cluster: from files, or live.
type source struct {
	files      []string
	apiServers []string
}

func (s *source) addFileFlag(flags *pflag.FlagSet) {
	flags.StringArrayVarP(&s.files, "filename", "f", nil, "read what kubectl get printed, from a file, a folder or -, and touch no network")
}

func (s *source) addFlags(flags *pflag.FlagSet) {
	s.addFileFlag(flags)
	flags.StringSliceVar(&s.apiServers, "api-server-version", nil, "an API server's version, once for each that differs")
}

var everything = append([]kube.Kind{kube.Pods}, kube.Surroundings...)

// load reads the cluster. Live, that includes the given kinds, and what an installed Refit knows.
func (a *app) load(ctx context.Context, from source, kinds ...kube.Kind) (*cluster.State, error) {
	given := &cluster.APIServers{}
	for _, text := range from.apiServers {
		v, err := version.Parse(text)
		if err != nil || !v.Kubernetes() {
			return nil, usage(fmt.Errorf("--api-server-version %.60q is not a Kubernetes version: write it like 1.34.3", text))
		}
		given.Instances = append(given.Instances, events.APIServerInstance{Version: v.String()})
	}
	s, err := a.read(ctx, from.files, kinds)
	if err == nil && len(given.Instances) > 0 {
		given.Given = true
		s.Apply(cluster.Change{APIServers: given})
	}
	return s, err
}

func (a *app) read(ctx context.Context, files []string, kinds []kube.Kind) (*cluster.State, error) {
	if len(files) > 0 {
		d, err := dump.Read(files, os.Stdin)
		if err != nil {
			return nil, usage(err)
		}
		return d.State, nil
	}
	client, err := a.client()
	if err != nil {
		return nil, err
	}
	s, prober, err := client.Load(ctx, kinds...)
	if err != nil {
		return nil, err
	}
	if len(s.Nodes) == 0 {
		return nil, usage(errors.New("the cluster has no nodes: check --context"))
	}
	s.Apply(cluster.Change{Deprecations: prober.Deprecations(ctx)})
	if a.nats == "" {
		return s, nil
	}
	installed, err := a.running(ctx)
	if err != nil {
		return nil, err
	}
	defer installed.close()
	return s, installed.overlay(ctx, s)
}

// overlay adds what only Refit's own parts know: the agents' drivers, the pools, and the skew service's account.
func (s *session) overlay(ctx context.Context, state *cluster.State) error {
	return s.Replay(ctx, events.Query{Stream: events.StreamStatus, Subjects: []string{"refit.status.*.kubelet", "refit.cluster.>"}}, func(e events.Event) error {
		switch data := e.Data.(type) {
		case *events.Pool:
			state.Apply(cluster.Change{Pool: data})
		case *events.ClusterStatus:
			state.Apply(cluster.Change{Status: data})
		case *events.KubeletStatus:
			if seen := state.ReportOf(e.Node); seen != nil && seen.NodeUID == data.NodeUID {
				report := *seen
				report.Reporter, report.Driver, report.RebootPending = data.Reporter, data.Driver, data.RebootPending
				state.Apply(cluster.Change{Report: &report})
			}
		}
		return nil
	})
}
