package labtest

import (
	"cmp"
	"context"
	"slices"

	"github.com/nats-io/nats.go"

	"github.com/refit-k8s/refit/internal/history/export"
	"github.com/refit-k8s/refit/internal/nats/auth"
	"github.com/refit-k8s/refit/internal/nats/conn"
	"github.com/refit-k8s/refit/test/lab"
)

// Install starts the services, and an agent on each node but those named. Later commands use them.
func (c *Cluster) Install(noAgent ...string) *Cluster {
	c.T.Helper()
	return c.InstallWith(lab.Options{NoAgent: noAgent})
}

// InstallWith is Install with the options that [lab.Lab.InstallRefit] takes.
func (c *Cluster) InstallWith(options lab.Options) *Cluster {
	c.T.Helper()
	options.Bin, c.installed = cmp.Or(options.Bin, bin), true
	c.Must(c.InstallRefit(c.T.Context(), options))
	c.AwaitAgents()
	return c
}

// AwaitAgents waits until the services lead, and every agent that runs answers and has reported.
func (c *Cluster) AwaitAgents() {
	c.T.Helper()
	b, err := c.AwaitRefit(c.T.Context())
	c.Must(err)
	b.Conn.Close()
}

func (c *Cluster) withInstalled(ctx context.Context, use func(*conn.Client) error) error {
	dial := func(context.Context) (*nats.Conn, error) { return c.NATS.Dial(auth.Viewer) }
	if c.charted {
		dial = c.dialCharted
	}
	nc, err := dial(ctx)
	if err != nil {
		return err
	}
	defer nc.Close()
	b, err := conn.Open(ctx, nc)
	if err != nil {
		return err
	}
	return use(b)
}

// Bin is the folder of the programs under test.
func Bin() string { return bin }

// Remember saves the installed Refit's log so far for the invariant checker, in case NATS loses it.
func (c *Cluster) Remember() {
	c.T.Helper()
	c.Must(c.withInstalled(c.T.Context(), func(b *conn.Client) error {
		all, err := b.Rollouts(c.T.Context())
		for _, r := range all {
			if err == nil && !slices.ContainsFunc(c.remembered, func(a *export.Log) bool { return a.Rollout == r.ID }) {
				var record *export.Log
				record, err = export.Gather(c.T.Context(), b, r)
				c.remembered = append(c.remembered, record)
			}
		}
		return err
	}))
}

// LoseLog makes NATS lose all its data while Refit is running.
func (c *Cluster) LoseLog() {
	c.T.Helper()
	c.Remember()
	c.Must(c.NATS.Wipe())
}
