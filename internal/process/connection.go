package process

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/refit-k8s/refit/internal/kube"
	"github.com/refit-k8s/refit/internal/nats/auth"
	"github.com/refit-k8s/refit/internal/nats/conn"
	"github.com/refit-k8s/refit/internal/process/health"
)

// connection holds a program's flags and state for connecting to NATS and to the API server.
type connection struct {
	Program
	nats, credentials, kubeconfig, http string
	// natsNamespace, if set, has the chart's NATS pods. apiEndpoints are addresses behind the kubernetes Service.
	natsNamespace string
	apiEndpoints  []kube.Server

	env        Env
	options    []nats.Option
	agentLogin *auth.AgentLogin
}

func (c *connection) loadCredentials() (err error) {
	if c.credentials == "" {
		return nil
	}
	if c.env.Credentials, err = auth.Load(c.credentials); err != nil {
		return err
	}
	var keyErr error
	if c.Node == nil {
		c.options, err = c.env.Credentials.Options()
		role := auth.Role(strings.TrimPrefix(c.Name, "refit-"))
		if c.env.Credentials.Role() == auth.Services || role == auth.Orchestrator {
			c.env.SigningKey, keyErr = c.env.Credentials.SigningKey()
		}
		return cmp.Or(c.env.Credentials.Require(role, auth.Services), err, keyErr)
	}
	c.agentLogin = c.env.Credentials.AgentLogin(*c.Node)
	c.options, err = c.agentLogin.Options()
	c.env.VerifyingKey, keyErr = c.env.Credentials.VerifyingKey()
	return cmp.Or(c.env.Credentials.Require(auth.Agent), err, keyErr)
}

// openCluster creates the API client. In a pod it can fail over to addresses that need neither the kubernetes Service nor kube-proxy.
func (c *connection) openCluster(ctx context.Context) error {
	config, err := clientcmd.BuildConfigFromFlags("", c.kubeconfig)
	if err != nil {
		return fmt.Errorf("finding the cluster (give --kubeconfig): %w", err)
	}
	var preferred []kube.Server
	if c.APIServers != nil && c.kubeconfig == "" {
		preferred = c.APIServers()
	}
	var failover *kube.Failover
	if c.kubeconfig == "" || len(c.apiEndpoints) > 0 {
		if failover, err = kube.WithFailover(config, preferred, c.apiEndpoints); err != nil {
			return err
		}
	}
	if c.env.Kube, err = kube.New(config); err == nil && failover != nil && len(preferred) == 0 {
		go failover.FollowEndpoints(ctx, c.env.Kube)
	}
	return err
}

// open retries until NATS answers. Exiting instead would put the pod into CrashLoopBackOff just after its node has rebooted.
func (c *connection) open(ctx context.Context) error {
	err := c.openCluster(ctx)
	if err != nil {
		return err
	}
	var connected atomic.Pointer[nats.Conn]
	isConnected := func() bool { return connected.Load() != nil && connected.Load().IsConnected() }
	health.BoolGauge("refit_nats_connected", "1 while this process is connected to NATS.", isConnected)
	err = health.Serve(ctx, c.Name, c.http, func() error {
		switch {
		case !isConnected():
			return errors.New("not connected to NATS")
		case c.Ready != nil:
			return c.Ready()
		}
		return nil
	})
	if err != nil {
		return err
	}
	log := zerolog.Ctx(ctx)
	options := append(c.options, nats.IgnoreAuthErrorAbort(), nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
		log.Warn().Err(err).Msg("NATS refused something")
	}))
	if c.Node != nil {
		options = append(options, nats.PingInterval(10*time.Second)) // there may be thousands of agents
	}
	if c.natsNamespace != "" {
		find := func(ctx context.Context) ([]kube.NATSPod, error) { return c.env.Kube.NATSPods(ctx, c.natsNamespace) }
		options = append(options, nats.SetCustomDialer(&natsDialer{ctx: ctx, find: find}), nats.SkipHostLookup())
	}
	for wait := 50 * time.Millisecond; ; wait = min(2*wait, 3*time.Second) {
		if c.env.NATS, err = conn.Dial(c.nats, c.Name, options...); err == nil {
			break
		}
		log.Warn().Err(err).Msg("trying again")
		if err := conn.Sleep(ctx, wait); err != nil {
			return err
		}
	}
	if connected.Store(c.env.NATS); c.agentLogin != nil {
		go c.agentLogin.Keep(ctx, c.env.NATS)
	}
	return nil
}
