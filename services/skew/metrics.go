package skew

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/refit-k8s/refit/events"
)

var (
	versionInfo = promauto.NewGaugeVec(prometheus.GaugeOpts{
		Name: "refit_version_info", Help: `The oldest version that a component, or the "cluster", runs, and the one that it is to reach.`,
	}, []string{"component", "current", "desired"})
	conditionInfo = promauto.NewGaugeVec(prometheus.GaugeOpts{
		Name: "refit_condition_info", Help: "The status of each of the cluster's conditions.",
	}, []string{"type", "status", "reason"})
)

// expose sets the metrics from a published status. With nil, as on a standby, it clears them.
func expose(s *events.ClusterStatus) {
	versionInfo.Reset()
	conditionInfo.Reset()
	if s == nil {
		return
	}
	versionInfo.WithLabelValues("cluster", s.Current, s.Desired).Set(1)
	for _, c := range s.Components {
		versionInfo.WithLabelValues(c.Name, c.Current, c.Desired).Set(1)
	}
	for _, c := range s.Conditions {
		conditionInfo.WithLabelValues(c.Type, c.Status, c.Reason).Set(1)
	}
}
