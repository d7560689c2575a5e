package process

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/refit-k8s/refit/internal/kube"
)

const (
	dialTimeout = 3 * time.Second
	// headStart is how long one address is tried alone before the next is tried as well.
	headStart = 200 * time.Millisecond
	// lookupInterval limits the load on the API server while NATS is down and every agent redials.
	lookupInterval = 2 * time.Second
	lookupTimeout  = 15 * time.Second
)

// natsDialer connects to the chart's NATS at whichever address answers: a pod's hostPort, which needs neither kube-proxy nor the CNI
// on this node, the pod's IP, or the Service. It caches the pods, so it also works while the API server is down.
type natsDialer struct {
	ctx  context.Context
	find func(context.Context) ([]kube.NATSPod, error)

	mu   sync.Mutex
	pods []kube.NATSPod
	// looking is closed when the latest lookup ends. Another may start at nextLookup.
	looking    chan struct{}
	nextLookup time.Time
}

// Dial implements nats.CustomDialer. The address is the Service's.
func (d *natsDialer) Dial(_, service string) (net.Conn, error) {
	// A slow lookup goes on, and serves the next dial.
	select {
	case <-d.lookUp():
	case <-time.After(headStart):
	}
	return dialAny(d.ctx, append(d.addresses(), service))
}

func (d *natsDialer) lookUp() <-chan struct{} {
	d.mu.Lock()
	defer d.mu.Unlock()
	if time.Now().Before(d.nextLookup) {
		return d.looking
	}
	done := make(chan struct{})
	d.looking, d.nextLookup = done, time.Now().Add(lookupTimeout+lookupInterval)
	go func() {
		defer close(done)
		ctx, cancel := context.WithTimeout(d.ctx, lookupTimeout)
		defer cancel()
		pods, err := d.find(ctx)
		if err != nil && d.ctx.Err() == nil {
			zerolog.Ctx(ctx).Warn().Err(err).Msg("using the last known addresses of NATS")
		}
		d.mu.Lock()
		defer d.mu.Unlock()
		if d.nextLookup = time.Now().Add(lookupInterval); len(pods) > 0 {
			d.pods = pods
		}
	}()
	return done
}

func (d *natsDialer) addresses() (addresses []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	add := func(ip string, port int32) {
		if address := net.JoinHostPort(ip, strconv.Itoa(int(port))); ip != "" && port != 0 && !slices.Contains(addresses, address) {
			addresses = append(addresses, address)
		}
	}
	for _, at := range rand.Perm(len(d.pods)) {
		add(d.pods[at].HostIP, d.pods[at].HostPort)
		add(d.pods[at].PodIP, d.pods[at].Port)
	}
	return addresses
}

// dialAny returns the first connection that it gets. Each address starts when another has failed, or has had its head start.
func dialAny(ctx context.Context, addresses []string) (net.Conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type result struct {
		conn net.Conn
		err  error
	}
	results, returned := make(chan result), make(chan struct{})
	defer close(returned)
	dial := func(address string) {
		conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", address)
		select {
		case results <- result{conn, err}:
		case <-returned:
			if err == nil {
				_ = conn.Close()
			}
		}
	}
	var failures []error
	for started := 0; len(failures) < len(addresses); {
		var next <-chan time.Time
		if started < len(addresses) {
			go dial(addresses[started])
			started, next = started+1, time.After(headStart)
		}
		select {
		case r := <-results:
			if r.err == nil {
				return r.conn, nil
			}
			failures = append(failures, r.err)
		case <-next:
		}
	}
	return nil, errors.Join(failures...)
}
