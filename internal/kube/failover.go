package kube

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
)

// connectTimeout is short because a Service that kube-proxy has not set up drops packets, and never refuses them.
const connectTimeout = 3 * time.Second

// apiServerName is in the certificate of every API server.
const apiServerName = "kubernetes.default.svc"

// Server is one address of the cluster's API.
type Server struct {
	// Address is a host:port.
	Address string
	// Name is the name in the server's certificate, if that is not the host.
	Name string
}

// Endpoint returns the API server at an address behind the kubernetes Service.
func Endpoint(address string) Server { return Server{Address: address, Name: apiServerName} }

// Failover sends a client's requests to whichever address of the API accepts a connection, and keeps using it until it fails.
// Every server must have a certificate from the client's own authority. It is safe for concurrent use.
type Failover struct {
	config    *rest.Config
	own       Server
	preferred []Server

	mu         sync.Mutex
	fallbacks  []Server
	last       Server
	transports map[Server]http.RoundTripper
}

// WithFailover makes the clients of a config try the preferred servers, then the config's own, and then the fallbacks.
func WithFailover(config *rest.Config, preferred, fallbacks []Server) (*Failover, error) {
	own, err := url.Parse(config.Host)
	if err != nil || own.Scheme != "https" || config.Insecure {
		return nil, fmt.Errorf("--api-endpoint needs verified TLS to %s: give the kubeconfig an https server and its CA", config.Host)
	}
	f := &Failover{
		config: rest.CopyConfig(config), own: Server{own.Host, config.ServerName},
		preferred: preferred, fallbacks: fallbacks, transports: map[Server]http.RoundTripper{},
	}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return failoverTransport{f, next} })
	return f, nil
}

// FollowEndpoints keeps the fallbacks equal to the addresses behind the kubernetes Service, until the context ends.
func (f *Failover) FollowEndpoints(ctx context.Context, client *Client) {
	wait.UntilWithContext(ctx, func(ctx context.Context) { f.learn(ctx, client) }, time.Minute)
}

// learn updates the fallbacks once. It keeps the old ones if the API does not answer.
func (f *Failover) learn(ctx context.Context, c *Client) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if addresses, _ := c.apiServerAddresses(ctx); len(addresses) > 0 {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.fallbacks = nil
		for _, address := range addresses {
			f.fallbacks = append(f.fallbacks, Endpoint(address))
		}
	}
}

// apiServerAddresses returns the host:port of each endpoint of the kubernetes Service.
func (c *Client) apiServerAddresses(ctx context.Context) (addresses []string, _ error) {
	slice, err := c.DiscoveryV1().EndpointSlices(metav1.NamespaceDefault).Get(ctx, "kubernetes", metav1.GetOptions{})
	if err != nil || len(slice.Ports) == 0 || slice.Ports[0].Port == nil {
		return nil, err
	}
	for _, endpoint := range slice.Endpoints {
		if len(endpoint.Addresses) > 0 { // any further address is of the same server
			addresses = append(addresses, net.JoinHostPort(endpoint.Addresses[0], strconv.Itoa(int(*slice.Ports[0].Port))))
		}
	}
	return addresses, nil
}

// order returns the servers to try, starting with the last that worked.
func (f *Failover) order() []Server {
	f.mu.Lock()
	defer f.mu.Unlock()
	all := slices.Concat(f.preferred, []Server{f.own}, f.fallbacks)
	if at := slices.Index(all, f.last); at > 0 {
		all = slices.Insert(slices.Delete(all, at, at+1), 0, f.last)
	}
	return all
}

// startWith sets the server that the next request tries first.
func (f *Failover) startWith(s Server) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.last = s
}

func (f *Failover) transport(s Server) (_ http.RoundTripper, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.transports[s] == nil {
		dialer := &net.Dialer{Timeout: connectTimeout, KeepAlive: 30 * time.Second}
		config := &rest.Config{TLSClientConfig: f.config.TLSClientConfig, Proxy: f.config.Proxy, Dial: dialer.DialContext}
		config.ServerName = s.Name
		f.transports[s], err = rest.TransportFor(config)
	}
	return f.transports[s], err
}

type failoverTransport struct {
	*Failover
	next http.RoundTripper
}

// RoundTrip moves to the next server only while the request has had no connection, so that none is carried out twice.
func (t failoverTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Host != t.own.Address {
		return t.next.RoundTrip(request) // a Prober's request is for one particular instance
	}
	var failures []error
	servers := t.order()
	for at, s := range servers {
		response, connected, err := t.try(request, s)
		if connected {
			t.startWith(s)
			return response, err
		}
		failures = append(failures, fmt.Errorf("at %s: %w", s.Address, err))
		if request.Context().Err() != nil {
			// Otherwise requests with short deadlines would never get past a silent address.
			t.startWith(servers[(at+1)%len(servers)])
			break
		}
	}
	return nil, errors.Join(failures...)
}

func (t failoverTransport) try(request *http.Request, s Server) (_ *http.Response, connected bool, err error) {
	transport, err := t.transport(s)
	if err != nil {
		return nil, false, err
	}
	var got atomic.Bool
	attempt := request.Clone(httptrace.WithClientTrace(request.Context(), &httptrace.ClientTrace{
		GotConn: func(httptrace.GotConnInfo) { got.Store(true) },
	}))
	attempt.URL.Host, attempt.Host = s.Address, s.Address
	if request.GetBody != nil {
		if attempt.Body, err = request.GetBody(); err != nil {
			return nil, false, err
		}
	}
	response, err := transport.RoundTrip(attempt)
	return response, err == nil || got.Load(), err
}
