// Package embedded runs nats-server, and for a rollout the three services, inside the CLI.
//
// The server opens no port. One process at a time has a state folder; others on the same
// machine reach its server through a Unix socket in a folder that only its user can enter.
package embedded

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/refit-k8s/refit/internal/archive"
	"github.com/refit-k8s/refit/internal/bus"
	"github.com/refit-k8s/refit/internal/kube"
	"github.com/refit-k8s/refit/internal/retention"
	"github.com/refit-k8s/refit/internal/service"
	"github.com/refit-k8s/refit/services/drain"
	"github.com/refit-k8s/refit/services/orchestrator"
	"github.com/refit-k8s/refit/services/skew"
)

// socketNote is the file that holds the socket's path. The socket itself lives elsewhere, as such paths must be short.
const socketNote = "socket"

// ErrBusy means that another process has the state folder.
var ErrBusy = errors.New("another refit is using the state folder")

// Server is an embedded NATS server, and a connection to it.
type Server struct {
	*bus.Bus
	dir     string
	server  *server.Server
	closers []func()
}

// Exists reports whether a state folder has ever held a log.
func Exists(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, "jetstream"))
	return err == nil
}

// Start opens the log in a state folder, or returns [ErrBusy].
func Start(ctx context.Context, dir string) (*Server, error) {
	s := &Server{dir: dir}
	if err := s.start(ctx); err != nil {
		s.Close()
		return nil, fmt.Errorf("opening the log in %s (check --state-dir): %w", dir, err)
	}
	return s, nil
}

func (s *Server) start(ctx context.Context) (err error) {
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return err
	}
	lock := flock.New(filepath.Join(s.dir, "lock"))
	if locked, err := lock.TryLock(); err != nil {
		return err
	} else if !locked {
		return ErrBusy
	}
	s.onClose(func() { _ = lock.Unlock() })
	if s.server, err = server.NewServer(&server.Options{DontListen: true, JetStream: true, StoreDir: s.dir, NoLog: true, NoSigs: true}); err != nil {
		return err
	}
	s.server.Start()
	s.onClose(func() { s.server.Shutdown(); s.server.WaitForShutdown() })
	nc, err := nats.Connect("", nats.InProcessServer(s.server))
	if err != nil {
		return err
	}
	s.onClose(nc.Close)
	s.Bus, err = bus.Setup(ctx, nc, bus.Options{})
	return err
}

func (s *Server) onClose(closer func()) { s.closers = append(s.closers, closer) }

// Close stops everything, last started first.
func (s *Server) Close() {
	for len(s.closers) > 0 {
		last := len(s.closers) - 1
		s.closers[last]()
		s.closers = s.closers[:last]
	}
}

// Serve starts the services, and lets other commands attach.
func (s *Server) Serve(ctx context.Context, client *kube.Client) error {
	// What the last run left is stale, and its leaders are dead: this process has the folder.
	err := s.Forget(ctx, "")
	for _, name := range archive.Services {
		err = errors.Join(err, s.Vacate(ctx, name))
	}
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	env := service.Env{NATS: s.Conn, Kube: client, Embedded: true}
	var running sync.WaitGroup
	running.Go(func() { skew.Run(ctx, env, skew.Options{}) })
	running.Go(func() { drain.Run(ctx, env) })
	running.Go(func() { orchestrator.Run(ctx, env, orchestrator.Options{Retention: retention.Default}) })
	s.onClose(func() { stop(); running.Wait() })
	return s.listen()
}

func (s *Server) listen() error {
	note := filepath.Join(s.dir, socketNote)
	private, err := os.MkdirTemp("", "refit-")
	if err != nil {
		return err
	}
	s.onClose(func() { _, _ = os.Remove(note), os.RemoveAll(private) })
	listener, err := net.Listen("unix", filepath.Join(private, "nats"))
	if err != nil {
		return err
	}
	s.onClose(func() { _ = listener.Close() })
	go func() {
		for outside, err := listener.Accept(); err == nil; outside, err = listener.Accept() {
			go s.splice(outside)
		}
	}()
	return os.WriteFile(note, []byte(listener.Addr().String()), 0o600)
}

func (s *Server) splice(outside net.Conn) {
	defer func() { _ = outside.Close() }()
	inside, err := s.server.InProcessConn()
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(inside, outside) // either side's end is the connection's
		_ = inside.Close()
	}()
	_, _ = io.Copy(outside, inside)
}

type socket string

func (path socket) InProcessConn() (net.Conn, error) {
	return net.DialTimeout("unix", string(path), time.Second)
}

// Attach connects to the run that has a state folder now. It returns nil if there is none.
func Attach(dir string) *nats.Conn {
	path, err := os.ReadFile(filepath.Join(dir, socketNote))
	if err != nil {
		return nil
	}
	nc, err := nats.Connect("", nats.InProcessServer(socket(path)), nats.NoReconnect())
	if err != nil {
		return nil
	}
	return nc
}
