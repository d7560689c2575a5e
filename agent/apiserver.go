//go:build unix

package agent

import (
	"net/url"
	"path/filepath"
	"slices"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/refit-k8s/refit/internal/kube"
)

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
