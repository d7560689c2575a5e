//go:build unix

package agent

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	clientauthenticationv1 "k8s.io/client-go/pkg/apis/clientauthentication/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/refit-k8s/refit/agent/internal/host"
	"github.com/refit-k8s/refit/internal/kube"
)

// FindKubeconfig, in place of a path, has the kubelet's kubeconfig looked for where the distributions keep it.
const FindKubeconfig = "auto"

const (
	pluginTimeout = 30 * time.Second
	// pluginMargin is how long before its expiry a plugin's credential is replaced.
	pluginMargin = time.Minute
)

// KubeletClient returns a client with the credentials in the kubelet's kubeconfig, and the agent's own trust in servers.
// RBAC cannot confine a service account to one node's Pods, but the Node authorizer confines a kubelet to them.
func (d *Driver) KubeletClient(own *rest.Config, kubeconfig string) (*kube.Client, error) {
	t := &kubeletTransport{host: d.host, kubeconfig: kubeconfig, base: rest.AnonymousClientConfig(own)}
	if d.inPod() {
		t.servers = KubeletServers(d.host.Root)
	}
	return kube.New(&rest.Config{Host: own.Host, Transport: t})
}

// login is a kubelet's credentials.
type login struct{ token, certificate, key string }

// kubeletTransport reads the kubelet's credentials again for each request, since the kubelet rotates them.
// client-go cannot do that: the kubeconfig's paths, links and plugin are the host's, and not the pod's.
type kubeletTransport struct {
	host       host.Host
	kubeconfig string
	base       *rest.Config
	servers    []kube.Server

	mu    sync.Mutex
	login login
	next  http.RoundTripper
	// keepUntil caches a credential plugin's output, so that the plugin is not run for each request.
	keepUntil time.Time
}

func (t *kubeletTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	next, err := t.current(request.Context())
	if err != nil {
		return nil, fmt.Errorf("reading the kubelet's credentials: %w; name its kubeconfig in the chart's agent.kubeletKubeconfig, "+
			"or do without it by setting agent.readAllPods", err)
	}
	response, err := next.RoundTrip(request)
	if err == nil && response.StatusCode == http.StatusUnauthorized {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.keepUntil = time.Time{}
	}
	return response, err
}

func (t *kubeletTransport) current(ctx context.Context) (http.RoundTripper, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if time.Now().Before(t.keepUntil) {
		return t.next, nil
	}
	now, keepUntil, err := t.read(ctx)
	if err != nil {
		return nil, err
	}
	if now != t.login {
		config := rest.CopyConfig(t.base)
		config.BearerToken, config.CertData, config.KeyData = now.token, []byte(now.certificate), []byte(now.key)
		if len(t.servers) > 0 {
			if _, err := kube.WithFailover(config, t.servers, nil); err != nil {
				return nil, err
			}
		}
		next, err := rest.TransportFor(config)
		if err != nil {
			return nil, err
		}
		utilnet.CloseIdleConnectionsFor(t.next)
		t.login, t.next = now, next
	}
	t.keepUntil = keepUntil
	return t.next, nil
}

func (t *kubeletTransport) read(ctx context.Context) (_ login, keepUntil time.Time, err error) {
	path := t.kubeconfig
	if path == FindKubeconfig {
		at := slices.IndexFunc(kubeletKubeconfigs, func(path string) bool { _, found := serverIn(t.host.Path(path)); return found })
		if at < 0 {
			return login{}, keepUntil, fmt.Errorf("the host has none of %s", strings.Join(kubeletKubeconfigs, ", "))
		}
		path = kubeletKubeconfigs[at]
	}
	config, err := clientcmd.LoadFromFile(t.host.Path(path))
	if err != nil {
		return login{}, keepUntil, err
	}
	current := config.Contexts[config.CurrentContext]
	if current == nil || config.AuthInfos[current.AuthInfo] == nil {
		return login{}, keepUntil, fmt.Errorf("%s has no current user", path)
	}
	user := config.AuthInfos[current.AuthInfo]
	if user.Exec != nil {
		return t.runPlugin(ctx, user.Exec)
	}
	value := func(inline []byte, file string) string {
		if len(inline) > 0 || file == "" {
			return string(inline)
		}
		if !filepath.IsAbs(file) {
			file = filepath.Join(filepath.Dir(path), file)
		}
		text, readErr := os.ReadFile(t.host.Path(file))
		err = cmp.Or(err, readErr)
		return string(text)
	}
	found := login{
		token:       strings.TrimSpace(value([]byte(user.Token), user.TokenFile)),
		certificate: value(user.ClientCertificateData, user.ClientCertificate), key: value(user.ClientKeyData, user.ClientKey),
	}
	if err == nil && found == (login{}) {
		err = fmt.Errorf("%s has no certificate, token or plugin", path)
	}
	return found, keepUntil, err
}

// runPlugin runs a credential plugin on the host, as the kubelet would.
func (t *kubeletTransport) runPlugin(ctx context.Context, plugin *clientcmdapi.ExecConfig) (_ login, keepUntil time.Time, err error) {
	ctx, cancel := context.WithTimeout(ctx, pluginTimeout)
	defer cancel()
	cmd, err := t.host.Command(ctx, append([]string{plugin.Command}, plugin.Args...)...)
	if err != nil {
		return login{}, keepUntil, err
	}
	const info = `KUBERNETES_EXEC_INFO={"apiVersion":%q,"kind":"ExecCredential","spec":{"interactive":false}}`
	cmd.Env = append(cmd.Env, "HOME=/root", fmt.Sprintf(info, plugin.APIVersion))
	for _, variable := range plugin.Env {
		cmd.Env = append(cmd.Env, variable.Name+"="+variable.Value)
	}
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return login{}, keepUntil, fmt.Errorf("running %s: %w: %.300s", plugin.Command, err, bytes.TrimSpace(stderr.Bytes()))
	}
	var answer clientauthenticationv1.ExecCredential
	if json.Unmarshal(out, &answer) != nil || answer.Status == nil || answer.Status.Token+answer.Status.ClientKeyData == "" {
		return login{}, keepUntil, errors.New(plugin.Command + " printed no credential")
	}
	if keepUntil = time.Now().Add(time.Hour); answer.Status.ExpirationTimestamp != nil {
		keepUntil = answer.Status.ExpirationTimestamp.Add(-pluginMargin)
	}
	return login{answer.Status.Token, answer.Status.ClientCertificateData, answer.Status.ClientKeyData}, keepUntil, nil
}

// kubeletKubeconfigs are where the distributions keep the kubelet's kubeconfig.
var kubeletKubeconfigs = []string{
	"/etc/kubernetes/kubelet.conf", // kubeadm
	"/var/lib/rancher/k3s/agent/kubelet.kubeconfig",
	"/var/lib/rancher/rke2/agent/kubelet.kubeconfig",
	"/var/lib/kubelet/kubeconfig", // EKS, GKE, AKS, kOps, OpenShift
	"/var/lib/k0s/kubelet.conf",
	"/etc/kubernetes/kubeconfig-kubelet", // Talos
	"/etc/kubernetes/kubelet/kubeconfig", // Bottlerocket
	"/var/snap/microk8s/current/credentials/kubelet.config",
}

// KubeletServers returns the API addresses in the kubelet's kubeconfigs on a host that is mounted at hostRoot.
// They need no kube-proxy, CNI or cluster DNS. A file that cannot be read is skipped.
func KubeletServers(hostRoot string) (servers []kube.Server) {
	if hostRoot == "" {
		return nil // on the host itself, --kubeconfig names the server
	}
	for _, path := range kubeletKubeconfigs {
		if server, found := serverIn(filepath.Join(hostRoot, path)); found && !slices.Contains(servers, server) {
			servers = append(servers, server)
		}
	}
	return servers
}

func serverIn(path string) (_ kube.Server, found bool) {
	config, err := clientcmd.LoadFromFile(path)
	if err != nil {
		return kube.Server{}, false
	}
	current := config.Contexts[config.CurrentContext]
	if current == nil || config.Clusters[current.Cluster] == nil {
		return kube.Server{}, false
	}
	cluster := config.Clusters[current.Cluster]
	address, err := url.Parse(cluster.Server)
	if err != nil || address.Scheme != "https" || (address.Path != "" && address.Path != "/") {
		return kube.Server{}, false
	}
	return kube.Server{Address: address.Host, Name: cluster.TLSServerName}, true
}
