package controlplane

import (
	"fmt"
	"net/url"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// Administrators is the group whose members may do anything.
const Administrators = "system:masters"

// WriteKubeconfig writes a kubeconfig for a user, pointing at the load balancer,
// and returns its path. A user in no group has no permissions until RBAC grants some.
func (c *ControlPlane) WriteKubeconfig(user string, groups ...string) (string, error) {
	file := c.path(url.PathEscape(user) + ".kubeconfig")
	return file, c.writeKubeconfig(file, c.balancer.Address(), user, groups...)
}

func (c *ControlPlane) writeKubeconfig(file, address, user string, groups ...string) error {
	pair, err := c.authority.user(user, groups)
	if err != nil {
		return err
	}
	const name = "refit-lab"
	err = clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{
			name: {Server: "https://" + address, CertificateAuthorityData: c.authority.certPEM},
		},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{user: {ClientCertificateData: pair.certPEM, ClientKeyData: pair.keyPEM}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: user}},
		CurrentContext: name,
	}, file)
	if err != nil {
		return fmt.Errorf("writing the kubeconfig of %s: %w", user, err)
	}
	return nil
}

// LoadKubeconfig reads exactly one kubeconfig, and lifts the client's rate limit.
func LoadKubeconfig(file string) (*rest.Config, error) {
	raw, err := clientcmd.LoadFromFile(file)
	if err != nil {
		return nil, fmt.Errorf("reading kubeconfig %s: %w", file, err)
	}
	config, err := clientcmd.NewDefaultClientConfig(*raw, nil).ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("reading kubeconfig %s: %w", file, err)
	}
	config.QPS = -1
	config.WarningHandler = rest.NoWarnings{}
	return config, nil
}
