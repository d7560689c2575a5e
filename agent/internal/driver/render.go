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
	"slices"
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
	// noCertificates stands in for the folder of an external CA, beside which `kubeadm init` wants files that a running node lacks.
	noCertificates = "/refit/no-certificates"
)

type apiEndpoint struct {
	Address string `json:"advertiseAddress"`
	Port    int    `json:"bindPort"`
}

// ask runs a program that changes nothing, and returns its answer. It gets no proxy, so that a dry run makes what a real one will.
func (w *work) ask(ctx context.Context, env []string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*answerTime)
	defer cancel()
	cmd, err := w.host.Command(ctx, args...)
	if err != nil {
		return "", err
	}
	complaint := &lastLine{}
	cmd.Stderr, cmd.Env = complaint, append(slices.DeleteFunc(cmd.Env, isProxy), env...)
	answer, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w%s", filepath.Base(args[0]), err, complaint)
	}
	return string(answer), nil
}

// writeKubeadmConfig writes a ClusterConfiguration, with an InitConfiguration that leaves kubeadm nothing to detect.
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

// renderManifests returns the static pods that the cluster's configuration and the patches make, by component.
// `kubeadm upgrade diff` would leave out etcd and the patches, so this is a dry run of the phases that write them.
// It is the installed kubeadm that runs, so that what a new version changes is not taken for an edit.
func (k *kubeadm) renderManifests(ctx context.Context, cluster clusterConfig, options upgradeOptions) (map[string]corev1.Pod, error) {
	program := "kubeadm"
	own, err := versionOf(ctx, k.host, program)
	if behind := own.Minor() < cluster.KubernetesVersion.Minor(); behind || err != nil {
		// The installed one may not understand what a newer one has stored.
		if own = k.target; k.target.Minor() > cluster.KubernetesVersion.Minor()+1 {
			return nil, nil // the earlier hops compare them
		}
		if program, err = k.stagedProgram(ctx, k.target, "kubeadm"); err != nil {
			return nil, err
		}
	}
	if own.Minor() < dryRunMinor {
		k.say(fmt.Sprintf("the manifests are not checked for edits, which needs kubeadm 1.%d", dryRunMinor))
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
		if _, err := k.ask(ctx, []string{"KUBEADM_INIT_DRYRUN_DIR=" + folder}, args...); err != nil {
			return nil, fmt.Errorf("a dry run cannot make the manifests from kube-system/kubeadm-config and the patches: %w", err)
		}
	}
	return readRendered(folder, cluster.CertificatesDir)
}

// readRendered looks in subfolders too, where some versions of kubeadm put a dry run's files.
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
