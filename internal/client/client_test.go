package client

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/client/embedded"
	"github.com/refit-k8s/refit/internal/client/exit"
	"github.com/refit-k8s/refit/internal/client/tunnel"
	"github.com/refit-k8s/refit/internal/history/status"
	"github.com/refit-k8s/refit/internal/kube"
	"github.com/refit-k8s/refit/internal/nats/conn"
	"github.com/refit-k8s/refit/test/apitest"
	"github.com/refit-k8s/refit/test/natstest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func statusOf(err error) exit.Status {
	e, _ := errors.AsType[exit.Error](err)
	return e.Status
}

// newClient returns a client with a state folder of its own, and no cluster.
func newClient(t *testing.T) *Client {
	return &Client{
		Kube:     func() (*kube.Client, error) { return nil, errors.New("there is no cluster") },
		StateDir: t.TempDir(), Notify: t.Logf, Progress: func(*status.Rollout, events.Event) {},
	}
}

// installed returns a session on a NATS server with an empty log and no services.
func installed(t *testing.T) (context.Context, *Session) {
	ctx, server, c := natstest.Context(t), natstest.Start(t), newClient(t)
	_, err := conn.Setup(ctx, server.Connect(), conn.Options{})
	must(t, err)
	c.Installed = &tunnel.Installation{URL: server.URL()}
	s, err := c.Attach(ctx)
	must(t, err)
	t.Cleanup(s.Close)
	return ctx, s
}

// withCluster returns a client of a read-only API server that has the node w-1, with a pod that has no controller.
func withCluster(t *testing.T) *Client {
	objects := apitest.Start(t)
	objects.Put(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "w-1", UID: "w-1"}, Status: corev1.NodeStatus{
		NodeInfo:   corev1.NodeSystemInfo{KubeletVersion: "v1.34.3"},
		Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
	}})
	bare := metav1.ObjectMeta{Namespace: "shop", Name: "bare", UID: "bare"}
	objects.Put(&corev1.Pod{ObjectMeta: bare, Spec: corev1.PodSpec{NodeName: "w-1"}})
	target, err := url.Parse(objects.URL)
	must(t, err)
	answers := map[string]string{
		"version": `{"gitVersion": "v1.34.3"}`, "apis": `{"kind": "APIGroupList", "apiVersion": "v1"}`,
		"poddisruptionbudgets": `{"kind": "PodDisruptionBudgetList", "apiVersion": "policy/v1"}`,
		"selfsubjectaccessreviews": `{"kind": "SelfSubjectAccessReview", "apiVersion": "authorization.k8s.io/v1",
			"status": {"allowed": true}}`,
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch resource := path.Base(r.URL.Path); {
		case answers[resource] != "" && !r.URL.Query().Has("watch"):
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprint(w, answers[resource])
		case answers[resource] != "" || resource == "nodes" || resource == "pods" || resource == "leases":
			httputil.NewSingleHostReverseProxy(target).ServeHTTP(w, r)
		default:
			http.NotFound(w, r)
		}
	}))
	t.Cleanup(func() { server.CloseClientConnections(); server.Close() })
	c := newClient(t)
	c.Kube, c.NoLock = func() (*kube.Client, error) { return kube.New(&rest.Config{Host: server.URL}) }, true
	return c
}

func TestAnEmbeddedRunReportsTheOrchestratorsRefusalAndLeavesItsLog(t *testing.T) {
	ctx, c := natstest.Context(t), withCluster(t)
	p, err := c.Prepare(ctx, Request{Spec: events.Spec{Kind: events.KindDrain, Nodes: []string{"w-1"}}})
	must(t, err)
	run, err := c.Start(ctx, p)
	must(t, err)
	r, err := run.Follow(ctx)
	run.Close()
	if must(t, err); exit.Of(r) != exit.Blocked || r.Result.Findings[0].Object != "shop/bare" {
		t.Errorf("the drain ended with %+v", r.Result)
	}
	s, err := c.Open(ctx)
	must(t, err)
	defer s.Close()
	if latest, err := s.Pick(ctx, ""); err != nil || latest.ID != run.ID || !s.Embedded() {
		t.Errorf("the folder's latest rollout is %+v: %v", latest, err)
	}
}

// A release that named the folder otherwise would lose the logs of earlier ones.
func TestTheStateFolderIsNamedForTheAPIServersAddress(t *testing.T) {
	c := newClient(t)
	c.Kube = func() (*kube.Client, error) { return kube.New(&rest.Config{Host: "https://api.example"}) }
	if dir, err := c.logDir(); err != nil || dir != filepath.Join(c.StateDir, "cluster-e91cdb47052c") {
		t.Errorf("got %s, %v", dir, err)
	}
}

func TestARequestThatCannotStartHasAResult(t *testing.T) {
	ctx, c, manual := natstest.Context(t), withCluster(t), []events.Task{{Kind: events.CommandManual}}
	for want, spec := range map[events.Outcome]events.Spec{
		events.Refused:   {Kind: events.KindMaintain, Nodes: []string{"w-1"}, Work: manual},
		events.Invalid:   {Kind: events.KindDrain, Nodes: []string{"w-9"}},
		events.Succeeded: {Kind: events.KindDrain, Selector: "pool=none"},
	} {
		p, err := c.Prepare(ctx, Request{Spec: spec})
		if must(t, err); p.Result == nil || p.Result.Outcome != want || statusOf(p.Err()) != exit.OfOutcome(want) {
			t.Errorf("%+v: got %+v, want %s", spec, p.Result, want)
		} else if _, err := c.Start(ctx, p); err == nil {
			t.Errorf("%+v was started", spec)
		}
	}
}

func TestThisMachinesLogDoesNotPassForThatOfAnUnreachableCluster(t *testing.T) {
	ctx, c := natstest.Context(t), newClient(t)
	earlier, err := embedded.Start(ctx, filepath.Join(c.StateDir, "cluster-x"))
	must(t, err)
	earlier.Close()

	c.Unreachable = tunnel.ErrCannotTell
	if _, err := c.Open(ctx); statusOf(err) != exit.Unknown || !strings.Contains(fmt.Sprint(err), "--no-lock") {
		t.Fatalf("got status %d and %v, want the advice to add --no-lock", statusOf(err), err)
	}
	c.Unreachable = nil // as --no-lock leaves it
	s, err := c.Open(ctx)
	must(t, err)
	s.Close()
}
