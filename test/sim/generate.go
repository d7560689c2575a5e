package sim

import (
	"slices"
	"strconv"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

// releases are those that every host can install. The control plane starts at the second.
var releases = []string{"1.31.4", "1.32.3", "1.33.4", "1.34.3"}

// build makes a random cluster: a managed one, or one with its own control plane.
func (s *sim) build() {
	s.api = api{truth: cluster.New(), slots: 4 + s.rand.IntN(8), combined: s.oneIn(6), rollsBack: s.oneIn(2)}
	planes, workers, apps := pick(s, 0, 1, 3, 3), 2+s.rand.IntN(4), 1+s.rand.IntN(3)
	if s.Workers > 0 {
		planes, workers, apps, s.slots, s.combined = 3, s.Workers, 2+s.Workers/3, 110, false
	}
	s.managed = planes == 0
	for n := range planes {
		s.addNode("cp-"+strconv.Itoa(n+1), releases[1], true)
	}
	for n := range workers {
		s.addNode("w-"+strconv.Itoa(n+1), releases[pick(s, 0, 1, 1)], false)
	}
	s.addWorkload("DaemonSet", "logs", 0, nil)
	for n := range apps {
		name := "app-" + strconv.Itoa(n+1)
		switch variant := s.rand.IntN(8); {
		case s.Workers > 0 || variant < 2:
			s.addWorkload("Deployment", name, 2+s.rand.IntN(3), &cluster.PDB{MaxUnavailable: "1"})
		case variant < 3:
			s.addWorkload("Deployment", name, 5, &cluster.PDB{MaxUnavailable: "4"})
		case variant < 5:
			s.addWorkload("StatefulSet", name, 3, &cluster.PDB{MinAvailable: "2"})
		case variant < 7:
			s.addWorkload("Deployment", name, 1, &cluster.PDB{MinAvailable: "1"})
		default:
			s.addWorkload("Deployment", name, 1+s.rand.IntN(3), nil)
		}
	}
	s.running = true
}

// spec returns a random request.
func (s *sim) spec() events.Spec {
	minutes := func(n int) events.Duration { return events.Duration(time.Duration(n) * time.Minute) }
	spec := events.Spec{
		Kind:           pick(s, events.KindUpgrade, events.KindUpgrade, events.KindMaintain, events.KindMaintain, events.KindDrain),
		MaxUnavailable: pick(s, "1", "2", "3", "50%"),
		Drain:          events.DrainOptions{IgnoreDaemonSets: true, Timeout: minutes(2), Surge: !s.oneIn(4)},
		OnTimeout:      pick(s, events.TimeoutPause, events.TimeoutSkip, events.TimeoutAbort),
		WorkTimeout:    minutes(4), VerifyTimeout: minutes(2),
		Pacing: s.pacing(),
	}
	if spec.Kind == events.KindUpgrade {
		if spec.Target, spec.Continuous = releases[pick(s, 2, 2, 3)], s.oneIn(2); s.managed && !s.oneIn(8) {
			spec.Target = releases[1] // any later version needs the provider to move first
		}
		if names := s.truth.NodeNames(); s.oneIn(8) {
			last := names[len(names)-1]
			spec.Exclude = []string{pick(s, last, last, last, names[0])} // the first is of the control plane, if there is one
		}
	} else {
		names := slices.Clone(s.truth.NodeNames())
		s.rand.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
		spec.Nodes = names[:1+s.rand.IntN(min(len(names), 4))]
	}
	patch, reboot := events.Task{Kind: events.CommandAction, Action: "patch"}, events.Task{Kind: events.CommandReboot}
	if spec.Kind == events.KindMaintain {
		manual, program := events.Task{Kind: events.CommandManual}, events.Task{Kind: events.CommandLocal, Action: "command"}
		spec.Work = pick(s, [][]events.Task{{reboot}, {reboot}, {patch}, {patch, reboot}, {manual}, {program}}...)
		spec.IfRebootPending = spec.Work[0] == reboot && s.oneIn(2)
	}
	if hook := []events.Task{{Kind: events.CommandAction, Action: "hook"}}; spec.Kind != events.KindDrain && s.oneIn(5) {
		spec.BeforeDrain, spec.AfterReturn = hook, hook
	}
	return spec
}
