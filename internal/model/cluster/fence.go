package cluster

import (
	"fmt"
	"time"

	"github.com/refit-k8s/refit/events"
)

// Fence says why a command must not start on a node that has just been read, or returns nil if it may.
// It is the last check before work, made by whoever is about to do it.
func Fence(cmd events.Command, n *Node, now time.Time) error {
	mark := n.Managed.Owner
	needsDrain := cmd.Drained || cmd.Kind == events.CommandUpgradeKubelet || cmd.Kind == events.CommandRollBackKubelet || cmd.Kind == events.CommandReboot
	switch {
	case now.After(cmd.Expires):
		return fmt.Errorf("it expired at %s", cmd.Expires.Format(time.RFC3339))
	case n.UID != cmd.NodeUID:
		return fmt.Errorf("it is for an earlier node named %s", n.Name)
	case cmd.Kind == events.CommandStage: // a download disturbs nothing, and comes before any mark
		return nil
	case mark.Command != cmd.ID || mark.Log != cmd.Log:
		return fmt.Errorf("the mark on %s does not name it", n.Name)
	case cmd.Kind.ForAgent() && mark.Epoch != cmd.Epoch:
		return fmt.Errorf("it is from the leader of epoch %d, and the node is marked by that of epoch %d", cmd.Epoch, mark.Epoch)
	// Or the boot that has come between would be taken for this one's.
	case cmd.Kind == events.CommandReboot && mark.Rebooted != "" && n.BootID != "" && n.BootID != mark.Rebooted:
		return fmt.Errorf("%s has booted since the command was sent", n.Name)
	case needsDrain && !n.Managed.Cordoned:
		return fmt.Errorf("%s is no longer cordoned", n.Name)
	case needsDrain && mark.Undrained:
		return fmt.Errorf("%s was uncordoned after its drain", n.Name)
	}
	return nil
}
