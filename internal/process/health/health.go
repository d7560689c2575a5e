// Package health serves a process's probes and metrics.
package health

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/refit-k8s/refit/internal/buildinfo"
)

// Serve answers /healthz, /readyz and /metrics in the background until the context ends. With no address it does nothing.
func Serve(ctx context.Context, program, address string, ready func() error) error {
	if address == "" {
		return nil
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return fmt.Errorf("serving the probes (check --http): %w", err)
	}
	labels := prometheus.Labels{"program": program, "version": buildinfo.Version()}
	info := prometheus.GaugeOpts{Name: "refit_build_info", Help: "1, with the program and its version.", ConstLabels: labels}
	promauto.NewGauge(info).Set(1)
	BoolGauge("refit_ready", "1 while /readyz answers 200.", func() bool { return ready() == nil })
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.Handler())
	mux.HandleFunc("GET /healthz", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if err := ready(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		}
	})
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	go func() { _ = server.Serve(listener) }() // a failure shows in the probes
	return nil
}

// BoolGauge adds a metric that is 1 while holds returns true, and otherwise 0. Call it once for a name.
func BoolGauge(name, help string, holds func() bool) {
	promauto.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 {
		if holds() {
			return 1
		}
		return 0
	})
}
