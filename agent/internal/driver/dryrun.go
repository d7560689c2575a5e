//go:build unix

package driver

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/refit-k8s/refit/agent/internal/host"
	"github.com/refit-k8s/refit/events"
)

const (
	endpointAnnotation = "kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint"
	// dryRunMinor is the minor from which the phases of `kubeadm init` have --dry-run.
	dryRunMinor = 26
	// noCertificates replaces the certificates folder in a dry run if the CA is external.
	// With the real folder, `kubeadm init` would require files that a running node does not have.
	noCertificates = "/refit/no-certificates"
)

type apiEndpoint struct {
	Address string `json:"advertiseAddress"`
	Port    int    `json:"bindPort"`
}

// writeKubeadmConfig writes a ClusterConfiguration, with an InitConfiguration that is complete enough for kubeadm to detect nothing.
func writeKubeadmConfig(path, apiVersion string, cluster []byte, endpoint apiEndpoint, options upgradeOptions) error {
	node, err := yaml.Marshal(struct {
		metav1.TypeMeta
		Endpoint     apiEndpoint       `json:"localAPIEndpoint"`
		Registration map[string]string `json:"nodeRegistration"`
		Patches      patchesOption     `json:"patches,omitzero"`
	}{
		metav1.TypeMeta{APIVersion: apiVersion, Kind: "InitConfiguration"},
		endpoint, map[string]string{"name": "node", "criSocket": defaultRuntime}, options.Patches,
	})
	if err != nil {
		return err
	}
	if cluster, err = yaml.JSONToYAML(cluster); err != nil {
		return err
	}
	return host.Write(path, 0o600, string(node)+"---\n"+string(cluster))
}

// localEndpoint reads the API server's address where kubeadm does, in an annotation.
func (k *kubeadm) localEndpoint() (apiEndpoint, error) {
	pod, _, err := readManifest(k.host, events.APIServer)
	if err != nil {
		return apiEndpoint{}, err
	}
	address, port, _ := net.SplitHostPort(pod.Annotations[endpointAnnotation])
	number, err := strconv.Atoi(port)
	if err != nil {
		return apiEndpoint{}, fmt.Errorf("%s has no address and port in the annotation %s: put them back",
			manifestOf(events.APIServer), endpointAnnotation)
	}
	return apiEndpoint{address, number}, nil
}

// renderManifests returns, by component, the static pods that kubeadm would generate from the cluster's configuration and the patches.
// It dry-runs the phases that write them, because `kubeadm upgrade diff` leaves out etcd and the patches.
// It uses the installed kubeadm, so that a new version's changes are not mistaken for hand edits.
func (k *kubeadm) renderManifests(ctx context.Context, cluster clusterConfig, options upgradeOptions) (map[string]corev1.Pod, error) {
	program := "kubeadm"
	own, err := versionOf(ctx, k.host, program)
	if behind := own.Minor() < cluster.KubernetesVersion.Minor(); behind || err != nil {
		// Use the new kubeadm after all, because the installed one may not understand a configuration that a newer one has stored.
		if own = k.target; k.target.Minor() > cluster.KubernetesVersion.Minor()+1 {
			return nil, nil // staging the earlier hops makes this comparison
		}
		if program, err = k.stagedProgram(ctx, k.target, "kubeadm"); err != nil {
			return nil, err
		}
	}
	if own.Minor() < dryRunMinor {
		k.logf("the manifests are not checked for edits, which needs kubeadm 1.%d", dryRunMinor)
		return nil, nil
	}
	endpoint, err := k.localEndpoint()
	if err != nil {
		return nil, err
	}
	cluster.fields["kubernetesVersion"] = json.RawMessage(strconv.Quote("v" + own.Release().String()))
	if !k.host.Has(cluster.CertificatesDir + "/ca.key") {
		cluster.fields["certificatesDir"] = json.RawMessage(strconv.Quote(noCertificates))
	}
	document, err := json.Marshal(cluster.fields)
	if err != nil {
		return nil, err
	}
	folder := k.host.Path(k.state("dry-run"))
	defer func() { _ = os.RemoveAll(folder) }() // the next run clears it too
	config := filepath.Join(folder, "config")
	if err := cmp.Or(os.RemoveAll(folder), writeKubeadmConfig(config, cluster.APIVersion, document, endpoint, options)); err != nil {
		return nil, err
	}
	phases := [][2]string{{phaseControlPlane, "all"}}
	if options.upgradesEtcd() && cluster.Etcd.External == nil && k.host.Has(manifestOf(events.Etcd)) {
		phases = append(phases, [2]string{"etcd", "local"})
	}
	for _, phase := range phases {
		args := []string{program, "init", "phase", phase[0], phase[1], "--dry-run", "--config", config}
		if _, err := k.capture(ctx, []string{"KUBEADM_INIT_DRYRUN_DIR=" + folder}, args...); err != nil {
			return nil, fmt.Errorf("a dry run cannot make the manifests from kube-system/kubeadm-config and the patches: %w", err)
		}
	}
	return readRendered(folder, cluster.CertificatesDir)
}

// readRendered reads a dry run's manifests. Some versions of kubeadm put them in a subfolder.
func readRendered(folder, certificates string) (map[string]corev1.Pod, error) {
	pods := map[string]corev1.Pod{}
	err := filepath.WalkDir(folder, func(path string, _ fs.DirEntry, err error) error {
		component, isManifest := strings.CutSuffix(filepath.Base(path), ".yaml")
		if err != nil || !isManifest {
			return err
		}
		var pod corev1.Pod
		text, err := os.ReadFile(path)
		err = cmp.Or(err, yaml.Unmarshal([]byte(strings.ReplaceAll(string(text), noCertificates, filepath.Clean(certificates))), &pod))
		pods[component] = pod
		return err
	})
	if _, found := pods[events.APIServer]; err == nil && !found {
		err = errors.New("kubeadm's dry run wrote no manifest for the API server")
	}
	return pods, err
}
