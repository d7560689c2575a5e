//go:build unix

package driver

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/refit-k8s/refit/agent/internal/host"
	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/version"
)

var controlPlanePods = []string{events.APIServer, events.ControllerManager, events.Scheduler, events.Etcd}

func manifestOf(component string) string { return "/etc/kubernetes/manifests/" + component + ".yaml" }

func releaseOfImage(image string) version.Version {
	return version.Read(version.OfImage(image)).Release()
}

// staticPod is a control-plane component's container, from its static pod manifest.
type staticPod corev1.Container

func containerOf(pod corev1.Pod, component string) int {
	return slices.IndexFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Name == component })
}

// readManifest returns a component's static pod, and the index of its container.
func readManifest(h host.Host, component string) (pod corev1.Pod, at int, _ error) {
	text, err := os.ReadFile(h.Path(manifestOf(component)))
	if err == nil {
		err = yaml.Unmarshal(text, &pod)
	}
	if err != nil {
		return pod, 0, fmt.Errorf("reading %s: %w", manifestOf(component), err)
	}
	if at = containerOf(pod, component); at < 0 {
		return pod, 0, fmt.Errorf("%s has no container named %s", manifestOf(component), component)
	}
	return pod, at, nil
}

func readStaticPod(h host.Host, component string) (staticPod, error) {
	pod, at, err := readManifest(h, component)
	if err != nil {
		return staticPod{}, err
	}
	return staticPod(pod.Spec.Containers[at]), nil
}

// flags returns the command line, with each flag spelled as kubeadm does: --name=value.
func (p staticPod) flags() (words []string) {
	args := slices.Concat(p.Command, p.Args)
	for at := 0; at < len(args); at++ {
		switch arg := args[at]; {
		case !strings.HasPrefix(arg, "--") || strings.Contains(arg, "="):
			words = append(words, arg)
		case at+1 < len(args) && !strings.HasPrefix(args[at+1], "-"):
			at++
			words = append(words, arg+"="+args[at])
		default:
			words = append(words, arg+"=true")
		}
	}
	return words
}

func (p staticPod) flag(name string) (value string) {
	for _, arg := range p.flags() {
		if given, is := strings.CutPrefix(arg, "--"+name+"="); is {
			value = given
		}
	}
	return value
}

// withEtcd adds to the configured expectations that etcd runs the version in its manifest, as kubeadm last wrote it.
// kubeadm's default version would be wrong if the cluster pins etcd's image, or does not let kubeadm upgrade it.
func withEtcd(h host.Host, expect map[string]map[string]string) map[string]map[string]string {
	api, _ := readStaticPod(h, events.APIServer) // a manifest that cannot be read has no version
	member, _ := readStaticPod(h, events.Etcd)
	kubernetes, etcd := releaseOfImage(api.Image), releaseOfImage(member.Image)
	if !kubernetes.Exact() || !etcd.Exact() {
		return expect
	}
	all, own := map[string]map[string]string{}, map[string]string{events.Etcd: etcd.String()}
	for key, components := range expect {
		if _, stated := components[events.Etcd]; stated && kubernetes.Reached(version.Read(key)) {
			return expect
		}
		all[key] = components
	}
	maps.Copy(own, expect[kubernetes.String()])
	all[kubernetes.String()] = own
	return all
}
