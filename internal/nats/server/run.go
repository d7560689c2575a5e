package server

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/refit-k8s/refit/internal/nats/auth"
	"github.com/refit-k8s/refit/internal/process/health"
)

// Run runs a server, with its probes and metrics, until a signal arrives or the credentials in the folder are replaced.
func Run(credentialsDir, probeAddress string, settings Settings) error {
	credentials, err := auth.Load(credentialsDir)
	if err == nil {
		err = settings.fitStore(freeSpace)
	}
	if err != nil {
		return err
	}
	s, err := New(credentials, settings)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx = credentials.UntilReplaced(ctx)
	if err := health.Serve(ctx, "refit-nats", probeAddress, s.ready); err != nil {
		return err
	}
	s.exposeStore()
	s.ConfigureLogger()
	s.Start()
	<-ctx.Done()
	s.Shutdown() // it first hands the streams that it leads to its peers
	s.WaitForShutdown()
	if cause := context.Cause(ctx); errors.Is(cause, auth.ErrReplaced) {
		return cause
	}
	return nil
}

// ready fails until this replica has caught up on every stream. Its PodDisruptionBudget then lets the next replica be evicted.
func (s *Server) ready() error {
	if status := s.Healthz(nil); status.Error != "" {
		return errors.New(status.Error)
	}
	return nil
}

func (s *Server) exposeStore() {
	used := prometheus.GaugeOpts{Name: "refit_store_bytes", Help: "What this server's copy of the streams takes."}
	limit := prometheus.GaugeOpts{Name: "refit_store_limit_bytes", Help: "The size at which this server stores no more."}
	promauto.NewGaugeFunc(used, func() float64 { bytes, _ := s.storeSize(); return bytes })
	promauto.NewGaugeFunc(limit, func() float64 { _, bytes := s.storeSize(); return bytes })
}

func (s *Server) storeSize() (used, limit float64) {
	info, err := s.Jsz(nil)
	if err != nil {
		return 0, 0
	}
	return float64(info.Store), float64(info.Config.MaxStore)
}
