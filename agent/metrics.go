//go:build unix

package agent

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

var (
	commandsEnded = promauto.NewCounterVec(prometheus.CounterOpts{
		Name: "refit_agent_commands_total", Help: "The results that this agent has reported.",
	}, []string{"kind", "status"})
	commandsPending = promauto.NewGauge(prometheus.GaugeOpts{Name: "refit_agent_commands_pending", Help: "Commands running or queued."})
	rebootPending   = promauto.NewGauge(prometheus.GaugeOpts{Name: "refit_agent_reboot_pending", Help: "1 while a reboot is pending."})
)
