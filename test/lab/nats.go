package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/logger"
	"github.com/nats-io/nats.go"

	"github.com/refit-k8s/refit/internal/nats/auth"
	"github.com/refit-k8s/refit/internal/nats/conn"
	"github.com/refit-k8s/refit/internal/nats/server"
	"github.com/refit-k8s/refit/test/lab/process"
)

// NATS is a real nats-server configured as the chart's is, inside the lab's process. It keeps
// its port and its data when it is stopped and started again.
type NATS struct {
	// Servers holds, by name, the processes that BecomeCluster has started in place of the in-process server.
	Servers      map[string]*process.Process
	urls, probes []string

	port        int
	store, log  string
	dir         string
	credentials map[auth.Role]*auth.Credentials

	mu     sync.Mutex
	server *server.Server
}

func (l *Lab) startNATS(context.Context) error {
	port, err := process.FreePort()
	if err != nil {
		return err
	}
	l.NATS = &NATS{port: port, store: filepath.Join(l.Dir, "nats"), log: filepath.Join(l.LogDir(), "nats.log")}
	l.NATS.dir = filepath.Join(l.Dir, "credentials")
	l.NATS.credentials, err = auth.Generate()
	err = errors.Join(err, os.Mkdir(l.NATS.dir, 0o700))
	for role, c := range l.NATS.credentials {
		err = errors.Join(err, c.Save(l.NATS.Credentials(role)))
	}
	if err != nil {
		return fmt.Errorf("making the credentials for NATS: %w", err)
	}
	l.onClose(l.NATS.Stop)
	l.onClose(l.killRefit)
	return l.NATS.Start()
}

// URL is what clients connect to.
func (n *NATS) URL() string {
	return cmp.Or(strings.Join(n.urls, ","), "nats://"+process.Loopback(n.port))
}

// Credentials is a role's folder, for --credentials.
func (n *NATS) Credentials(role auth.Role) string { return filepath.Join(n.dir, string(role)) }

// Dial connects in a role that has a password.
func (n *NATS) Dial(role auth.Role) (*nats.Conn, error) {
	options, err := n.credentials[role].Options()
	if err != nil {
		return nil, err
	}
	return conn.Dial(n.URL(), "refit-lab", options...)
}

// Environment returns the variables with which the CLI uses this server in the operator role.
func (n *NATS) Environment() []string {
	return []string{"REFIT_NATS=" + n.URL(), "REFIT_CREDENTIALS=" + n.Credentials(auth.Operator)}
}

// Start returns once the server accepts connections.
func (n *NATS) Start() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.server != nil {
		return nil
	}
	s, err := server.New(n.credentials[auth.Server], server.Settings{Name: "refit-lab", Store: n.store, Host: "127.0.0.1", Port: n.port})
	if err != nil {
		return fmt.Errorf("configuring NATS: %w", err)
	}
	s.SetLogger(survivable{logger.NewFileLogger(n.log, true, false, false, false)}, false, false)
	s.Start()
	if !s.ReadyForConnections(30 * time.Second) {
		s.Shutdown()
		return fmt.Errorf("starting NATS at %s: it did not become ready; see %s", n.URL(), n.log)
	}
	n.server = s
	return nil
}

// Stop returns once the server is down.
func (n *NATS) Stop() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, p := range n.Servers {
		p.Kill()
	}
	if n.server != nil {
		n.server.Shutdown()
		n.server.WaitForShutdown()
		n.server = nil
	}
}

// Wipe restarts the server with none of its data.
func (n *NATS) Wipe() error {
	n.Stop()
	return errors.Join(os.RemoveAll(n.store), n.Start())
}

// survivable keeps a fatal error in the server from ending the lab's process without clean-up.
type survivable struct{ *logger.Logger }

func (s survivable) Fatalf(format string, args ...any) { s.Errorf(format, args...) }
