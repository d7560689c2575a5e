package core

import (
	"strings"
	"testing"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/runtime/decision"
)

const heldLock = "unattended-upgrade (process 812) to release the package manager's lock"

// sent returns a core that has just sent a command to w-1, under a work timeout of an hour.
func sent(t *testing.T, kind events.CommandKind) (*Core, *command) {
	order, err := Check(events.Spec{Kind: events.KindUpgrade, Target: "1.34.3"})
	if err != nil {
		t.Fatal(err)
	}
	c := New(nil)
	c.Order = order
	node := &cluster.Node{Name: "w-1", UID: "uid", Revision: 1}
	c.Begin(decision.Input{Time: time.Unix(1000, 0), ID: events.NewID(), Synced: true, Changes: []cluster.Change{{Node: node}}})
	cmd := c.newCommand("w-1", "uid", events.Command{Kind: kind, Version: "1.34.3"})
	c.drive(cmd)
	if got := c.End().Events[0].Data.(*events.Command).WaitUntil; !got.Equal(c.Now.Add(time.Hour)) {
		t.Errorf("the agent is told to wait until %s", got)
	}
	return c, cmd
}

func (c *Core) hearWaiting(cmd *command, what string) {
	c.consume(events.Event{Node: cmd.Node, Data: &events.CommandProgress{Command: cmd.ID, Waiting: what}})
}

func TestAWaitOnTheHostIsTheNodesReasonUntilItEnds(t *testing.T) {
	c, cmd := sent(t, events.CommandUpgradeKubelet)
	v := &operation{Node: "w-1", UID: "uid", Command: cmd}
	c.Operations, c.Current = []*operation{v}, &events.Step{}
	for _, step := range [][2]string{{heldLock, "waiting for " + heldLock}, {"", "running upgrade-kubelet 1.34.3"}} {
		c.hearWaiting(cmd, step[0])
		if got, done := c.run(v, c.State.Nodes["w-1"]); done || got.reason != step[1] || !got.deadline.Equal(cmd.Deadline) {
			t.Errorf("want %q, got %+v", step[1], got)
		}
	}
	c.hearWaiting(cmd, heldLock)
	c.Now = cmd.Deadline
	if got := c.drive(cmd); !strings.HasSuffix(got, "has not ended in 1h0m0s: it is waiting for "+heldLock) {
		t.Errorf("at the work timeout, got %q", got)
	}
}

func TestAWaitWhileStagingIsTheRolloutsReasonUntilItEnds(t *testing.T) {
	c, cmd := sent(t, events.CommandStage)
	c.Staging.Running = []*command{cmd}
	for _, step := range [][2]string{{heldLock, "w-1 is waiting for " + heldLock}, {"", "every node downloads its versions"}} {
		c.hearWaiting(cmd, step[0])
		if got, busy := c.stage(); !busy || !strings.HasPrefix(got.Message, step[1]) {
			t.Errorf("want %q, got %+v", step[1], got)
		}
	}
}
