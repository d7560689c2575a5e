// Package client is the one way to start, follow and control a rollout, whether Refit is installed or runs inside this process.
//
// [Client.Prepare] checks a request against the cluster, [Client.Start] submits it, and [Run.Follow] follows it.
// [Session.Find] and [Run.Instruct] control a rollout that is open. The package prints nothing and catches no signal.
// An error is an [exit.Error] if it has a more specific status than [exit.Failed].
package client

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/user"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/client/exit"
	"github.com/refit-k8s/refit/internal/client/tunnel"
	"github.com/refit-k8s/refit/internal/history/status"
	"github.com/refit-k8s/refit/internal/kube"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/nats/auth"
)

// source is the client's name in events.
const source = "cli"

// Client reaches one cluster and the Refit that runs its rollouts. All three functions must be set.
type Client struct {
	// Kube returns the cluster's API client. It is a function because a log can be read with no kubeconfig.
	Kube func() (*kube.Client, error)
	// Installed is the Refit to use. If it is nil, the services run in this process and keep their log under StateDir.
	Installed *tunnel.Installation
	// Unreachable is why it is not known whether Refit is installed. Installed is then nil.
	Unreachable error
	StateDir    string
	// NoLock runs the embedded services without the cluster's Lease.
	NoLock bool
	// Notify receives messages for the user, such as what the client is waiting for. Any goroutine may call it.
	Notify func(format string, args ...any)
	// Progress receives each new event of a rollout that is followed, with the rollout's status after it.
	Progress func(*status.Rollout, events.Event)
}

// Everything lists the kinds that a plan or a drain depends on, apart from Nodes.
var Everything = append([]kube.Kind{kube.Pods}, kube.Surroundings...)

// Load reads the Nodes and the given kinds from the API server, and adds what only an installed Refit knows.
func (c *Client) Load(ctx context.Context, kinds ...kube.Kind) (*cluster.State, error) {
	api, err := c.Kube()
	if err != nil {
		return nil, err
	}
	state, prober, err := api.Load(ctx, kinds...)
	if err != nil {
		return nil, err
	}
	if len(state.Nodes) == 0 {
		return nil, exit.Usage.Errorf("the cluster has no nodes: check --context")
	}
	if state.Apply(cluster.Change{Deprecations: prober.Deprecations(ctx)}); c.Installed == nil {
		return state, c.Unreachable
	}
	s, err := c.Attach(ctx)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	return state, s.AddStatus(ctx, state)
}

// OpenRollouts returns the rollouts that some process is running, newest first.
func (c *Client) OpenRollouts(ctx context.Context) ([]*status.Rollout, error) {
	s, err := c.Attach(ctx)
	if s == nil {
		return nil, err
	}
	defer s.Close()
	return s.openRollouts(ctx)
}

// NotInstalled returns the error of a command that needs an installed Refit, when none was found.
func (c *Client) NotInstalled(message string) error {
	return cmp.Or(c.Unreachable, exit.Usage.Wrap(errors.New(message)))
}

func (c *Client) hasRole(role auth.Role) bool { return c.Installed != nil && c.Installed.Role == role }

// mayWrite refuses a viewer at once. NATS would drop the viewer's message, and the client would wait for an answer.
func (c *Client) mayWrite() error {
	if c.hasRole(auth.Viewer) {
		return exit.Failed.Errorf("nothing was changed, because you may only view this Refit: ask to be bound to its role refit-operator")
	}
	return nil
}

// user names the author of a request: the Kubernetes user, if the API server tells, and the local account.
func (c *Client) user(ctx context.Context) string {
	if api, err := c.Kube(); err == nil {
		if name := api.Whoami(ctx); name != "" {
			return name + " (" + localAccount() + ")"
		}
	}
	return localAccount()
}

func localAccount() string {
	name := "someone"
	if u, err := user.Current(); err == nil {
		name = u.Username
	}
	host, _ := os.Hostname() // the name alone will do
	return name + "@" + host
}
