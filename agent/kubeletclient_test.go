//go:build unix

package agent

import (
	"crypto/tls"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"github.com/refit-k8s/refit/agent/internal/host"
)

func TestPodsAreReadWithTheKubeletsCredentials(t *testing.T) {
	// The server answers with who is asking.
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for _, c := range r.TLS.PeerCertificates[:min(1, len(r.TLS.PeerCertificates))] {
			fmt.Fprint(w, c.DNSNames[0])
		}
		fmt.Fprint(w, r.Header.Get("Authorization"))
	}))
	server.TLS = &tls.Config{ClientAuth: tls.RequestClientCert}
	server.StartTLS()
	defer server.Close()
	own := &rest.Config{Host: server.URL, BearerToken: "the agent's own"}
	own.CAData = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})

	root := t.TempDir()
	write := func(path, text string) {
		must(t, os.MkdirAll(filepath.Dir(root+path), 0o700))
		must(t, os.WriteFile(root+path, []byte(text), 0o700))
	}
	user := func(fields string) {
		write("/etc/kubernetes/kubelet.conf",
			"{apiVersion: v1, kind: Config, current-context: node, users: [{name: node, user: {"+fields+"}}],"+
				"contexts: [{name: node, context: {cluster: c, user: node}}], clusters: [{name: c, cluster: {server: '"+server.URL+"'}}]}")
	}
	client, err := (&Driver{host: host.Host{Root: root}}).KubeletClient(own, FindKubeconfig)
	must(t, err)
	want := func(text string) {
		t.Helper()
		got, err := client.Discovery().RESTClient().Get().AbsPath("/").DoRaw(t.Context())
		if string(got) != text && (err == nil || !strings.Contains(err.Error(), text)) {
			t.Errorf("got %q and %v, want %q", got, err, text)
		}
	}
	want("the host has none of /etc/kubernetes/kubelet.conf")
	want("agent.kubeletKubeconfig")

	// The kubelet rotates its certificate by moving an absolute link.
	const link = "/var/lib/kubelet/pki/kubelet-client-current.pem"
	user("client-certificate: " + link + ", client-key: " + link)
	for _, name := range []string{"first", "second"} {
		certificate, key, err := cert.GenerateSelfSignedCertKey(name, nil, nil)
		must(t, err)
		write("/var/lib/kubelet/pki/"+name+".pem", string(certificate)+string(key))
		must(t, os.RemoveAll(root+link))
		must(t, os.Symlink("/var/lib/kubelet/pki/"+name+".pem", root+link))
		want(name)
	}
	write("/etc/kubernetes/token", "from-a-file\n")
	user("tokenFile: token")
	want("Bearer from-a-file")
	user("")
	want("has no certificate, token or plugin")

	user("exec: {apiVersion: client.authentication.k8s.io/v1beta1, command: plugin, args: [node], env: [{name: REGION, value: north}]}")
	write("/usr/bin/plugin", "#!/bin/sh\necho 'no role' >&2; exit 1")
	want("running plugin: exit status 1: no role")
	write("/usr/bin/plugin", "#!/bin/sh\n"+`printf '{"status":{"token":"%s-%s"}}' "$1" "$REGION"`)
	want("Bearer node-north")
	must(t, os.Remove(root+"/usr/bin/plugin"))
	want("Bearer node-north")
}
