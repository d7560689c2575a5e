package sim

import (
	"slices"
	"testing"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/history/status"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

func TestAShortenedListShowsOnlyAsManyNodesAsItCounts(t *testing.T) {
	s, r := &sim{hosts: map[string]*host{"a": nil, "b": nil, "c": nil, "d": nil, "e": nil, "f": nil}}, &followed{}
	s.readPause(r, "kubelet 1.34.3 on b, c and 2 more. To do it, run refit resume")
	s.hosts["joined-later"] = nil
	admitted := []string{"a", "b", "c", "joined-later", "d", "d", "e", "f"}
	shown := slices.DeleteFunc(admitted, func(node string) bool { return !r.wasShown(node) })
	if want := []string{"b", "c", "d", "d", "e"}; !slices.Equal(shown, want) {
		t.Errorf("got %q, want %q", shown, want)
	}
}

// upgradeOf returns an upgrade to 1.33.4 of a cluster that has the given hosts.
func upgradeOf(hosts ...*host) (*sim, *followed) {
	s := &sim{hosts: map[string]*host{}, api: api{truth: cluster.New()}}
	s.Now, s.Seen = epoch, map[string]int{}
	for _, h := range hosts {
		s.hosts[h.name] = h
		s.truth.Apply(cluster.Change{Node: &cluster.Node{Name: h.name}})
	}
	r := &followed{Rollout: status.New("r"), nodeFacts: map[string]*nodeFacts{}}
	r.Spec, s.user.rollouts = events.Spec{Kind: events.KindUpgrade, Target: "1.33.4"}, []*followed{r}
	return s, r
}

func TestAVersionBlockerIsAcceptedOnlyIfItIsTrue(t *testing.T) {
	for _, c := range []struct {
		reason, kubelet, excluded string
		kubeadm, want             bool
	}{
		{reason: "SkewViolation", kubelet: "1.29.9", excluded: "w", want: true},
		{reason: "SkewViolation", kubelet: "1.29.9"},
		{reason: "SkewViolation", kubelet: "1.29.9", kubeadm: true, want: true},
		{reason: "SkewViolation", kubelet: "1.31.4", excluded: "w"},
		{reason: "SkewViolation", kubelet: "1.31.4", excluded: "w", kubeadm: true, want: true},
		{reason: "SkewViolation", kubelet: "1.32.3", excluded: "cp", want: true},
		{reason: "Downgrade", kubelet: "1.34.3", want: true},
		{reason: "Downgrade", kubelet: "1.34.3", excluded: "w"},
		{reason: "Downgrade", kubelet: "1.33.4"},
	} {
		controlPlane := &host{name: "cp", kubelet: "1.32.3", apiServer: "1.32.3", scheduler: "1.32.3"}
		s, r := upgradeOf(controlPlane, &host{name: "w", kubelet: c.kubelet})
		s.rollsBack, r.Spec.Exclude, r.Waiting = c.kubeadm, []string{c.excluded}, &events.RolloutWaiting{Reason: c.reason}
		if s.blockerHolds(r) != c.want {
			t.Errorf("wrong for %+v", c)
		}
	}
}

func TestALaggingControlPlaneIsNoSuccess(t *testing.T) {
	for _, c := range []struct {
		apiServer, scheduler, excluded string
		problems                       int
	}{
		{"1.33.4", "1.33.4", "", 0},
		{"1.33.4", "1.32.3", "", 1},
		{"1.32.3", "1.32.3", "cp", 1},
	} {
		s, r := upgradeOf(&host{name: "cp", kubelet: "1.33.4", apiServer: c.apiServer, scheduler: c.scheduler})
		r.Spec.Exclude = []string{c.excluded}
		if s.checkSuccess(r, epoch); len(s.Problems) != c.problems {
			t.Errorf("for %+v, got %q", c, s.Problems)
		}
	}
}
