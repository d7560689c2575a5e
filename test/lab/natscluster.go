package lab

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strconv"
	"time"

	"github.com/refit-k8s/refit/internal/nats/auth"
	"github.com/refit-k8s/refit/test/lab/process"
	"github.com/refit-k8s/refit/test/lab/workload"
)

// BecomeCluster replaces the server, and its data, with three processes of refit-nats from the folder that Build filled.
// Call it before Refit is installed.
func (n *NATS) BecomeCluster(bin string, maxStore int64) error {
	n.Stop()
	var ports [3]struct{ client, route, probe int }
	var peers []string
	for at := range ports {
		for _, port := range []*int{&ports[at].client, &ports[at].route, &ports[at].probe} {
			var err error
			if *port, err = process.FreePort(); err != nil {
				return err
			}
		}
		peers = append(peers, "--peer="+process.Loopback(ports[at].route))
	}
	n.Servers = map[string]*process.Process{}
	for at, p := range ports {
		name := "nats-" + strconv.Itoa(at)
		n.urls = append(n.urls, "nats://"+process.Loopback(p.client))
		n.probes = append(n.probes, "http://"+process.Loopback(p.probe)+"/readyz")
		args := append([]string{
			"--name", name, "--credentials", n.Credentials(auth.Server), "--store", n.store + "-" + name,
			"--max-store", strconv.FormatInt(maxStore, 10),
			"--port", strconv.Itoa(p.client), "--route-port", strconv.Itoa(p.route), "--http", process.Loopback(p.probe),
		}, peers...)
		log := filepath.Join(filepath.Dir(n.log), name+".log")
		n.Servers[name] = process.New(process.Spec{Path: filepath.Join(bin, "refit-nats"), Log: log, Args: args})
		if err := n.Servers[name].Start(); err != nil {
			return err
		}
	}
	return workload.Await(context.Background(), "the NATS cluster", func(context.Context) error { return n.Healthy() })
}

// Healthy returns nil if every server of a cluster has caught up.
func (n *NATS) Healthy() error {
	for _, probe := range n.probes {
		response, err := (&http.Client{Timeout: 5 * time.Second}).Get(probe)
		if err != nil {
			return err
		}
		why, _ := io.ReadAll(response.Body)
		if _ = response.Body.Close(); response.StatusCode != http.StatusOK {
			return fmt.Errorf("%s: %s", probe, why)
		}
	}
	return nil
}
