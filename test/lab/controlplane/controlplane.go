// Package controlplane runs a real Kubernetes control plane as plain processes
// on loopback: one etcd, any number of instances (an API server with its own
// controller-manager and scheduler), and a load balancer in front.
package controlplane

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/refit-k8s/refit/test/lab/audit"
	"github.com/refit-k8s/refit/test/lab/binaries"
	"github.com/refit-k8s/refit/test/lab/process"
)

// Config describes a control plane.
type Config struct {
	Dir       string // for keys, kubeconfigs and etcd's data
	LogDir    string
	Etcd      string // the program
	Release   binaries.Release
	Instances []string      // one name each
	NodeGrace time.Duration // how long a silent node stays Ready
}

// ControlPlane is a running control plane.
type ControlPlane struct {
	config    Config
	authority *authority
	probes    *http.Client
	etcd      *process.Process
	etcdURL   string
	instances []*Instance
	balancer  *process.Balancer
}

// Start returns once every component of every instance is ready.
func Start(ctx context.Context, config Config) (*ControlPlane, error) {
	c := &ControlPlane{config: config}
	if err := c.start(ctx); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *ControlPlane) start(ctx context.Context) (err error) {
	if err := c.writeFiles(); err != nil {
		return fmt.Errorf("preparing the control plane in %s: %w", c.config.Dir, err)
	}
	if err := c.startEtcd(ctx); err != nil {
		return err
	}
	for _, name := range c.config.Instances {
		instance, err := c.newInstance(name)
		if err != nil {
			return err
		}
		c.instances = append(c.instances, instance)
	}
	if c.balancer, err = process.StartBalancer(c.readyAddresses); err != nil {
		return err
	}
	// Start one API server first, because several would race to initialise an empty etcd.
	if err := c.instances[0].start(ctx, []string{APIServer}); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, instance := range c.instances {
		group.Go(func() error { return instance.Start(ctx) })
	}
	return group.Wait()
}

func (c *ControlPlane) writeFiles() (err error) {
	if c.authority, err = newAuthority(); err != nil {
		return err
	}
	serving, err := c.authority.serving()
	if err != nil {
		return err
	}
	tokenSigner, err := c.authority.user("service-accounts", nil)
	if err != nil {
		return err
	}
	roots := x509.NewCertPool()
	roots.AddCert(c.authority.certificate)
	c.probes = &http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}
	for name, content := range map[string][]byte{
		caFile:          c.authority.certPEM,
		caKeyFile:       c.authority.keyPEM,
		servingCertFile: serving.certPEM,
		servingKeyFile:  serving.keyPEM,
		tokenKeyFile:    tokenSigner.keyPEM,
		auditPolicyFile: []byte(audit.Policy),
	} {
		if err := os.WriteFile(c.path(name), content, 0o600); err != nil {
			return err
		}
	}
	return nil
}

// Instance returns the instance of that name, or nil.
func (c *ControlPlane) Instance(name string) *Instance {
	for _, instance := range c.instances {
		if instance.name == name {
			return instance
		}
	}
	return nil
}

// Instances returns every instance, in the order of Config.Instances.
func (c *ControlPlane) Instances() []*Instance { return c.instances }

// Audit returns the mutating requests that all API servers have answered so far.
func (c *ControlPlane) Audit() ([]audit.Entry, error) {
	var files []string
	for _, instance := range c.instances {
		files = append(files, instance.auditLog())
	}
	return audit.Read(files...)
}

// Close kills every process.
func (c *ControlPlane) Close() {
	if c.balancer != nil {
		c.balancer.Close()
	}
	for _, instance := range c.instances {
		for _, name := range Components {
			instance.components[name].stop(0)
		}
	}
	if c.etcd != nil {
		c.etcd.Kill()
	}
}

func (c *ControlPlane) readyAddresses() []string {
	var addresses []string
	for _, instance := range c.instances {
		if instance.State(APIServer).Ready {
			addresses = append(addresses, instance.Address())
		}
	}
	return addresses
}

func (c *ControlPlane) path(name string) string { return filepath.Join(c.config.Dir, name) }

func (c *ControlPlane) logPath(name string) string {
	return filepath.Join(c.config.LogDir, name+".log")
}
