//go:build unix

package driver

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	"sigs.k8s.io/yaml"
)

// The kubelet's files that kubeadm writes.
const (
	kubeletDir            = "/var/lib/kubelet"
	kubeletConfig         = "config.yaml"
	kubeletInstanceConfig = "instance-config.yaml"
	kubeletFlags          = "kubeadm-flags.env"
)

const defaultRuntime = "unix:///run/containerd/containerd.sock"

// kubeletDefaults are what kubeadm sets wherever the ConfigMap does not.
const kubeletDefaults = `{
	"staticPodPath": "/etc/kubernetes/manifests", "cgroupDriver": "systemd", "rotateCertificates": true,
	"healthzBindAddress": "127.0.0.1", "healthzPort": 10248, "clusterDNS": [%q], "clusterDomain": %q,
	"authentication": {"anonymous": {"enabled": false}, "webhook": {"enabled": true}, "x509": {"clientCAFile": %q}},
	"authorization": {"mode": "Webhook"}
}`

// kubeletSettings are those that decide whether a new kubelet will start.
type kubeletSettings struct {
	toleratesSwap, toleratesCgroupV1 bool
	runtime, imageService            string
}

var kubeletFlag = regexp.MustCompile(
	`--(fail-swap-on|fail-cgroupv1|container-runtime-endpoint|image-service-endpoint|config-dir)[= ]([^\s"']+)`)

// kubeletFlags reads the flags that the checks need, from the unit's drop-ins and the files that kubeadm's drop-in names.
func (k *kubeadm) kubeletFlags() map[string]string {
	files, _ := filepath.Glob(k.host.Path("/etc/systemd/system/kubelet.service.d") + "/*.conf")
	for _, path := range []string{filepath.Join(kubeletDir, kubeletFlags), "/etc/default/kubelet", "/etc/sysconfig/kubelet"} {
		files = append(files, k.host.Path(path))
	}
	flags := map[string]string{}
	for _, file := range files {
		text, _ := os.ReadFile(file) // each is optional
		for line := range strings.Lines(string(text)) {
			line, _, _ = strings.Cut(line, "#")
			for _, flag := range kubeletFlag.FindAllStringSubmatch(line, -1) {
				flags[flag[1]] = flag[2]
			}
		}
	}
	return flags
}

// localKubeletConfig returns one of the kubelet's files as JSON.
func (k *kubeadm) localKubeletConfig(name string) ([]byte, error) {
	path := filepath.Join(kubeletDir, name)
	text, err := os.ReadFile(k.host.Path(path))
	if err == nil {
		text, err = yaml.YAMLToJSON(text)
	}
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w: check that kubeadm set up this node", path, err)
	}
	return text, nil
}

// nextKubeletConfig returns, as JSON, the config.yaml that kubeadm will write.
func (k *kubeadm) nextKubeletConfig(ctx context.Context, options upgradeOptions) ([]byte, error) {
	if local, err := k.localKubeletConfig(kubeletConfig); err != nil || !options.runs(phaseKubeletConfig) {
		return local, err
	}
	cluster, err := k.clusterConfig(ctx)
	if err != nil {
		return nil, err
	}
	document, err := k.configMap(ctx, "kubelet-config", "kubelet")
	if err != nil {
		return nil, err
	}
	// The cluster's DNS has the tenth address of the first range for Services.
	first, _, _ := strings.Cut(cluster.Networking.ServiceSubnet, ",")
	services, _ := netip.ParsePrefix(strings.TrimSpace(first)) // kubeadm has checked it
	dns := services.Masked().Addr()
	for range 10 {
		dns = dns.Next()
	}
	defaults := fmt.Appendf(nil, kubeletDefaults, dns, cluster.Networking.DNSDomain, filepath.Join(cluster.CertificatesDir, "ca.crt"))
	if document, err = jsonpatch.MergePatch(defaults, document); err != nil {
		return nil, err
	}
	return k.patched(options, kubeletTarget, document)
}

// kubeletSettings returns the settings that the kubelet will have once kubeadm has run. Each source overrides those before it.
func (k *kubeadm) kubeletSettings(ctx context.Context, options upgradeOptions) (kubeletSettings, error) {
	file := struct {
		FailSwapOn   bool   `json:"failSwapOn"`
		FailCgroupV1 bool   `json:"failCgroupV1"`
		Runtime      string `json:"containerRuntimeEndpoint"`
		ImageService string `json:"imageServiceEndpoint"`
	}{FailSwapOn: true, FailCgroupV1: true}
	document, err := k.nextKubeletConfig(ctx, options)
	if err != nil {
		return kubeletSettings{}, err
	}
	if err := json.Unmarshal(document, &file); err != nil {
		return kubeletSettings{}, fmt.Errorf("reading the kubelet's configuration from kube-system/kubelet-config and the patches: %w", err)
	}
	flags, overrides := k.kubeletFlags(), []string{k.host.Path(filepath.Join(kubeletDir, kubeletInstanceConfig))}
	if folder := flags["config-dir"]; folder != "" {
		dropIns, _ := filepath.Glob(k.host.Path(folder) + "/*.conf")
		overrides = append(overrides, dropIns...)
	}
	for _, path := range overrides {
		text, _ := os.ReadFile(path) // each is optional
		if err := yaml.Unmarshal(text, &file); err != nil {
			return kubeletSettings{}, fmt.Errorf("reading %s: %w: correct it", path, err)
		}
	}
	tolerates := func(flag string, fails bool) bool { return flags[flag] == "false" || (flags[flag] == "" && !fails) }
	runtime := cmp.Or(flags["container-runtime-endpoint"], file.Runtime, defaultRuntime)
	return kubeletSettings{
		toleratesSwap: tolerates("fail-swap-on", file.FailSwapOn), toleratesCgroupV1: tolerates("fail-cgroupv1", file.FailCgroupV1),
		runtime: runtime, imageService: cmp.Or(flags["image-service-endpoint"], file.ImageService, runtime),
	}, nil
}
