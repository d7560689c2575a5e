// Command refit-nats is nats-server with Refit's roles, and makes the credentials for them.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/refit-k8s/refit/internal/nats/auth"
	natsserver "github.com/refit-k8s/refit/internal/nats/server"
	"github.com/refit-k8s/refit/internal/process/health"
)

const usage = `Usage:
  refit-nats --credentials DIR --store DIR [flags]   run a server
  refit-nats init DIR                                make a folder of credentials for each role that has none in DIR
  refit-nats secrets --namespace NAME [flags]        make the Secret of each role that has none in a cluster
  refit-nats config DIR                              print the roles for a nats-server of your own, from the server's folder
  refit-nats hand-over DIR                           as root, give a folder to the user that the image runs as

Flags:
`

const imageUser = 65532

func main() {
	var s natsserver.Settings
	credentials := flag.String("credentials", "", "the server's folder of credentials")
	address := flag.String("http", "", "where to serve /healthz, /readyz and /metrics, such as :8080; nowhere if empty")
	flag.StringVar(&s.Store, "store", "", "the folder that keeps the log")
	flag.StringVar(&s.Name, "name", "refit-nats", "this server's name, which no other of its cluster has")
	node := flag.String("node", "", "with --nodes, the node that this server runs on")
	nodes := flag.String("nodes", "", "the nodes whose disks keep the log, with commas between; this one's place is added to --name and --store")
	flag.StringVar(&s.Host, "host", "127.0.0.1", "the address to listen on")
	flag.IntVar(&s.Port, "port", 4222, "the port for clients")
	flag.IntVar(&s.RoutePort, "route-port", 6222, "the port for peers")
	flag.Func("max-store", "the most to store, such as 8Gi (never more than three quarters of the room on its disk)", func(text string) error {
		size, err := resource.ParseQuantity(text)
		s.MaxStore = size.Value()
		return err
	})
	flag.Func("peer", "the host:port of a server of the cluster, once for each, this one too", func(peer string) error {
		s.Peers = append(s.Peers, peer)
		return nil
	})
	flag.Usage = func() {
		fmt.Fprint(os.Stderr, usage)
		flag.PrintDefaults()
	}
	flag.Parse()
	var err error
	switch {
	case flag.NArg() == 2 && flag.Arg(0) == "init":
		err = auth.CompleteFolders(flag.Arg(1))
	case flag.Arg(0) == "secrets":
		err = writeSecrets(flag.Args()[1:])
	case flag.NArg() == 2 && flag.Arg(0) == "config":
		err = printConfig(flag.Arg(1))
	case flag.NArg() == 2 && flag.Arg(0) == "hand-over":
		err = os.Chown(flag.Arg(1), imageUser, imageUser)
	case flag.NArg() == 0 && *credentials != "" && s.Store != "":
		if *nodes != "" {
			err = placeOn(&s, *node, strings.Split(*nodes, ","))
		}
		if err == nil {
			err = serve(*credentials, *address, s)
		}
	default:
		flag.Usage()
		os.Exit(2)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "refit-nats:", err)
		os.Exit(1)
	}
}

func printConfig(dir string) error {
	c, err := auth.Load(dir)
	if err != nil {
		return err
	}
	if err := c.Require(auth.Server); err != nil {
		return err
	}
	text, err := c.ServerConfig()
	fmt.Print(text)
	return err
}

func serve(credentials, address string, s natsserver.Settings) error {
	c, err := auth.Load(credentials)
	if err == nil {
		err = fitStore(&s, freeSpace)
	}
	if err != nil {
		return err
	}
	nats, err := natsserver.New(c, s)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx = c.UntilReplaced(ctx)
	// Ready means that this replica has caught up on every stream. Its budget then lets the next one go.
	err = health.Serve(ctx, "refit-nats", address, func() error {
		if status := nats.Healthz(nil); status.Error != "" {
			return errors.New(status.Error)
		}
		return nil
	})
	if err != nil {
		return err
	}
	exposeStore(nats.Server)
	nats.ConfigureLogger()
	nats.Start()
	<-ctx.Done()
	nats.Shutdown() // it first hands on the streams that it leads
	nats.WaitForShutdown()
	if cause := context.Cause(ctx); errors.Is(cause, auth.ErrReplaced) {
		return cause
	}
	return nil
}

func exposeStore(nats *server.Server) {
	gauge := func(name, help string, read func(*server.JSInfo) float64) {
		promauto.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 {
			if info, err := nats.Jsz(nil); err == nil {
				return read(info)
			}
			return 0
		})
	}
	gauge("refit_store_bytes", "What this server's copy of the streams takes.", func(i *server.JSInfo) float64 { return float64(i.Store) })
	gauge("refit_store_limit_bytes", "The size at which this server stores no more.", func(i *server.JSInfo) float64 { return float64(i.Config.MaxStore) })
}
