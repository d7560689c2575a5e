package core

import (
	"fmt"
	"slices"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/prose"
)

// actionTask has the agent run a program that its configuration names. Nothing on the Node shows whether it ran to its end.
var actionTask = taskKind{
	asWork: true, asHook: true,
	unsupported: func(d *events.Driver, t events.Task) string {
		if slices.Contains(d.Actions, t.Action) {
			return ""
		}
		return fmt.Sprintf("no action %q (it has: %s): add it to the agent's configuration", t.Action, prose.List(d.Actions))
	},
}
