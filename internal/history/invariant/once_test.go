package invariant

import (
	"testing"
	"time"

	"github.com/refit-k8s/refit/events"
)

func TestAtMostOnce(t *testing.T) {
	cmd := commandTo(events.CommandReboot, "")
	sent := Began{Node: "w-1", Command: cmd, Leader: 1}
	but := func(edit func(*Began)) Began { other := sent; edit(&other); return other }
	marked := func(facts ...Fact) func(*scenario) { return func(s *scenario) { s.mark("w-1", cmd); s.add(facts...) } }
	done := func(at time.Time) Ended {
		return Ended{Node: "w-1", Command: cmd.ID, Status: events.CommandSucceeded, Finished: at}
	}
	expired := func(at time.Time) func(*scenario) { return marked(but(func(b *Began) { b.Command.Expires = at })) }
	judgeTales(t, AtMostOnce, []testCase{
		{name: "sent twice", build: marked(sent, sent, done(dawn))},
		{name: "ran twice", source: FromCluster, build: marked(sent, sent), want: "ran twice"},
		{name: "sent after its result", build: marked(sent, done(dawn), sent), want: "again after its result"},
		{name: "id used for other work", build: marked(sent, but(func(b *Began) { b.Command.Action = "patch" })),
			want: "the id of another command"},
		{name: "one result, twice", build: marked(sent, done(dawn), done(dawn))},
		{name: "two successes", build: marked(sent, done(dawn), done(dawn.Add(time.Second))), want: "two different times"},
		{name: "unfenced", build: func(s *scenario) { s.add(sent) }, want: "annotation did not name it"},
		{name: "staging needs no mark",
			build: func(s *scenario) { s.add(Began{Node: "w-1", Command: commandTo(events.CommandStage, after)}) }},
		{name: "expired", build: expired(dawn.Add(time.Minute)), want: "had expired"},
		{name: "expired on the way to the host", source: FromCluster, build: expired(dawn.Add(time.Minute))},
		{name: "long expired at the host", source: FromCluster, build: expired(dawn), want: "had expired"},
		{name: "deposed", build: marked(but(func(b *Began) { b.Leader = 2 })), want: "deposed by that of epoch 2"},
	})
}
