// Package server is refit-nats: a nats-server with Refit's roles, behind a proxy that checks what NATS's permissions cannot.
package server

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/refit-k8s/refit/internal/nats/auth"
)

// Settings are what differs from one server to the next.
type Settings struct {
	Name, Store, Host string
	Port              int
	// MaxStore is in bytes. With zero, the server goes by the free space.
	MaxStore int64
	// Peers are the host:port of every server of a cluster, which listen for each other on RoutePort.
	Peers     []string
	RoutePort int
}

// tlsTimeout, in seconds, lets a host that has just booted finish its handshake.
const tlsTimeout = 10

// Options returns a server's configuration: TLS, the roles, and a write to disk before every acknowledgement.
func Options(c *auth.Credentials, s Settings) (*server.Options, error) {
	if err := c.Require(auth.Server); err != nil {
		return nil, err
	}
	text, err := c.ServerConfig()
	if err != nil {
		return nil, err
	}
	o := &server.Options{}
	if err := o.ProcessConfigString(text); err != nil {
		return nil, fmt.Errorf("configuring the roles from %s: %w", c.Source, err)
	}
	certificate, err := tls.X509KeyPair(c.Files["tls.crt"], c.Files["tls.key"])
	authority := x509.NewCertPool()
	if err != nil || !authority.AppendCertsFromPEM(c.Files["ca.crt"]) {
		return nil, errors.Join(fmt.Errorf("the credentials in %s need a ca.crt, and a tls.crt with its tls.key", c.Source), err)
	}
	o.ServerName, o.Host, o.Port, o.NoSigs = s.Name, s.Host, s.Port, true
	o.JetStream, o.StoreDir, o.SyncAlways = true, s.Store, true
	if s.MaxStore > 0 {
		o.JetStreamMaxStore = s.MaxStore
	}
	// The server would ping a client that is still waiting to be admitted, which the client takes for a fault.
	o.DisableShortFirstPing = true
	o.TLSConfig, o.TLSTimeout = &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS13}, tlsTimeout
	if len(s.Peers) == 0 {
		return o, nil
	}
	mutual := o.TLSConfig.Clone()
	mutual.RootCAs, mutual.ClientCAs, mutual.ClientAuth = authority, authority, tls.RequireAndVerifyClientCert
	mutual.ServerName = certificate.Leaf.DNSNames[0]
	o.Cluster = server.ClusterOpts{
		Name: "refit", Host: s.Host, Port: s.RoutePort, NoAdvertise: true,
		Username: "route", Password: c.RoutePassword(), TLSConfig: mutual, TLSTimeout: tlsTimeout,
	}
	login := url.UserPassword(o.Cluster.Username, o.Cluster.Password)
	for _, peer := range s.Peers {
		_, port, err := net.SplitHostPort(peer)
		if _, portErr := strconv.Atoi(port); err != nil || portErr != nil {
			return nil, fmt.Errorf("peer %q is no host:port", peer)
		}
		o.Routes = append(o.Routes, &url.URL{Scheme: "nats-route", Host: peer, User: login})
	}
	return o, nil
}

// PlaceOn adds the node's index in a list to the server's name and store. Peers identify a store by the server's name,
// and any pod of the StatefulSet may be scheduled on any of the nodes, so the name must follow the node.
func (s *Settings) PlaceOn(node string, nodes []string) error {
	at := slices.Index(nodes, node)
	if at < 0 {
		return fmt.Errorf("--node is %q: give one of --nodes, which are %v", node, nodes)
	}
	s.Name += "-" + strconv.Itoa(at)
	s.Store = filepath.Join(s.Store, s.Name)
	return nil
}

// fitStore caps MaxStore at three quarters of the disk space that the store could use. That includes what it already uses,
// so that a restart does not lower the limit below its size.
func (s *Settings) fitStore(freeSpace func(dir string) (int64, error)) error {
	if err := os.MkdirAll(s.Store, 0o700); err != nil {
		return fmt.Errorf("making the store (check --store): %w", err)
	}
	capacity, err := freeSpace(s.Store)
	if err != nil {
		return fmt.Errorf("measuring the disk of %s: %w", s.Store, err)
	}
	// What cannot be read, such as a volume's lost+found, is not the store's.
	_ = filepath.WalkDir(s.Store, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			if info, err := entry.Info(); err == nil {
				capacity += info.Size()
			}
		}
		return nil
	})
	if most := capacity / 4 * 3; s.MaxStore == 0 || s.MaxStore > most {
		s.MaxStore = most
	}
	return nil
}
