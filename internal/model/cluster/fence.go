package cluster

import (
	"fmt"
	"time"

	"github.com/refit-k8s/refit/events"
)

// Fence returns why a command must not start on a node, or nil if it may. The agent, or the CLI for a local program,
// calls it with a fresh read of the Node just before the work, so that a late or repeated command does nothing.
func Fence(cmd events.Command, n *Node, now time.Time) error {
	owner := n.Managed.Owner
	restartsKubelet := cmd.Kind == events.CommandUpgradeKubelet || cmd.Kind == events.CommandRollBackKubelet
	needsDrain := cmd.Drained || restartsKubelet || cmd.Kind == events.CommandReboot
	switch {
	case now.After(cmd.Expires):
		return fmt.Errorf("it expired at %s", cmd.Expires.Format(time.RFC3339))
	case n.UID != cmd.NodeUID:
		return fmt.Errorf("it is for an earlier node named %s", n.Name)
	case cmd.Kind == events.CommandStage: // a download disrupts nothing, and is sent before the Node is annotated
		return nil
	case owner.Command != cmd.ID || owner.Log != cmd.Log:
		return fmt.Errorf("the ownership annotation on %s does not name it", n.Name)
	case cmd.Kind.ForAgent() && owner.Epoch != cmd.Epoch:
		return fmt.Errorf("it is from the leader of epoch %d, and the node is owned by that of epoch %d", cmd.Epoch, owner.Epoch)
	// The orchestrator takes any new boot id as proof that the reboot is done. If the host has booted by itself
	// since the command was sent, the orchestrator could uncordon the node just as this command reboots it again.
	case cmd.Kind == events.CommandReboot && owner.Rebooted != "" && n.BootID != "" && n.BootID != owner.Rebooted:
		return fmt.Errorf("%s has booted since the command was sent", n.Name)
	case needsDrain && !n.Managed.Cordoned:
		return fmt.Errorf("%s is no longer cordoned", n.Name)
	case needsDrain && owner.Undrained:
		return fmt.Errorf("%s was uncordoned after its drain", n.Name)
	}
	return nil
}
