// Package tunnel finds an installed Refit, and reaches its NATS server through the API server.
package tunnel

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"strconv"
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
	patience = 15 * time.Second
	natsPort = "4222"
	// urlKey, in a role's Secret, names a NATS server that is not the chart's own.
	urlKey = "url"
)

// Installation is how to connect to an installed Refit.
type Installation struct {
	URL     string
	Role    auth.Role
	Options []nats.Option
}

// Find returns nil if no Refit is installed, or the client may read neither the operators' Secret nor the viewers'.
// The namespace comes from the cluster's lock, which only those who may write to kube-system can set.
func Find(ctx context.Context, client *kube.Client) (*Installation, error) {
	namespace := client.InstalledIn(ctx)
	if namespace == "" {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for _, role := range []auth.Role{auth.Operator, auth.Viewer} {
		secret, err := client.CoreV1().Secrets(namespace).Get(ctx, "refit-"+string(role), metav1.GetOptions{})
		if apierrors.IsForbidden(err) || apierrors.IsNotFound(err) {
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("reading the credentials of the Refit in namespace %s: %w", namespace, err)
		}
		found := &Installation{URL: string(secret.Data[urlKey]), Role: role}
		found.Options, err = (&auth.Credentials{Source: "Secret " + namespace + "/" + secret.Name, Files: secret.Data}).Options()
		if found.URL == "" {
			found.URL = "nats://refit-nats." + namespace + ":" + natsPort
			d := &dialer{client: client, namespace: namespace, secret: secret.Name}
			d.credentials.Store(&auth.Credentials{Files: secret.Data})
			found.Options = append(found.Options, nats.SetCustomDialer(d), nats.SkipHostLookup(), nats.Timeout(patience))
			found.Options = append(found.Options, auth.Latest(d.credentials.Load))
		}
		return found, err
	}
	return nil, nil
}

// dialer forwards a port of a NATS pod. Each dial chooses afresh, so a reconnect outlives the pod and the API server.
type dialer struct {
	client    *kube.Client
	namespace string
	// secret is read again into credentials at each dial, so a reconnect also outlives their rotation.
	secret      string
	credentials atomic.Pointer[auth.Credentials]
}

func (d *dialer) Dial(_, _ string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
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

func (d *dialer) forward(ctx context.Context, pod kube.NATSPod) (net.Conn, error) {
	transport, upgrader, err := spdy.RoundTripperFor(d.client.Config)
	if err != nil {
		return nil, err
	}
	address := d.client.CoreV1().RESTClient().Post().Namespace(d.namespace).Resource("pods").Name(pod.Name).SubResource("portforward").URL()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address.String(), nil)
	if err != nil {
		return nil, err
	}
	connection, _, err := spdy.Negotiate(upgrader, &http.Client{Transport: transport}, request, portforward.PortForwardProtocolV1Name)
	if err != nil {
		return nil, err
	}
	open := func(kind string) (io.ReadWriteCloser, error) {
		header := http.Header{}
		header.Set(corev1.StreamType, kind)
		header.Set(corev1.PortHeader, strconv.Itoa(int(pod.Port)))
		header.Set(corev1.PortForwardRequestIDHeader, "0")
		return connection.CreateStream(header)
	}
	trouble, troubleErr := open(corev1.StreamTypeError)
	data, err := open(corev1.StreamTypeData)
	if err = errors.Join(troubleErr, err); err != nil {
		return nil, errors.Join(err, connection.Close())
	}
	// A stream has no deadlines, and a pipe has. The end of any direction is the connection's.
	near, far := net.Pipe()
	pump := func(to io.Writer, from io.Reader) {
		_, _ = io.Copy(to, from)
		_, _ = far.Close(), connection.Close()
	}
	go pump(data, far)
	go pump(far, data)
	go pump(io.Discard, trouble)
	return near, nil
}
