package decision

import "github.com/refit-k8s/refit/events"

// Role tells the engine how to create one service's cores, and which events to give them.
type Role struct {
	// Name is the service's, in events and journals.
	Name string
	New  func() Core
	// Opens picks the event at which a rollout gets a core, and Wants the later ones that the core needs.
	Opens, Wants func(events.Event) bool
	// Standing keeps a core running, with no journal, while no rollout has one.
	Standing bool
}

// Takes reports whether the service needs an event of the log.
func (r Role) Takes(e events.Event) bool {
	_, last := e.Data.(*events.RolloutFinished)
	return e.Rollout != "" && (last || r.Opens(e) || r.Wants(e))
}
