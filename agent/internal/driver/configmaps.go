//go:build unix

package driver

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/yaml"

	"github.com/refit-k8s/refit/internal/model/version"
)

// kubeletKubeconfig exists on every node, and kubeadm grants it access to the ConfigMaps kubeadm-config and kubelet-config.
const kubeletKubeconfig = "/etc/kubernetes/kubelet.conf"

// clusterConfig is what the driver needs of kubeadm's ClusterConfiguration.
type clusterConfig struct {
	metav1.TypeMeta
	clusterImages
	KubernetesVersion version.Version `json:"kubernetesVersion"`
	CertificatesDir   string          `json:"certificatesDir"`
	FeatureGates      map[string]bool `json:"featureGates"`
	Networking        struct {
		DNSDomain     string `json:"dnsDomain"`
		ServiceSubnet string `json:"serviceSubnet"`
	} `json:"networking"`

	// fields holds the whole document, to pass back to kubeadm.
	fields map[string]json.RawMessage
}

func (k *kubeadm) clusterConfig(ctx context.Context) (clusterConfig, error) {
	config := clusterConfig{CertificatesDir: "/etc/kubernetes/pki"}
	config.Networking.DNSDomain, config.Networking.ServiceSubnet = "cluster.local", "10.96.0.0/12"
	document, err := k.configMap(ctx, "kubeadm-config", "ClusterConfiguration")
	if err != nil {
		return config, err
	}
	if err := errors.Join(json.Unmarshal(document, &config), json.Unmarshal(document, &config.fields)); err != nil {
		return config, fmt.Errorf("reading the ConfigMap kube-system/kubeadm-config: %w: correct it", err)
	}
	return config, nil
}

// configMap returns one YAML document from a ConfigMap in kube-system, as JSON. A job asks the API server once for each.
func (k *kubeadm) configMap(ctx context.Context, name, key string) ([]byte, error) {
	if k.configMaps[name] == nil {
		data, err := k.getConfigMap(ctx, name)
		if err != nil {
			return nil, fmt.Errorf("reading the ConfigMap kube-system/%s with %s, as kubeadm will: %w", name, kubeletKubeconfig, err)
		}
		k.configMaps[name] = data
	}
	document, err := yaml.YAMLToJSON([]byte(k.configMaps[name][key]))
	if err == nil && document[0] != '{' {
		err = errors.New("it holds no settings")
	}
	if err != nil {
		return nil, fmt.Errorf("reading %s in the ConfigMap kube-system/%s: %w: correct it", key, name, err)
	}
	return document, nil
}

// getConfigMap retries while the API server is unavailable, because it may be restarting between two steps of an upgrade.
func (k *kubeadm) getConfigMap(ctx context.Context, name string) (data map[string]string, err error) {
	client, err := k.nodeClient()
	if err != nil {
		return nil, err
	}
	_ = wait.PollUntilContextTimeout(ctx, time.Second, 2*queryTimeout, true, func(context.Context) (bool, error) { // keep err
		found, failed := client.ConfigMaps(metav1.NamespaceSystem).Get(ctx, name, metav1.GetOptions{})
		if err = failed; err == nil {
			data = found.Data
		}
		return err == nil || apierrors.IsNotFound(err) || apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err), nil
	})
	return data, err
}

func (k *kubeadm) nodeClient() (*corev1client.CoreV1Client, error) {
	file, err := clientcmd.LoadFromFile(k.host.Path(kubeletKubeconfig))
	if err != nil {
		return nil, err
	}
	for _, path := range clientcmd.GetConfigFileReferences(file) {
		if *path != "" && (*path)[0] != '/' {
			*path = "/etc/kubernetes/" + *path
		}
		if *path != "" {
			*path = k.host.Path(*path)
		}
	}
	config, err := clientcmd.NewNonInteractiveClientConfig(*file, "", &clientcmd.ConfigOverrides{}, nil).ClientConfig()
	if err != nil {
		return nil, err
	}
	if config.Timeout = queryTimeout; config.Proxy == nil {
		config.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil } // the agent's proxy is for downloads
	}
	return corev1client.NewForConfig(config)
}
