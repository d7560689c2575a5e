package labtest

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/client/embedded"
	"github.com/refit-k8s/refit/internal/history/export"
	"github.com/refit-k8s/refit/internal/history/invariant"
	"github.com/refit-k8s/refit/internal/nats/conn"
	"github.com/refit-k8s/refit/test/lab"
	"github.com/refit-k8s/refit/test/lab/process"
	"github.com/refit-k8s/refit/test/lab/witness"
)

// withLogs calls use with the installed Refit's log, and with that of every embedded run's state folder, whether or not it is in use.
func (c *Cluster) withLogs(ctx context.Context, use func(*conn.Client) error) (err error) {
	if c.installed || c.charted {
		err = c.withInstalled(ctx, use)
	}
	folders, _ := filepath.Glob(filepath.Join(c.state, "*", "cluster-*"))
	for _, folder := range folders {
		err = errors.Join(err, withFolder(ctx, folder, use))
	}
	return err
}

func withFolder(ctx context.Context, folder string, use func(*conn.Client) error) error {
	if nc := embedded.Attach(folder); nc != nil {
		defer nc.Close()
		b, err := conn.Open(ctx, nc)
		if err != nil {
			return err
		}
		return use(b)
	}
	server, err := embedded.Start(ctx, folder)
	if err != nil {
		return err
	}
	defer server.Close()
	return use(server.Client)
}

// Events returns every request, decision and command so far, by time.
func (c *Cluster) Events() (all []events.Event) {
	c.T.Helper()
	c.Await("the log to be readable", func() (err error) {
		all, err = c.events(c.T.Context())
		return err
	})
	return all
}

func (c *Cluster) events(ctx context.Context) (all []events.Event, err error) {
	// A run that exits while its log is being read leaves the reader unanswered.
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	err = c.withLogs(ctx, func(b *conn.Client) error {
		return b.Replay(ctx, events.Query{}, func(e events.Event) error { all = append(all, e); return nil })
	})
	slices.SortStableFunc(all, func(a, b events.Event) int { return a.Time.Compare(b.Time) })
	return all, err
}

// Logged returns the data of the events of one type about a node, or with "" about anything.
func Logged[T events.Payload](c *Cluster, node string) (found []T) {
	c.T.Helper()
	for _, e := range c.Events() {
		if data, ok := e.Data.(T); ok && (node == "" || e.Node == node) {
			found = append(found, data)
		}
	}
	return found
}

// AwaitLogged waits until [Logged] returns data for which wanted is true, and returns the first such data.
func AwaitLogged[T events.Payload](c *Cluster, node string, wanted func(T) bool) (found T) {
	c.T.Helper()
	c.Await(fmt.Sprintf("a certain %T about %q", found, node), func() error {
		all := Logged[T](c, node)
		at := slices.IndexFunc(all, wanted)
		if at < 0 {
			return fmt.Errorf("none of %d is the one", len(all))
		}
		found = all[at]
		return nil
	})
	return found
}

// AwaitPhase waits until a node has been in a phase, with a reason that contains the text.
func (c *Cluster) AwaitPhase(node string, phase events.Phase, text string) *events.NodeChanged {
	c.T.Helper()
	return AwaitLogged(c, node, func(n *events.NodeChanged) bool { return n.Phase == phase && strings.Contains(n.Reason, text) })
}

// Verdict runs the invariant checker over every log, and over what the cluster saw.
func (c *Cluster) Verdict(ctx context.Context) (result invariant.Result, err error) {
	var records []*export.Log
	err = c.withLogs(ctx, func(b *conn.Client) error {
		some, err := witness.Logs(ctx, b)
		records = append(records, some...)
		return err
	})
	if err != nil {
		return result, err
	}
	for _, old := range c.remembered {
		if !slices.ContainsFunc(records, func(a *export.Log) bool { return a.Rollout == old.Rollout }) {
			records = append(records, old)
		}
	}
	return c.Witness.Judge(ctx, records...)
}

func (c *Cluster) checkInvariants() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	result, err := c.Verdict(ctx)
	if err = errors.Join(err, result.Err()); err != nil {
		c.T.Errorf("the invariant checker:\n%v", err)
	}
}

func (c *Cluster) showLogs() {
	for _, name := range []string{lab.Orchestrator, lab.Drain, lab.Skew} {
		for _, name := range []string{name, lab.Standby(name)} {
			if p := c.Process(name); p != nil {
				c.T.Logf("the end of %s's log:\n%s", name, p.LogTail(8))
			}
		}
	}
	logs, _ := filepath.Glob(filepath.Join(c.LogDir(), "pod-*.log"))
	for _, log := range logs {
		c.T.Logf("the end of %s:\n%s", filepath.Base(log), process.New(process.Spec{Log: log}).LogTail(8))
	}
}
