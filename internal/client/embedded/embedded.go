// Package embedded runs nats-server, and for a rollout the three services, inside this process.
//
// The server opens no port. One process at a time holds a state folder. Others on the same
// machine reach its server through a Unix socket, in a folder that only the same user can enter.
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
	"sync/atomic"
	"time"

	"github.com/gofrs/flock"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/refit-k8s/refit/internal/history/export"
	"github.com/refit-k8s/refit/internal/history/retention"
	"github.com/refit-k8s/refit/internal/kube"
	"github.com/refit-k8s/refit/internal/nats/conn"
	"github.com/refit-k8s/refit/internal/process"
	"github.com/refit-k8s/refit/internal/runtime/decision"
	"github.com/refit-k8s/refit/services/drain"
	"github.com/refit-k8s/refit/services/orchestrator"
	"github.com/refit-k8s/refit/services/skew"
)

const (
	// socketFile holds the socket's path. The socket itself lives elsewhere, as such paths must be short.
	socketFile = "socket"
	// holderFile describes the run that holds the folder.
	holderFile = "holder"
	// storeName is the folder in which nats-server keeps the streams.
	storeName = "jetstream"
)

// ErrBusy means that another process holds the state folder.
var ErrBusy = errors.New("another refit is using the state folder")

// Server is an embedded NATS server, and a connection to it.
type Server struct {
	*conn.Client
	// Damage is set if the log that was in the folder could not be used.
	Damage *Damage

	dir      string
	server   *server.Server
	closers  []func()
	evicting atomic.Bool
}

// Exists reports whether a state folder has ever held a log.
func Exists(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, storeName))
	return err == nil
}

// Start opens the log in a state folder, or returns [ErrBusy]. It sets a damaged log aside, and begins a new one.
func Start(ctx context.Context, dir string) (*Server, error) {
	s := &Server{dir: dir}
	if err := s.start(ctx); err != nil {
		s.Close()
		return nil, fmt.Errorf("opening the log in %s (check --state-dir): %w", dir, err)
	}
	return s, nil
}

func (s *Server) start(ctx context.Context) error {
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return err
	}
	lock := flock.New(filepath.Join(s.dir, "lock"))
	if locked, err := lock.TryLock(); err != nil {
		return err
	} else if !locked {
		return ErrBusy
	}
	file := filepath.Join(s.dir, holderFile)
	_ = os.Remove(file) // a killed run leaves it behind
	s.OnClose(func() { _, _ = os.Remove(file), lock.Unlock() })
	locked := len(s.closers)
	var damage *Damage
	if err := s.open(ctx); !errors.As(err, &damage) {
		return err
	}
	s.closeDownTo(locked)
	s.Damage, damage.SetAside = damage, filepath.Join(s.dir, "damaged-"+time.Now().UTC().Format("20060102-150405.000"))
	if err := os.Rename(filepath.Join(s.dir, storeName), damage.SetAside); err != nil {
		return err
	}
	return s.open(ctx)
}

func (s *Server) open(ctx context.Context) (err error) {
	stored := storedStreams(s.dir)
	s.server, err = server.NewServer(&server.Options{DontListen: true, JetStream: true, StoreDir: s.dir, NoLog: true, NoSigs: true})
	if err != nil {
		return err
	}
	s.server.Start()
	s.OnClose(func() { s.server.Shutdown(); s.server.WaitForShutdown() })
	nc, err := nats.Connect("", nats.InProcessServer(s.server))
	if err != nil {
		return err
	}
	s.OnClose(nc.Close)
	if err := checkStreams(ctx, nc, stored); err != nil {
		return err
	}
	if s.Client, err = conn.Setup(ctx, nc, conn.Options{}); err != nil || len(stored) == 0 {
		return err
	}
	return checkJournals(ctx, s.Client)
}

// Claim describes this run to the commands that find the folder busy.
func (s *Server) Claim(holder string) {
	_ = os.WriteFile(filepath.Join(s.dir, holderFile), []byte(holder), 0o600) // without it, their message is only less specific
}

// Holder returns the description of the run that holds a state folder, or "".
func Holder(dir string) string {
	holder, _ := os.ReadFile(filepath.Join(dir, holderFile))
	return string(holder)
}

// AllowEvictions lets the services remove pods. Until it is called they may not.
func (s *Server) AllowEvictions() { s.evicting.Store(true) }

// OnClose adds a function for Close to call. Close calls them in reverse order, and unlocks the folder last.
func (s *Server) OnClose(closer func()) { s.closers = append(s.closers, closer) }

// Close stops the services and the server, and unlocks the folder.
func (s *Server) Close() { s.closeDownTo(0) }

func (s *Server) closeDownTo(keep int) {
	for len(s.closers) > keep {
		last := len(s.closers) - 1
		s.closers[last]()
		s.closers = s.closers[:last]
	}
}

// Serve starts the services, and lets other commands attach. The services change the cluster only while mayWrite says so.
func (s *Server) Serve(ctx context.Context, client *kube.Client, mayWrite func() bool) error {
	// The last run's node statuses are stale. Its leaders are dead, since this process holds the folder.
	err := s.Forget(ctx, "")
	for _, name := range export.Services {
		err = errors.Join(err, s.Vacate(ctx, name))
	}
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	guarded := *client
	guarded.Permits = func(e decision.Effect) bool { return mayWrite() && (e.Remove == nil || s.evicting.Load()) }
	env := process.Env{NATS: s.Conn, Kube: &guarded, Embedded: true}
	var running sync.WaitGroup
	running.Go(func() { skew.Run(ctx, env, skew.Options{}) })
	running.Go(func() { drain.Run(ctx, env) })
	running.Go(func() { orchestrator.Run(ctx, env, orchestrator.Options{Retention: retention.Default}) })
	s.OnClose(func() { stop(); running.Wait() })
	return s.listen()
}

func (s *Server) listen() error {
	file := filepath.Join(s.dir, socketFile)
	private, err := os.MkdirTemp("", "refit-")
	if err != nil {
		return err
	}
	s.OnClose(func() { _, _ = os.Remove(file), os.RemoveAll(private) })
	listener, err := net.Listen("unix", filepath.Join(private, "nats"))
	if err != nil {
		return err
	}
	var attached atomic.Int32
	s.OnClose(func() {
		_ = listener.Close()
		// A command in another terminal may have yet to read the answer to its instruction, or the rollout's end.
		const linger = 2 * time.Second
		for deadline := time.Now().Add(linger); attached.Load() > 0 && time.Now().Before(deadline); {
			time.Sleep(10 * time.Millisecond)
		}
	})
	go func() {
		for outside, err := listener.Accept(); err == nil; outside, err = listener.Accept() {
			attached.Add(1)
			go func(outside net.Conn) { s.splice(outside); attached.Add(-1) }(outside)
		}
	}()
	return os.WriteFile(file, []byte(listener.Addr().String()), 0o600)
}

func (s *Server) splice(outside net.Conn) {
	defer outside.Close()
	inside, err := s.server.InProcessConn()
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(inside, outside) // when either side ends, both are closed
		_ = inside.Close()
	}()
	_, _ = io.Copy(outside, inside)
}

type socket string

func (path socket) InProcessConn() (net.Conn, error) {
	return net.DialTimeout("unix", string(path), time.Second)
}

// Attach connects to the run that holds a state folder. It returns nil if there is none.
func Attach(dir string) *nats.Conn {
	path, err := os.ReadFile(filepath.Join(dir, socketFile))
	if err != nil {
		return nil
	}
	nc, err := nats.Connect("", nats.InProcessServer(socket(path)), nats.NoReconnect())
	if err != nil {
		return nil
	}
	return nc
}
