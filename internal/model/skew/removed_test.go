package skew

import (
	"fmt"
	"testing"

	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/version"
)

func TestRemovedAPIsAreThoseOnTheWay(t *testing.T) {
	called := []cluster.DeprecatedAPI{
		{Resource: "past", RemovedIn: "1.31"}, {Resource: "next", RemovedIn: "1.32"}, {Resource: "later", RemovedIn: "1.34"},
	}
	for _, c := range []struct{ to, unchecked, want string }{
		{"1.31.9", "forbidden", ""},
		{"1.33", "", "blocker RemovedAPIInUse next;"},
		{"1.34.3", "", "blocker RemovedAPIInUse next;blocker RemovedAPIInUse later;"},
		{"1.32", "one instance is down", "blocker RemovedAPIInUse next;warning RemovedAPIsNotChecked ;"},
	} {
		s, got := clusterOf(controlPlane("cp", "1.31.4")), ""
		s.Apply(cluster.Change{Deprecations: &cluster.Deprecations{APIs: called, Unchecked: c.unchecked}})
		for _, f := range RemovedAPIs(s, version.Read(c.to)) {
			got += fmt.Sprint(f.Severity, " ", f.Reason, " ", f.Object, ";")
		}
		if got != c.want {
			t.Errorf("to %s: got %q, want %q", c.to, got, c.want)
		}
	}
}
