// Command refit-nats is nats-server with Refit's roles, and makes the credentials for them.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/refit-k8s/refit/internal/nats/auth"
	"github.com/refit-k8s/refit/internal/nats/secrets"
	"github.com/refit-k8s/refit/internal/nats/server"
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
	var s server.Settings
	credentials := flag.String("credentials", "", "the server's folder of credentials")
	address := flag.String("http", "", "where to serve /healthz, /readyz and /metrics, such as :8080; nowhere if empty")
	flag.StringVar(&s.Store, "store", "", "the folder that keeps the log")
	flag.StringVar(&s.Name, "name", "refit-nats", "this server's name, which no other of its cluster has")
	node := flag.String("node", "", "with --nodes, the node that this server runs on")
	nodes := flag.String("nodes", "", "the comma-separated nodes that store the log; this one's index is added to --name and --store")
	flag.StringVar(&s.Host, "host", "127.0.0.1", "the address to listen on")
	flag.IntVar(&s.Port, "port", 4222, "the port for clients")
	flag.IntVar(&s.RoutePort, "route-port", 6222, "the port for peers")
	flag.Func("max-store", "the most to store, such as 8Gi (at most three quarters of its disk's capacity)", func(text string) error {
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
			err = s.PlaceOn(*node, strings.Split(*nodes, ","))
		}
		if err == nil {
			err = server.Run(*credentials, *address, s)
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

func writeSecrets(args []string) error {
	flags := flag.NewFlagSet("refit-nats secrets", flag.ExitOnError)
	namespace := flags.String("namespace", "", "the installation's namespace")
	generation := flags.Int("generation", 1, "raise it to replace every key and password")
	kubeconfig := flags.String("kubeconfig", "", "the kubeconfig file; the pod's service account if empty")
	if err := flags.Parse(args); err != nil || *namespace == "" || flags.NArg() > 0 {
		return errors.New("give --namespace, and no other arguments: see refit-nats secrets --help")
	}
	return secrets.EnsureIn(*kubeconfig, *namespace, *generation)
}
