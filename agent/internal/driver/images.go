//go:build unix

package driver

import (
	"context"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/refit-k8s/refit/events"
)

const (
	// v1beta4Minor is the minor from which kubeadm reads version v1beta4 of its configuration.
	v1beta4Minor = 31
	pullTries    = 3
)

type imageChoice struct {
	Repository string `json:"imageRepository,omitempty"`
	Tag        string `json:"imageTag,omitempty"`
}

// clusterImages are the fields of a ClusterConfiguration that decide which images it runs.
type clusterImages struct {
	Repository string `json:"imageRepository,omitempty"`
	Etcd       struct {
		Local    *imageChoice `json:"local,omitempty"`
		External *struct {
			Endpoints []string `json:"endpoints"`
		} `json:"external,omitempty"`
	} `json:"etcd,omitzero"`
	DNS struct {
		imageChoice
		Disabled bool `json:"disabled,omitempty"`
	} `json:"dns,omitzero"`
	Proxy struct {
		Disabled bool `json:"disabled,omitempty"`
	} `json:"proxy,omitzero"`
}

// targetImages lists the images with the new kubeadm, because only it knows its versions of etcd, CoreDNS and pause.
// It passes kubeadm only the image settings, because the rest of the cluster's configuration may be too old for it to read.
func (k *kubeadm) targetImages(ctx context.Context) ([]string, error) {
	cluster, err := k.clusterConfig(ctx)
	if err != nil {
		return nil, err
	}
	program, err := k.stagedProgram(ctx, k.target, "kubeadm")
	if err != nil {
		return nil, err
	}
	kind := metav1.TypeMeta{APIVersion: "kubeadm.k8s.io/v1beta4", Kind: "ClusterConfiguration"}
	if k.target.Minor() < v1beta4Minor {
		kind.APIVersion = "kubeadm.k8s.io/v1beta3"
	}
	document, err := json.Marshal(struct {
		metav1.TypeMeta
		clusterImages
		Version string `json:"kubernetesVersion"`
	}{kind, cluster.clusterImages, "v" + k.target.String()})
	if err != nil {
		return nil, err
	}
	// Any address will do, and spares kubeadm the search for a default route.
	file := k.host.Path(k.staged(k.target, "images.yaml"))
	if err := writeKubeadmConfig(file, kind.APIVersion, document, apiEndpoint{"192.0.2.1", 6443}, upgradeOptions{}); err != nil {
		return nil, err
	}
	answer, err := k.capture(ctx, nil, program, "config", "images", "list", "--config", file)
	if err != nil {
		return nil, fmt.Errorf("listing the images of %s: %w", k.target, err)
	}
	return strings.Fields(answer), nil
}

func imageName(image string) string {
	name, _, _ := strings.Cut(path.Base(image), ":")
	return name
}

// manifestImage returns the image that a static pod will run, given the one that kubeadm chooses: a patch may name another.
func (k *kubeadm) manifestImage(options upgradeOptions, image string) string {
	component := imageName(image)
	pod, at, err := readManifest(k.host, component)
	if err != nil {
		return image
	}
	pod.Spec.Containers[at].Image = image
	document, err := json.Marshal(pod)
	if err == nil {
		document, err = k.patched(options, component, document)
	}
	// A patch that removes something cannot be applied to the manifest a second time.
	if err != nil || json.Unmarshal(document, &pod) != nil {
		return image
	}
	if at = containerOf(pod, component); at < 0 {
		return image
	}
	return pod.Spec.Containers[at].Image
}

// pullImages has the container runtime pull the images that this node will need and does not have yet.
func (k *kubeadm) pullImages(ctx context.Context, options []upgradeOptions) error {
	images, err := k.targetImages(ctx)
	if err != nil {
		return err
	}
	kubelet, err := k.kubeletSettings(ctx, options[0])
	if err != nil {
		return err
	}
	if k.isControlPlane() {
		// Add the patched images, and keep the originals: kubeadm's own preflight pulls those regardless of the patches.
		for _, image := range images {
			for _, each := range options {
				if patched := k.manifestImage(each, image); !slices.Contains(images, patched) {
					images = append(images, patched)
				}
			}
		}
	} else {
		proxy, err := k.runsKubeProxy(ctx, kubelet.runtime)
		if err != nil {
			return err
		}
		images = slices.DeleteFunc(images, func(image string) bool {
			return imageName(image) != "pause" && (imageName(image) != events.KubeProxy || !proxy)
		})
	}
	for _, image := range images {
		if err := k.pull(ctx, kubelet.imageService, image); err != nil {
			return fmt.Errorf("%s cannot be pulled: check the registry, and imageRepository in the ConfigMap kube-system/kubeadm-config, "+
				"or load the image into this node's container runtime (%w)", image, err)
		}
	}
	return nil
}

// runsKubeProxy asks the runtime whether kube-proxy runs on this node. A CNI may replace it without kubeadm's configuration saying so.
func (k *kubeadm) runsKubeProxy(ctx context.Context, endpoint string) (found bool, _ error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	const filter, labelSelector, key, value, items protowire.Number = 1, 3, 1, 2, 1
	label := slices.Concat(field(key, []byte("k8s-app")), field(value, []byte(events.KubeProxy)))
	request := field(filter, field(labelSelector, label))
	err := k.callRuntime(ctx, endpoint, "RuntimeService/ListPodSandbox", request, func(answer message) error {
		found = len(answer[items]) > 0
		return nil
	})
	if err != nil {
		return false, fmt.Errorf("asking %s whether kube-proxy runs here: %w", endpoint, err)
	}
	return found, nil
}

func (k *kubeadm) pull(ctx context.Context, endpoint, image string) error {
	ctx, cancel := context.WithTimeout(ctx, downloadTimeout)
	defer cancel()
	// Both calls take an ImageSpec, and answer with the image, in their first field.
	request, present := field(1, field(1, []byte(image))), false
	err := k.callRuntime(ctx, endpoint, "ImageService/ImageStatus", request, func(answer message) error {
		present = len(answer[1]) > 0
		return nil
	})
	if err != nil {
		return err
	}
	if present {
		k.log(image + " is present")
		return nil
	}
	for range pullTries {
		k.log("pulling " + image)
		if err = k.callRuntime(ctx, endpoint, "ImageService/PullImage", request, func(message) error { return nil }); err == nil {
			break
		}
	}
	return err
}
