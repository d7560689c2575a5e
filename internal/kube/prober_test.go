package kube

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"github.com/refit-k8s/refit/internal/model/cluster"
)

// simulatedPlane makes API servers that answer fixed texts, under one authority.
type simulatedPlane struct {
	t         *testing.T
	authority []byte
	pair      tls.Certificate
}

func newSimulatedPlane(t *testing.T) simulatedPlane {
	chain, key, err := cert.GenerateSelfSignedCertKey("kubernetes.default.svc", []net.IP{net.IPv4(127, 0, 0, 1)}, nil)
	if err != nil {
		t.Fatal(err)
	}
	pair, err := tls.X509KeyPair(chain, key)
	if err != nil {
		t.Fatal(err)
	}
	return simulatedPlane{t, chain, pair}
}

// serve returns the address of a server that forbids every path but those given.
func (p simulatedPlane) serve(answers map[string]string) string {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if text, ok := answers[r.URL.Path]; ok {
			_, _ = io.WriteString(w, text)
		} else {
			w.WriteHeader(http.StatusForbidden)
		}
	}))
	server.TLS, server.Config.ErrorLog = &tls.Config{Certificates: []tls.Certificate{p.pair}}, log.New(io.Discard, "", 0)
	server.StartTLS()
	p.t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func (p simulatedPlane) prober(front string, byNode map[string]string) *Prober {
	client, err := New(&rest.Config{Host: "https://" + front, TLSClientConfig: rest.TLSClientConfig{CAData: p.authority}})
	if err != nil {
		p.t.Fatal(err)
	}
	return client.NewProber(func() map[string]string { return byNode })
}

func answersOf(servers *cluster.APIServers) (all []string) {
	for _, i := range servers.Instances {
		all = append(all, strings.TrimSpace(fmt.Sprint(i.Node, " ", i.Version, " ", i.Emulates)))
	}
	return all
}

const (
	levelVersion     = `{"gitVersion": "v1.34.3", "minor": "34+", "emulationMajor": "1", "emulationMinor": "34"}`
	deprecatedMetric = `apiserver_requested_deprecated_apis{group=%q,removed_release=%q,resource=%q,subresource="",version="v1beta1"} 1` +
		"\n"
)

func TestEachInstanceIsAskedForItsVersionAndItsDeprecatedCalls(t *testing.T) {
	p := newSimulatedPlane(t)
	front := p.serve(map[string]string{
		"/version": levelVersion, "/metrics": "# none\n" + fmt.Sprintf(deprecatedMetric, "", "", "neverremoved"),
	})
	prober := p.prober(front, map[string]string{
		"a": front,
		"b": p.serve(map[string]string{"/version": `{"gitVersion": "v1.33.4", "minor": "33"}`,
			"/metrics": fmt.Sprintf(deprecatedMetric, "shop.example", "1.35", "things")}),
		"c": p.serve(map[string]string{"/version": strings.Replace(levelVersion, `"34"`, `"33"`, 1), "/metrics": ""}),
		"d": p.serve(nil),
	})
	answers := []string{"a v1.34.3", "b v1.33.4", "c v1.34.3 1.33", "d"}
	if got, want := answersOf(prober.Versions(t.Context())), answers; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	got := prober.Deprecations(t.Context())
	if want := []cluster.DeprecatedAPI{{Resource: "things.v1beta1.shop.example", RemovedIn: "1.35"}}; !slices.Equal(got.APIs, want) ||
		got.Unchecked == "" {
		t.Errorf("got %+v, want %+v and word of the instance that refused", got, want)
	}
}

func TestOneAnswerThroughTheLoadBalancerDoesNotStandForAll(t *testing.T) {
	p := newSimulatedPlane(t)
	answers := map[string]string{"/version": levelVersion, "/metrics": ""}
	front, stranger := p.serve(answers), newSimulatedPlane(t).serve(answers)
	prober := p.prober(front, map[string]string{"a": stranger, "b": stranger})
	if got := answersOf(prober.Versions(t.Context())); len(got) > 0 {
		t.Errorf("got %q, want none, so that the pods are believed", got)
	}
	if got := prober.Deprecations(t.Context()).Unchecked; !strings.Contains(got, "only one of 2 API servers") {
		t.Errorf("what is unchecked is %q", got)
	}

	managed := p.prober(front, nil)
	if got := answersOf(managed.Versions(t.Context())); !slices.Equal(got, []string{"v1.34.3"}) ||
		managed.Deprecations(t.Context()).Unchecked != "" {
		t.Errorf("with no instance known: got %q, and %+v", got, managed.Deprecations(t.Context()))
	}
}
