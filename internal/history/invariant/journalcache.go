package invariant

import (
	"cmp"
	"strconv"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/version"
)

// addChange adds the facts in a change that has just been applied to the checker's own cache.
func (r *Journal) addChange(change cluster.Change) {
	switch {
	case change.Node != nil:
		r.add(Observed{change})
		r.reported(change.Node.Name)
	case change.Report != nil:
		r.reported(change.Report.Node)
	case change.APIServers != nil:
		versions := map[string]string{}
		for at, i := range change.APIServers.Instances {
			versions[cmp.Or(i.Node, i.Endpoint, "host "+strconv.Itoa(at+1))] = i.Version
		}
		r.add(Serves{versions})
	case change.Pod != nil, change.Workload != nil, change.Status != nil:
		r.add(Observed{change})
	}
}

func (r *Journal) reported(name string) {
	report := cmp.Or(r.state.ReportOf(name), &cluster.Report{})
	runs, healthy := Runs{Node: name, Versions: map[string]string{}}, true
	if d := r.state.DriverOf(name); d != nil {
		runs.Expect = d.Expect
	}
	for _, c := range report.Components {
		// While a pod is being replaced there may be two.
		if other, twice := runs.Versions[c.Name]; !twice || version.Compare(version.Read(c.Version), version.Read(other)) < 0 {
			runs.Versions[c.Name] = c.Version
		}
		healthy = healthy && (c.Name != events.Etcd || c.Ready)
	}
	r.add(runs, EtcdHealth{name, healthy}, Heartbeat{name, report.Heartbeat})
}
