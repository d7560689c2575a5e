package core

import (
	"strings"

	"github.com/refit-k8s/refit/events"
)

// checkHostOutput requires, of every transcript, that a reason quotes a host only within the event's HostOutput.
func (s *script) checkHostOutput(decided events.Event) {
	var ours string
	switch data := decided.Data.(type) {
	case *events.NodeChanged:
		if data.Phase != working { // a wait in that phase goes into no notification
			ours = strings.TrimSuffix(data.Reason, data.HostOutput)
		}
	case *events.RolloutPaused:
		ours = strings.TrimSuffix(data.Reason, data.HostOutput)
	case *events.RolloutFinished:
		ours = strings.TrimSuffix(data.Reason, data.HostOutput)
	}
	for _, in := range s.inputs {
		for _, e := range in.Events {
			var quoted string
			if result, is := e.Data.(*events.CommandResult); is {
				quoted = result.Reason
			} else if progress, is := e.Data.(*events.CommandProgress); is {
				quoted = progress.Waiting
			}
			if quoted != "" && strings.Contains(ours, quoted) {
				s.Errorf("%q is outside HostOutput in %+v", quoted, decided.Data)
			}
		}
	}
}
