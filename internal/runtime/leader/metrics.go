package leader

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

var (
	leading = promauto.NewGaugeVec(prometheus.GaugeOpts{
		Name: "refit_leader", Help: "1 while this process leads its service and has taken over, and 0 on a standby.",
	}, []string{"part"})
	termsFailed = promauto.NewCounterVec(prometheus.CounterOpts{
		Name: "refit_terms_failed_total", Help: "How often this process has lost the lead, or failed to take it, through an error.",
	}, []string{"part"})
	decisions = promauto.NewCounterVec(prometheus.CounterOpts{
		Name: "refit_decisions_total", Help: "The events that this process has decided and published.",
	}, []string{"part", "type"})
	effects = promauto.NewCounterVec(prometheus.CounterOpts{
		Name: "refit_effects_total", Help: "This process's calls to the API server and to Prometheus, by how they were answered.",
	}, []string{"part", "effect", "answer"})
	decisionDelay = promauto.NewHistogramVec(prometheus.HistogramOpts{
		Name: "refit_decision_delay_seconds", Help: "From the arrival of the oldest input of a turn until its decisions were stored.",
	}, []string{"part"})
)
