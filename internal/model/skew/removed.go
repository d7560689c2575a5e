package skew

import (
	"fmt"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/version"
)

// RemovedAPIs reports the APIs in use that the way to a version removes, or that this was not checked.
func RemovedAPIs(s *cluster.State, to version.Version) []events.Finding {
	from := oldest(SurveyNodes(s).APIServers)
	if !from.Known() || to.Minor() <= from.Minor() {
		return nil
	}
	var found []events.Finding
	for _, api := range s.Deprecations.APIs {
		if removed := version.Read(api.RemovedIn); removed.Minor() > from.Minor() && removed.Minor() <= to.Minor() {
			found = append(found, events.Finding{
				Severity: events.Blocker, Reason: "RemovedAPIInUse", Object: api.Resource,
				Message: fmt.Sprintf("A client has called %s, which %s removes.", api.Resource, api.RemovedIn),
				Fix: "Find the client by the k8s.io/deprecated annotation in the audit log, and upgrade it. " +
					"An API server remembers the call until it restarts, so then give refit upgrade --accept " + api.Resource,
			})
		}
	}
	if why := s.Deprecations.Unchecked; why != "" {
		found = append(found, events.Finding{
			Severity: events.Warning, Reason: "RemovedAPIsNotChecked", Message: "The use of removed APIs was not checked: " + why + ".",
			Fix: "Run against the cluster, with the right to get /metrics, from where every API server can be reached.",
		})
	}
	return found
}
