package cli

import (
	"context"
	"errors"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/refit-k8s/refit/internal/client/tunnel"
	"github.com/refit-k8s/refit/internal/nats/auth"
)

// route is how the installed Refit at app.nats is reached.
type route struct {
	options []nats.Option
	role    auth.Role
	// found says that it was found through the kubeconfig, and not named.
	found bool
}

// offline is the annotation of a command that touches no network.
const offline = "offline"

// discover settles whether the command uses an installed Refit: the one named, or else the one in the kubeconfig's cluster.
func (a *app) discover(cmd *cobra.Command) error {
	_, isOffline := cmd.Annotations[offline]
	switch files := cmd.Flags().Lookup("filename"); {
	case isOffline || cmd.RunE == nil || cmd.Parent() != cmd.Root() || (files != nil && files.Changed):
		return nil
	case a.nats != "":
		return usage(a.loadCredentials())
	case a.noLock:
		return nil
	}
	client, err := a.client()
	if err != nil {
		return nil // a command that needs the cluster says so itself
	}
	installed, err := tunnel.Find(cmd.Context(), client)
	if installed != nil {
		a.nats, a.route = installed.URL, route{options: installed.Options, role: installed.Role, found: true}
	}
	return err
}

func (a *app) loadCredentials() error {
	if a.credentials == "" {
		return nil
	}
	c, err := auth.Load(a.credentials)
	if err != nil {
		return err
	}
	if err := c.Require(auth.Operator, auth.Viewer); err != nil {
		return err
	}
	a.route.role = c.Role()
	a.route.options, err = c.Options()
	return err
}

// mayAsk spares a viewer the wait for an answer that NATS would never give.
func (a *app) mayAsk() error {
	if a.route.role == auth.Viewer {
		return errors.New("nothing was changed, because you may only view this Refit: ask to be bound to its role refit-operator")
	}
	return nil
}

// operator names who asks: as the cluster knows them, where it says, and by their own machine's account.
func (a *app) operator(ctx context.Context) string {
	if client, err := a.client(); err == nil {
		if name := client.Whoami(ctx); name != "" {
			return name + " (" + account() + ")"
		}
	}
	return account()
}
