// Package accuracy compares the verdicts of refit plan with what the real scheduler and
// disruption controller do when Refit then upgrades the same cluster. Kubelets and hosts are simulated.
package accuracy

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/history/status"
	"github.com/refit-k8s/refit/internal/plan"
	"github.com/refit-k8s/refit/test/lab/labtest"
)

var (
	seeds = flag.Uint64("seeds", 4, "how many random clusters to try")
	first = flag.Uint64("first", 1, "the first cluster's seed")
	keep  = flag.String("keep", "", "a folder for each cluster's dump and outcome; the score takes in the outcomes already there")
)

func TestMain(m *testing.M) { os.Exit(labtest.Main(m)) }

func TestPlansForetellWhatTheClusterDoes(t *testing.T) {
	folder := *keep
	if folder == "" {
		folder = t.TempDir()
	}
	for seed := *first; seed < *first+*seeds; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			l := generate(seed)
			c := labtest.Shared(t, l.groups()...)
			o, dump := l.try(c)
			o.Seed = seed
			t.Log(o)
			c.Must(o.save(folder, dump))
		})
	}
	outcomes, err := loadOutcomes(folder)
	if err != nil {
		t.Fatal(err)
	}
	s := scoreOf(outcomes)
	t.Log(s)
	if err := s.check(); err != nil {
		t.Error(err)
	}
}

// try plans from a dump, and then runs the upgrade whatever the plan says.
func (l layout) try(c *labtest.Cluster) (o outcome, dump string) {
	l.build(c)
	c.Install()
	c.Await("the cluster to settle", func() error { _, err := l.settled(c); return err })
	printed, err := c.Kubectl(c.T.Context(), "get", "nodes,pods,pdb,deploy,sts,ds,pvc,pv", "-A", "-o", "json").Output()
	c.Must(err)
	dump = string(printed)
	flags := []string{"--to", labtest.Version, "--max-unavailable", strconv.Itoa(l.maxUnavailable)}
	plan := labtest.JSON[plan.Plan](c.Refit(append([]string{
		"plan", "-f", c.File("dump.json", dump), "--api-server-version", labtest.Version, "-o", "json",
	}, flags...)...))
	o = outcome{MaxUnavailable: l.maxUnavailable, Feasible: plan.Feasible, Findings: plan.Findings}

	var objects []string
	for _, p := range c.Pods(namespace, "") {
		objects = append(objects, namespace+"/"+p.Name, namespace+"/"+p.Labels["app"])
	}
	upgrade := c.Refit(append([]string{"upgrade", "--yes", "--accept", strings.Join(objects, ",")}, flags...)...)
	o.Stuck = l.follow(c, upgrade, o.clean())
	return o, dump
}

// follow returns why the upgrade is stuck, or "" once it has succeeded. It is stuck if the cluster is at rest and every node
// in progress is waiting. Refit's status lags behind the cluster, so both must hold for a while, and for longer if the plan
// did not predict it.
func (l layout) follow(c *labtest.Cluster, upgrade *labtest.Run, unexpected bool) (stuck string) {
	lasting := time.Second
	if unexpected {
		lasting = 20 * time.Second
	}
	var was string
	var since time.Time
	pace := time.NewTicker(200 * time.Millisecond) // each look takes processor time from the cluster
	defer pace.Stop()
	c.Await("the upgrade to end or to get stuck", func() error {
		<-pace.C
		if stuck = ""; !upgrade.Running() {
			upgrade.Exits(0)
			return nil
		}
		picture, err := l.atRest(c)
		if err == nil {
			stuck, err = waitingFor(c)
		}
		if picture += stuck; err != nil || picture != was {
			was, since = picture, time.Now()
		}
		if err != nil || time.Since(since) < lasting {
			return errors.Join(errors.New("it is under way"), err)
		}
		_, err = l.settled(c)
		return err
	})
	return stuck
}

// waitingFor returns what holds up the nodes in progress, or an error unless there are some and all are held up.
func waitingFor(c *labtest.Cluster) (string, error) {
	r := status.New("")
	for _, e := range c.Events() {
		r.Apply(e)
	}
	var causes []string
	for _, n := range r.Nodes {
		blocker := slices.IndexFunc(n.Findings, func(f events.Finding) bool { return f.Severity == events.Blocker })
		switch {
		case !n.InProgress():
		case n.Phase == events.PhaseCordoned && blocker >= 0:
			causes = append(causes, n.Name+": "+n.Findings[blocker].Message)
		case n.Phase == events.PhaseRecovering && strings.HasPrefix(n.Reason, "waiting for"):
			causes = append(causes, n.Name+": "+n.Reason)
		default:
			return "", fmt.Errorf("%s is %s", n.Name, n.Phase)
		}
	}
	if len(causes) == 0 {
		return "", errors.New("no node is in progress")
	}
	return strings.Join(causes, "; "), nil
}
