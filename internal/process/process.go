// Package process is what Refit's long-running programs share: flags, logging, signals and connections.
package process

import (
	"context"
	"crypto/ed25519"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/go-logr/zerologr"
	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"
	"k8s.io/klog/v2"

	"github.com/refit-k8s/refit/internal/buildinfo"
	"github.com/refit-k8s/refit/internal/kube"
	"github.com/refit-k8s/refit/internal/nats/auth"
	"github.com/refit-k8s/refit/internal/nats/conn"
)

// Env is a program's connections and keys.
type Env struct {
	NATS    *nats.Conn
	Kube    *kube.Client
	Streams conn.Options
	// Credentials, and the keys that come from them, are nil in a program that runs embedded or with --insecure.
	Credentials  *auth.Credentials
	SigningKey   ed25519.PrivateKey
	VerifyingKey ed25519.PublicKey
	// Embedded is set for a service that runs inside the CLI, which holds the cluster's Lease itself.
	Embedded bool
}

// Program describes one long-running program to [Main].
type Program struct {
	Name string
	// Node, for an agent, points to its flag that names the node.
	Node *string
	// Prepare, if set, checks the program's own flags before anything is connected to.
	Prepare func() error
	Run     func(context.Context, Env) error
	// Ready, if set, says why a program that is connected to NATS is not ready yet.
	Ready func() error
	// APIServers, if set, returns addresses that a pod tries before the kubernetes Service.
	APIServers func() []kube.Server
}

// Main parses the flags, connects, and runs until a signal.
func Main(p Program) {
	c := connection{Program: p}
	flag.StringVar(&c.nats, "nats", "", "the NATS server's URL, or several with commas between")
	flag.StringVar(&c.natsNamespace, "nats-namespace", "", "the namespace of the chart's NATS pods, which are then tried before --nats")
	flag.Func("api-endpoint", "an API server's host:port, tried if the usual one fails; once for each", func(address string) error {
		c.apiEndpoints = append(c.apiEndpoints, kube.Endpoint(address))
		_, _, err := net.SplitHostPort(address)
		return err
	})
	flag.StringVar(&c.credentials, "credentials", "", "the folder with this program's credentials for NATS")
	insecure := flag.Bool("insecure", false, "use no credentials, TLS or signed commands: whoever reaches NATS then commands every host")
	flag.StringVar(&c.kubeconfig, "kubeconfig", "", "the kubeconfig file; the pod's service account if empty")
	flag.StringVar(&c.http, "http", "", "where to serve /healthz, /readyz and /metrics, such as :8080; nowhere if empty")
	level := flag.String("log-level", "info", "debug, info, warn or error")
	if p.Node == nil {
		flag.IntVar(&c.env.Streams.Replicas, "replicas", 1, "the replicas of each stream that has to be created")
		flag.DurationVar(&c.env.Streams.Lease, "lease", conn.DefaultLease,
			"how long a leader may go unheard before a standby takes over; the same for every service")
	}
	version := flag.Bool("version", false, "print the version, and exit")
	if flag.Parse(); *version {
		fmt.Println(p.Name, "version", buildinfo.Version())
		return
	}

	threshold, err := zerolog.ParseLevel(*level)
	switch {
	case c.nats == "" || flag.NArg() > 0:
		err = errors.New("give the NATS server with --nats URL, and no other arguments: see --help")
	case p.Node == nil && c.env.Streams.Lease < time.Second:
		err = errors.New("give a --lease of at least 1s")
	case *insecure == (c.credentials != ""):
		err = errors.New("give --credentials DIR, which refit-nats init or the chart makes; or else --insecure")
	case err == nil && p.Prepare != nil:
		err = p.Prepare()
	}
	if err == nil {
		err = c.loadCredentials()
	}
	if err != nil {
		exit(p.Name, 2, err)
	}
	// A long lease means that the machine can stall for long. Dropping its connections during a stall would only add to its load.
	if lease := c.env.Streams.Lease; lease > conn.DefaultLease {
		c.options = append(c.options, nats.PingInterval(lease/2))
	}
	ctx, stop := signal.NotifyContext(Logging(context.Background(), os.Stderr, threshold), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if c.env.Credentials != nil {
		ctx = c.env.Credentials.UntilReplaced(ctx)
	}
	if err = c.open(ctx); err == nil {
		defer c.env.NATS.Close()
		err = p.Run(ctx, c.env)
	}
	if cause := context.Cause(ctx); errors.Is(cause, auth.ErrReplaced) {
		exit(p.Name, 1, cause)
	}
	if err != nil && ctx.Err() == nil {
		exit(p.Name, 1, err)
	}
}

func exit(name string, status int, err error) {
	fmt.Fprintf(os.Stderr, "%s: %v\n", name, err)
	os.Exit(status)
}

// Logging returns a context with a logger, and sends client-go's log there too.
func Logging(ctx context.Context, to io.Writer, level zerolog.Level) context.Context {
	zerolog.TimeFieldFormat = time.RFC3339Nano
	log := zerolog.New(zerolog.SyncWriter(to)).Level(level).With().Timestamp().Logger()
	klog.SetLogger(zerologr.New(&log))
	return log.WithContext(ctx)
}
