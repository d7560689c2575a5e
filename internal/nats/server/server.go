package server

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/refit-k8s/refit/internal/nats/auth"
	"github.com/refit-k8s/refit/internal/process/health"
)

// writeTimeout ends the connection of a client that has stopped reading.
const writeTimeout = 30 * time.Second

// Server is a NATS server whose clients connect through a proxy in the same process.
// The proxy terminates TLS, and refuses what NATS has no permission for: see [auth.Client.ForeignReply].
type Server struct {
	*server.Server
	credentials *auth.Credentials
	listener    net.Listener
	tls         *tls.Config
}

// New returns a server that has opened its port, and answers there after [Server.Start].
func New(c *auth.Credentials, s Settings) (*Server, error) {
	o, err := Options(c, s)
	if err != nil {
		return nil, err
	}
	proxied := &Server{credentials: c, tls: o.TLSConfig}
	// nats-server joins its cluster only once it listens for clients. So it listens on loopback, and fails every handshake there.
	o.Host, o.Port, o.ProxyProtocol = "127.0.0.1", server.RANDOM_PORT, true
	o.TLSConfig = &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		return nil, errors.New("this port takes no clients")
	}}
	if proxied.Server, err = server.NewServer(o); err != nil {
		return nil, err
	}
	if proxied.listener, err = net.Listen("tcp", net.JoinHostPort(s.Host, strconv.Itoa(max(s.Port, 0)))); err != nil {
		return nil, fmt.Errorf("listening for clients (check --host and --port): %w", err)
	}
	return proxied, nil
}

// ClientURL is what clients connect to.
func (s *Server) ClientURL() string { return "tls://" + s.listener.Addr().String() }

func (s *Server) Start() {
	s.Server.Start()
	s.Noticef("Clients connect at %s", s.listener.Addr())
	go func() {
		for {
			client, err := s.listener.Accept()
			switch {
			case errors.Is(err, net.ErrClosed):
				return
			case err != nil:
				s.Errorf("Accepting a client: %v", err)
				time.Sleep(100 * time.Millisecond)
			default:
				go s.serve(client)
			}
		}
	}()
}

func (s *Server) Shutdown() {
	_ = s.listener.Close()
	s.Server.Shutdown()
}

func (s *Server) serve(plain net.Conn) {
	defer plain.Close()
	inner, err := s.InProcessConn()
	if err != nil {
		return
	}
	defer inner.Close()
	fromServer := bufio.NewReaderSize(inner, 512)
	client, err := s.handshake(plain, inner, fromServer)
	if err != nil {
		s.Warnf("%s did not complete a TLS handshake: %v", plain.RemoteAddr(), err)
		return
	}
	go func() {
		// Only the server's side is closed here. The client must still receive the server's last words, which may be an error.
		defer inner.Close()
		if err := s.forward(inner, client); errors.Is(err, errProtocol) {
			s.Warnf("Closing the connection of %s: %v", plain.RemoteAddr(), err)
		}
	}()
	passOn(client, fromServer)
}

// handshake passes on the server's greeting, starts TLS, and tells the server where the client is.
func (s *Server) handshake(plain, inner net.Conn, fromServer *bufio.Reader) (net.Conn, error) {
	deadline := time.Now().Add(tlsTimeout * time.Second)
	_, _ = plain.SetDeadline(deadline), inner.SetDeadline(deadline)
	defer func() { _, _ = plain.SetDeadline(time.Time{}), inner.SetDeadline(time.Time{}) }()
	info, err := fromServer.ReadBytes('\n')
	if err != nil {
		return nil, err
	}
	if _, err := plain.Write(bytes.Replace(info, []byte(`"tls_available":true`), []byte(`"tls_required":true`), 1)); err != nil {
		return nil, err
	}
	client := tls.Server(plain, s.tls)
	if err := client.Handshake(); err != nil {
		return nil, err
	}
	from, to, family := plain.RemoteAddr().(*net.TCPAddr), plain.LocalAddr().(*net.TCPAddr), "TCP6"
	if from.IP.To4() != nil {
		family = "TCP4"
	}
	_, err = fmt.Fprintf(inner, "PROXY %s %s %s %d %d\r\n", family, from.IP, to.IP, from.Port, to.Port)
	return client, err
}

// passOn copies until either side fails. Its buffer grows with the traffic, since thousands of agents receive almost nothing.
func passOn(client net.Conn, fromServer io.Reader) {
	const smallest, largest = 1 << 10, 64 << 10
	for buffer := make([]byte, smallest); ; {
		n, err := fromServer.Read(buffer)
		if err != nil || client.SetWriteDeadline(time.Now().Add(writeTimeout)) != nil {
			return
		}
		if _, err := client.Write(buffer[:n]); err != nil {
			return
		}
		if n == len(buffer) && n < largest {
			buffer = make([]byte, 2*n)
		}
	}
}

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
