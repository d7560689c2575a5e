package tunnel

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"path"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"

	"github.com/refit-k8s/refit/internal/kube"
	"github.com/refit-k8s/refit/internal/nats/conn"
	"github.com/refit-k8s/refit/test/natstest"
)

const natsPods = `{"kind": "PodList", "apiVersion": "v1",
	"items": [{"metadata": {"name": "nats-0"}, "spec": {"containers": [{}]}, "status": {"phase": "Running"}}]}`

// apiServer lists one NATS pod, and forwards its port to an address. It sends each forwarding connection on a channel.
func apiServer(t *testing.T, address string, opened chan<- httpstream.Connection) *kube.Client {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /api/v1/namespaces/refit/pods", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, natsPods)
	})
	mux.HandleFunc("POST /api/v1/namespaces/refit/pods/nats-0/portforward", func(w http.ResponseWriter, r *http.Request) {
		if _, err := httpstream.Handshake(r, w, []string{portforward.PortForwardProtocolV1Name}); err != nil {
			return
		}
		opened <- spdy.NewResponseUpgrader().UpgradeResponse(w, r, func(stream httpstream.Stream, answered <-chan struct{}) error {
			if stream.Headers().Get(corev1.StreamType) != corev1.StreamTypeData {
				return nil
			}
			pod, err := net.Dial("tcp", address)
			if err == nil {
				go func() { <-answered; _, _ = io.Copy(stream, pod) }()
				go func() { _, _ = io.Copy(pod, stream); pod.Close() }()
			}
			return err
		})
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	client, err := kube.New(&rest.Config{Host: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	return client
}

func TestALostPortForwardIsOpenedAgainAndEndsWithTheConnection(t *testing.T) {
	ctx, opened := natstest.Context(t), make(chan httpstream.Connection, 8)
	server, _ := url.Parse(natstest.Start(t).URL())
	d := &dialer{client: apiServer(t, server.Host, opened), namespace: "refit", secret: "absent"}
	reconnected := make(chan bool, 8)
	nc, err := conn.Dial(server.String(), "test", nats.SetCustomDialer(d), nats.Timeout(timeout),
		nats.ReconnectHandler(func(*nats.Conn) { reconnected <- true }))
	if err != nil {
		t.Fatal(err)
	}
	defer nc.Close()
	await := func(what string, done <-chan bool) {
		select {
		case <-done:
		case <-ctx.Done():
			t.Fatalf("gave up waiting for %s", what)
		}
	}
	(<-opened).Close()
	await("the reconnect", reconnected)
	if err := nc.Flush(); err != nil {
		t.Fatal(err)
	}
	nc.Close()
	await("the forwarding to end", (<-opened).CloseChan())
}

func TestForwardedConnectionsCanBeCompared(t *testing.T) {
	server, _ := url.Parse(natstest.Start(t).URL())
	d := &dialer{client: apiServer(t, server.Host, make(chan httpstream.Connection, 2)), namespace: "refit", secret: "absent"}
	var dialed [2]net.Conn
	for i := range dialed {
		var err error
		if dialed[i], err = d.Dial("", ""); err != nil {
			t.Fatal(err)
		}
		defer dialed[i].Close()
	}
	if dialed[0] == dialed[1] { // as nats.go does after a reconnect
		t.Error("two dials gave one connection")
	}
}

func TestFindSaysThatCredentialsAreRefused(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) }))
	defer server.Close()
	client, err := kube.New(&rest.Config{Host: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	if _, err := Find(t.Context(), client); !strings.Contains(fmt.Sprint(err), "refuses the kubeconfig's credentials") {
		t.Errorf("got %v", err)
	}
}

func TestFindTellsAMissingSecretFromNoInstallation(t *testing.T) {
	const lease = `{"kind": "Lease", "apiVersion": "coordination.k8s.io/v1", "metadata": {"annotations": {"refit.dev/namespace": "ns"}}}`
	for name, c := range map[string]struct {
		statuses map[string]int // by the object's name. Any other is not found
		want     string
	}{
		"an operator, after the Secret was deleted": {map[string]int{"refit-viewer": http.StatusForbidden}, "run helm upgrade"},
		"an admin, after the Secret was deleted":    {map[string]int{"refit-viewer": http.StatusOK}, "ns/refit-operator"},
		"after the namespace was deleted":           {},
		"after helm uninstall":                      {map[string]int{"refit-operator": http.StatusOK}, ""},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			switch status, exists := c.statuses[path.Base(r.URL.Path)]; {
			case strings.Contains(r.URL.Path, "/leases/"):
				fmt.Fprint(w, lease)
			case !exists:
				w.WriteHeader(http.StatusNotFound)
			default:
				w.WriteHeader(status)
				fmt.Fprint(w, `{"kind": "Secret", "apiVersion": "v1"}`)
			}
		}))
		defer server.Close()
		client, err := kube.New(&rest.Config{Host: server.URL})
		if err != nil {
			t.Fatal(err)
		}
		found, err := Find(t.Context(), client)
		if found != nil || (err == nil) != (c.want == "") || !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%s: found %v, with error %v, want %q", name, found, err, c.want)
		}
	}
}
