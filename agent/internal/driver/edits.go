//go:build unix

package driver

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// This file implements the preflight check for hand edits. It finds the settings in a node's current files that kubeadm
// would drop when it regenerates them from the cluster's ConfigMaps and the patches. Settings that it would add do not matter.

// maxListed is how many characters of lost settings an error lists, so that the fix still fits in a command's result.
const maxListed = 1100

// notAnEdit matches the settings of a manifest that can differ although nobody edited them. They depend on the version of kubeadm
// that wrote it (etcd's may be several upgrades old), on how the node joined, or on which folders the host had.
var notAnEdit = regexp.MustCompile(`^(` + strings.Join([]string{
	`(image|imagePullPolicy|\w+Probe\.httpGet\..*|startupProbe\.failureThreshold|ports\[probe-port\]\..*): .*`,
	`(spec\.volumes|volumeMounts)\[(etc-pki[a-z-]*|(etc|usr-share|usr-local-share)-ca-certificates|flexvolume-dir)\]\..*`,
	`spec\.priority(ClassName)?: .*|resources\.requests\.ephemeral-storage: 100Mi`,
	`--(name|initial-cluster|initial-cluster-state)=.*|--cluster-signing-(cert|key)-file=`,
	`--(experimental-)?watch-progress-notify-interval=5s|--experimental-initial-corrupt-check=true`,
	`--feature-gates=InitialCorruptCheck=true|--snapshot-count=10000`,
}, "|") + `)$`)

// kubeletZero matches the zero values that mean "not set", which one version of kubeadm writes and another leaves out.
// For other settings, such as failSwapOn, false and 0 are choices.
var kubeletZero = regexp.MustCompile(`^(.*: 0s|logging\..*: (0|false)|(readOnlyPort|podsPerCore|evictionMaxPodGracePeriod): 0|` +
	`(serverTLSBootstrap|protectKernelDefaults|enableContentionProfiling|kernelMemcgNotification|runOnce): false)$`)

// envValue finds a variable's value, which may hold a password and so stays out of the log.
var envValue = regexp.MustCompile(`(env\[.*?\])\.value: (?s:.*)`)

// noEditsLost fails if kubeadm would drop a setting. It logs all such settings, and lists in the error as many as fit.
func (k *kubeadm) noEditsLost(ctx context.Context, options upgradeOptions) error {
	lost := map[string][]string{}
	var fixes []string
	if k.isControlPlane() && options.runs(phaseControlPlane) {
		if err := k.lostFromManifests(ctx, options, lost); err != nil {
			return err
		}
		if len(lost) > 0 {
			fixes = append(fixes, "kubeadm-config (extraArgs, extraVolumes, extraEnvs)")
		}
	}
	settings, err := k.lostFromKubelet(ctx, options)
	if err != nil {
		return err
	}
	if len(settings) > 0 {
		lost[filepath.Join(kubeletDir, kubeletConfig)], fixes = settings, append(fixes, "kubelet-config")
	}
	if len(lost) == 0 {
		return nil
	}
	var files []string
	for _, file := range slices.Sorted(maps.Keys(lost)) {
		k.log("kubeadm would drop from " + file + ":\n  " + strings.Join(lost[file], "\n  "))
		files = append(files, "from "+file+": "+strings.Join(lost[file], ", "))
	}
	list := strings.Join(files, "; and ")
	if len(list) > maxListed {
		list = fmt.Sprintf("%.*s… (the command's output lists them all)", maxListed, list)
	}
	return fmt.Errorf("kubeadm would drop, %s. To keep them, put them in the ConfigMap %s in kube-system, "+
		"or in patches that applyArgs and nodeArgs name. To let them go, add %s to skipChecks",
		list, strings.Join(fixes, " or "), checkEdits)
}

func (k *kubeadm) lostFromManifests(ctx context.Context, options upgradeOptions, lost map[string][]string) error {
	cluster, err := k.clusterConfig(ctx)
	if err != nil {
		return err
	}
	rendered, err := k.renderManifests(ctx, cluster, options)
	if err != nil {
		return err
	}
	for component, next := range rendered {
		now, _, err := readManifest(k.host, component)
		if err != nil {
			return err
		}
		kept := podSettings(next, component)
		for _, line := range podSettings(now, component) {
			// A dry run makes no users for the control plane to run as.
			rootless := cluster.FeatureGates["RootlessControlPlane"] && strings.Contains(line, "securityContext.")
			if !slices.Contains(kept, line) && !notAnEdit.MatchString(line) && !rootless {
				path := manifestOf(component)
				lost[path] = append(lost[path], envValue.ReplaceAllString(line, "$1"))
			}
		}
	}
	return nil
}

func (k *kubeadm) lostFromKubelet(ctx context.Context, options upgradeOptions) (lost []string, _ error) {
	now, err := k.localKubeletConfig(kubeletConfig)
	next, unread := k.nextKubeletConfig(ctx, options)
	if err != nil || unread != nil {
		return nil, errors.Join(err, unread)
	}
	kept := flatten("", next)
	for _, line := range flatten("", now) {
		key, value, _ := strings.Cut(line, ": ")
		set := slices.ContainsFunc(kept, func(other string) bool { return strings.HasPrefix(other, key+": ") })
		switch {
		case slices.Contains(kept, line), key == "apiVersion", key == "kind":
		case kubeletZero.MatchString(line) && (!set || value == "0s" || strings.HasPrefix(key, "logging.")):
		case value == `""` && key != "resolvConf":
		case line == "resolvConf: /run/systemd/resolve/resolv.conf" && !set: // kubeadm adds it wherever systemd-resolved runs
		case key == "containerRuntimeEndpoint" && (k.host.Has(filepath.Join(kubeletDir, kubeletInstanceConfig)) ||
			k.kubeletFlags()["container-runtime-endpoint"] != ""): // either overrides the file
		default:
			lost = append(lost, line)
		}
	}
	return lost, nil
}

// podSettings lists a static pod's settings: the component's flags, its container's other fields, and the rest of the pod.
func podSettings(pod corev1.Pod, component string) (lines []string) {
	if at := containerOf(pod, component); at >= 0 {
		container := pod.Spec.Containers[at]
		pod.Spec.Containers = slices.Delete(slices.Clone(pod.Spec.Containers), at, at+1)
		lines = staticPod(container).flags()
		container.Command, container.Args = nil, nil
		document, _ := json.Marshal(container) // it came from JSON
		lines = append(lines, flatten("", document)...)
	}
	document, _ := json.Marshal(pod)
	return append(lines, flatten("", document)...)
}

// flatten lists a JSON document as lines of "path: value". A list item's path has its name, if any, and never its position.
func flatten(path string, document json.RawMessage) (lines []string) {
	var object map[string]json.RawMessage
	if json.Unmarshal(document, &object) == nil { // null too
		for _, key := range slices.Sorted(maps.Keys(object)) {
			if key != "name" || !strings.HasSuffix(path, "]") {
				lines = append(lines, flatten(strings.TrimPrefix(path+"."+key, "."), object[key])...)
			}
		}
		return lines
	}
	var items []json.RawMessage
	if json.Unmarshal(document, &items) == nil {
		for _, item := range items {
			var named struct{ Name string }
			if json.Unmarshal(item, &named) == nil && named.Name != "" {
				lines = append(lines, flatten(path+"["+named.Name+"]", item)...)
			} else {
				lines = append(lines, flatten(path, item)...)
			}
		}
		return lines
	}
	value := string(document)
	if text := ""; json.Unmarshal(document, &text) == nil && text != "" {
		value = text
	}
	if duration, err := time.ParseDuration(value); err == nil && value != "0" {
		value = duration.String() // kubeadm rewrites 5m as 5m0s
	}
	return []string{path + ": " + value}
}
