package sim

import (
	"slices"
	"testing"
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
