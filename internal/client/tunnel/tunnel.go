// Package tunnel finds an installed Refit, and reaches its NATS server through the API server.
package tunnel

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"

	"github.com/refit-k8s/refit/internal/kube"
	"github.com/refit-k8s/refit/internal/nats/auth"
)

const (
	timeout  = 15 * time.Second
	loopback = "127.0.0.1"
	// urlKey, in a role's Secret, names a NATS server that is not the chart's own.
	urlKey = "url"
)

// ErrCannotTell means that the API server did not say whether Refit is installed.
var ErrCannotTell = errors.New("so Refit cannot tell whether it is installed there")

// Installation is how to connect to an installed Refit.
type Installation struct {
	URL     string
	Role    auth.Role
	Options []nats.Option
	// Discovered is set if it was found through the kubeconfig, and not named by the user.
	Discovered bool
}

// At returns the installation at a URL. Its credentials are in a folder, unless that is "".
func At(url, folder string) (*Installation, error) {
	if folder == "" {
		return &Installation{URL: url}, nil
	}
	c, err := auth.Load(folder)
	if err == nil {
		err = c.Require(auth.Operator, auth.Viewer)
	}
	if err != nil {
		return nil, err
	}
	options, err := c.Options()
	return &Installation{URL: url, Role: c.Role(), Options: options}, err
}

// Find returns nil if no Refit is installed, or the client may read neither the Secret refit-operator nor refit-viewer.
// The namespace comes from an annotation on the Lease kube-system/refit, which only those who may write to kube-system can set.
func Find(ctx context.Context, client *kube.Client) (*Installation, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	namespace, err := client.InstalledIn(ctx)
	if apierrors.IsUnauthorized(err) {
		const refused = "the API server at %s refuses the kubeconfig's credentials, %w: log in again"
		return nil, fmt.Errorf(refused, client.Config.Host, ErrCannotTell)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot reach the API server at %s, %w: %w", client.Config.Host, ErrCannotTell, err)
	}
	if namespace == "" {
		return nil, nil
	}
	secret, role, err := readCredentials(ctx, client, namespace)
	if secret == nil {
		return nil, err
	}
	found := &Installation{URL: string(secret.Data[urlKey]), Role: role, Discovered: true}
	found.Options, err = (&auth.Credentials{Source: "Secret " + namespace + "/" + secret.Name, Files: secret.Data}).Options()
	if found.URL != "" {
		return found, err
	}
	// The Lease and the Secrets outlast helm uninstall, and the Service does not.
	if _, err := client.CoreV1().Services(namespace).Get(ctx, "refit-nats", metav1.GetOptions{}); apierrors.IsNotFound(err) {
		return nil, nil
	}
	found.URL = "nats://refit-nats." + namespace + ":4222"
	d := &dialer{client: client, namespace: namespace, secret: secret.Name}
	d.credentials.Store(&auth.Credentials{Files: secret.Data})
	found.Options = append(found.Options, nats.SetCustomDialer(d), nats.SkipHostLookup(), nats.Timeout(timeout))
	found.Options = append(found.Options, auth.Latest(d.credentials.Load))
	return found, err
}

// readCredentials returns the operator's Secret, or else the viewer's, or nil if the client may read neither.
func readCredentials(ctx context.Context, client *kube.Client, namespace string) (*corev1.Secret, auth.Role, error) {
	secrets := client.CoreV1().Secrets(namespace)
	operator, operatorErr := secrets.Get(ctx, "refit-operator", metav1.GetOptions{})
	if operatorErr == nil {
		return operator, auth.Operator, nil
	}
	viewer, viewerErr := secrets.Get(ctx, "refit-viewer", metav1.GetOptions{})
	for _, err := range []error{operatorErr, viewerErr} {
		if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err) {
			return nil, "", fmt.Errorf("reading the credentials of the Refit in namespace %s: %w", namespace, err)
		}
	}
	if apierrors.IsNotFound(operatorErr) && !apierrors.IsNotFound(viewerErr) {
		return nil, "", fmt.Errorf("the installed Refit lacks its Secret %s/refit-operator: run helm upgrade, which restores it", namespace)
	}
	if viewerErr != nil {
		return nil, "", nil
	}
	return viewer, auth.Viewer, nil
}

// dialer forwards a port of a NATS pod. nats.go calls it for each reconnect, and each call picks a pod again,
// so the connection survives a restart of the pod or of the API server.
type dialer struct {
	client    *kube.Client
	namespace string
	// secret is read again into credentials at each dial, so that a reconnect also survives their rotation.
	secret      string
	credentials atomic.Pointer[auth.Credentials]
}

func (d *dialer) Dial(_, _ string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	if secret, err := d.client.CoreV1().Secrets(d.namespace).Get(ctx, d.secret, metav1.GetOptions{}); err == nil {
		d.credentials.Store(&auth.Credentials{Files: secret.Data})
	}
	pods, err := d.client.NATSPods(ctx, d.namespace)
	if err != nil {
		return nil, err
	}
	if len(pods) == 0 {
		return nil, fmt.Errorf("no NATS pod is running: see kubectl -n %s get pods", d.namespace)
	}
	pod := pods[rand.IntN(len(pods))]
	conn, err := d.forward(ctx, pod)
	if err != nil {
		return nil, fmt.Errorf("forwarding a port of pod %s/%s: %w", d.namespace, pod.Name, err)
	}
	return conn, nil
}

// forward does what kubectl port-forward does, and connects to the local port. Closing the connection ends the forwarding.
func (d *dialer) forward(ctx context.Context, pod kube.NATSPod) (net.Conn, error) {
	transport, upgrader, err := spdy.RoundTripperFor(d.client.Config)
	if err != nil {
		return nil, err
	}
	url := d.client.CoreV1().RESTClient().Post().Namespace(d.namespace).Resource("pods").Name(pod.Name).SubResource("portforward").URL()
	apiServer := spdy.NewDialer(upgrader, &http.Client{Transport: transport}, http.MethodPost, url)
	forwarding, stop := context.WithCancelCause(context.Background())
	defer context.AfterFunc(ctx, func() { stop(ctx.Err()) })() // the deadline applies only until this function returns
	ready, ports := make(chan struct{}), []string{fmt.Sprint(":", pod.Port)}
	forwarder, err := portforward.NewOnAddressesWithContext(forwarding, apiServer, []string{loopback}, ports, ready, nil, nil)
	if err != nil {
		return nil, err
	}
	go func() { stop(forwarder.ForwardPorts()) }()
	select {
	case <-forwarding.Done():
		return nil, context.Cause(forwarding)
	case <-ready:
	}
	bound, _ := forwarder.GetPorts() // it fails only before ready
	conn, err := net.Dial("tcp", fmt.Sprint(loopback, ":", bound[0].Local))
	if err != nil {
		stop(err)
		return nil, err
	}
	return &forwardedConn{conn, stop}, nil
}

// forwardedConn is used by pointer, because nats.go compares connections, and comparing a func field panics.
type forwardedConn struct {
	net.Conn
	stop context.CancelCauseFunc
}

func (c *forwardedConn) Close() error {
	defer c.stop(nil)
	return c.Conn.Close()
}
