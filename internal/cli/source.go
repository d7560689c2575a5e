package cli

import (
	"context"
	"os"

	"github.com/spf13/pflag"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/client/exit"
	"github.com/refit-k8s/refit/internal/dump"
	"github.com/refit-k8s/refit/internal/kube"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/version"
)

// source is where a read-only command gets its cluster: from files, or else from the API server.
type source struct{ files, apiServers []string }

func (s *source) addFileFlag(flags *pflag.FlagSet) {
	flags.StringArrayVarP(&s.files, "filename", "f", nil, "read the output of kubectl get from a file, a folder or -, and use no network")
}

func (s *source) addFlags(flags *pflag.FlagSet) {
	s.addFileFlag(flags)
	flags.StringSliceVar(&s.apiServers, "api-server-version", nil, "an API server's version, once for each that differs")
}

// load reads the cluster. The kinds apply only to an API server.
func (a *app) load(ctx context.Context, from source, kinds ...kube.Kind) (state *cluster.State, err error) {
	given := &cluster.APIServers{Given: true}
	for _, text := range from.apiServers {
		v, err := version.Parse(text)
		if err != nil || !v.Kubernetes() {
			return nil, exit.Usage.Errorf("--api-server-version %.60q is not a Kubernetes version: write it like 1.34.3", text)
		}
		given.Instances = append(given.Instances, events.APIServerInstance{Version: v.String()})
	}
	if len(from.files) == 0 {
		state, err = a.client.Load(ctx, kinds...)
	} else if state, err = dump.Read(from.files, os.Stdin); err != nil {
		return nil, exit.Usage.Wrap(err)
	}
	if err == nil && len(given.Instances) > 0 {
		state.Apply(cluster.Change{APIServers: given})
	}
	return state, err
}
