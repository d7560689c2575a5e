// Package labtest runs Refit's programs against a lab from Go tests, as a user would.
// Every test ends with the invariant checker, over Refit's log and over what the cluster saw.
//
// Tests that use [Shared] run one after another, and must not call t.Parallel.
package labtest

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/refit-k8s/refit/internal/history/export"
	"github.com/refit-k8s/refit/test/lab"
	"github.com/refit-k8s/refit/test/lab/scenario"
	"github.com/refit-k8s/refit/test/lab/witness"
	"github.com/refit-k8s/refit/test/lab/workload"
)

// Version is the shared control plane's. Its nodes may start older, and can be upgraded to it.
const Version = "1.34.3"

// Quick are timings that keep a test short, and still let a pod be seen starting and stopping.
var Quick = scenario.Timings{PodStart: 100 * time.Millisecond, PodStop: 100 * time.Millisecond, Lease: 250 * time.Millisecond}

var (
	bin    string
	shared *lab.Lab
)

// Main builds the programs into the repository's bin folder, and runs the tests. Call it from TestMain.
func Main(m *testing.M) int {
	work, err := exec.Command("go", "env", "GOWORK").Output()
	if bin = filepath.Join(filepath.Dir(strings.TrimSpace(string(work))), "bin"); err == nil {
		err = lab.Build(context.Background(), bin)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	defer closeShared()
	return m.Run()
}

func closeShared() {
	if shared != nil {
		shared.Close()
		shared = nil
	}
}

// Cluster is one test's use of a lab. A method that fails ends the test.
type Cluster struct {
	*lab.Lab
	T testing.TB
	// Witness has watched since the test began.
	Witness *witness.Witness

	began time.Time
	state string
	// installed is set if the lab has started Refit's processes, and charted if the Helm chart has.
	installed, charted bool
	remembered         []*export.Log
}

// Shared gives the test its own nodes on a control plane that has no Node, as in a managed cluster.
// Refit is not installed. The nodes, and whatever the test creates outside kube-system, are removed afterwards.
func Shared(t testing.TB, groups ...scenario.Group) *Cluster {
	t.Helper()
	if shared == nil {
		var err error
		shared, err = lab.Start(t.Context(),
			scenario.Scenario{Version: Version, Installable: []string{Version}, Timings: Quick}, lab.Options{})
		if err != nil {
			t.Fatal(err)
		}
	}
	c := &Cluster{Lab: shared, T: t, state: t.TempDir()}
	asBefore := shared.Scenario
	t.Cleanup(func() {
		if err := c.wipe(); err != nil {
			t.Errorf("cleaning the shared lab: %v", err)
			closeShared()
		}
		c.Scenario = asBefore
	})
	for _, group := range groups {
		c.Add(group)
	}
	c.watch()
	return c
}

// Own gives the test a lab of its own, for control-plane nodes or other versions. Refit is not installed.
func Own(t testing.TB, s scenario.Scenario) *Cluster {
	t.Helper()
	closeShared()
	l, err := lab.Start(t.Context(), s, lab.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(l.Close)
	c := &Cluster{Lab: l, T: t, state: t.TempDir()}
	c.watch()
	return c
}

func (c *Cluster) watch() {
	var err error
	c.began = time.Now()
	c.Witness, err = witness.Start(c.T.Context(), c.Lab)
	c.Must(err)
	c.T.Cleanup(func() {
		defer c.Witness.Stop()
		c.checkInvariants()
		if c.T.Failed() {
			c.showLogs()
		}
	})
}

// Must ends the test at an error.
func (c *Cluster) Must(err error) {
	c.T.Helper()
	if err != nil {
		c.T.Fatal(err)
	}
}

// Await waits until check returns nil.
func (c *Cluster) Await(what string, check func() error) {
	c.T.Helper()
	ctx, cancel := context.WithTimeout(c.T.Context(), Patience())
	defer cancel()
	c.Must(workload.Await(ctx, what, func(context.Context) error { return check() }))
}

// Patience is the time limit of one wait. Set REFIT_LAB_PATIENCE, as to 20s, to make a stuck test fail sooner.
func Patience() time.Duration {
	if d, err := time.ParseDuration(os.Getenv("REFIT_LAB_PATIENCE")); err == nil {
		return d
	}
	return 2 * time.Minute
}
