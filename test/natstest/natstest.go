// Package natstest runs a real NATS server inside a test, on a port and in a folder of its own.
package natstest

import (
	"context"
	"net"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
)

// timeout is far longer than anything takes. It only turns a hang into a failure.
const timeout = time.Minute

// Server lasts until its test ends.
type Server struct {
	t       testing.TB
	options server.Options
	running *server.Server
}

// Start starts a server with JetStream.
func Start(t testing.TB) *Server {
	t.Helper()
	s := &Server{t: t, options: server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, JetStream: true, StoreDir: t.TempDir(), NoLog: true, NoSigs: true,
	}}
	s.start()
	s.options.Port = s.running.Addr().(*net.TCPAddr).Port
	t.Cleanup(s.stop)
	return s
}

func (s *Server) start() {
	s.t.Helper()
	var err error
	if s.running, err = server.NewServer(s.options.Clone()); err != nil {
		s.t.Fatal(err)
	}
	if s.running.Start(); !s.running.ReadyForConnections(timeout) {
		s.t.Fatal("nats-server did not start")
	}
}

func (s *Server) stop() {
	s.running.Shutdown()
	s.running.WaitForShutdown()
}

// Restart drops every connection, and comes back at the same address with the same data.
func (s *Server) Restart() {
	s.t.Helper()
	s.stop()
	s.start()
}

// URL is the server's address.
func (s *Server) URL() string { return s.running.ClientURL() }

// Connect returns a connection that outlasts a restart.
func (s *Server) Connect() *nats.Conn {
	s.t.Helper()
	nc, err := nats.Connect(s.URL(), nats.Timeout(timeout), nats.MaxReconnects(-1),
		nats.ReconnectWait(10*time.Millisecond), nats.ReconnectJitter(0, 0))
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(nc.Close)
	return nc
}

// Context returns a context that ends with the test, or when the test has hung.
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	t.Cleanup(cancel)
	return ctx
}
