//go:build unix

package driver

import (
	"strings"
	"testing"
)

func (m *machine) hasImages(names ...string) {
	m.Helper()
	m.holds("/runtime/images", "images.example/"+strings.Join(names, "\nimages.example/")+"\n")
}

func TestStagePullsWhatEachHopWillRun(t *testing.T) {
	m := newWorker(t, fromFolder)
	m.does(stage, "1.34.3")
	m.does(stage, "1.35.0")
	m.hasImages("kube-proxy:v1.34.3", "pause:3.10", "kube-proxy:v1.35.0")

	m = newWorker(t, fromFolder)
	m.remove("/runtime/pods/k8s-app=kube-proxy")
	m.does(stage, "1.34.3")
	m.hasImages("pause:3.10")

	m = newControlPlane(t)
	m.write("/patches/etcd.yaml", "spec: {containers: [{name: etcd, image: 'images.example/etcd:3.5.30'}]}")
	m.driver.Settings.NodeArgs = []string{"--patches=/patches"}
	m.does(stage, "1.34.3")
	m.hasImages("kube-apiserver:v1.34.3", "kube-proxy:v1.34.3", "pause:3.10", "etcd:3.5.21-0", "etcd:3.5.30")
}

func TestARegistrysOutageStopsTheStageUnlessTheImagesArePresent(t *testing.T) {
	m := newWorker(t, fromFolder)
	m.write("/runtime/outage", "")
	m.fails(m.run(stage, "1.34.3", false), "images: images.example/kube-proxy:v1.34.3 cannot be pulled", `connection refused "50%"`)
	m.write("/runtime/images", "images.example/kube-proxy:v1.34.3\nimages.example/pause:3.10\n")
	m.does(stage, "1.34.3")
	m.driver.Settings.SkipChecks = []string{"images"}
	m.does(stage, "1.35.0")
}

func TestTheTargetsKubeadmIsToldOnlyWhatDecidesTheImages(t *testing.T) {
	const chosen = `dns:
  disabled: true
  imageTag: v1.11.1
etcd:
  local:
    imageRepository: other.example
    imageTag: 3.5.26-0
imageRepository: images.example
kind: ClusterConfiguration
kubernetesVersion: v1.35.0
proxy:
  disabled: true
`
	m := newWorker(t, fromFolder)
	m.write(clusterMap, "apiVersion: kubeadm.k8s.io/v1beta3\nfeatureGates: {Removed: true}\n"+
		strings.Replace(chosen, "1.35.0", "1.33.4", 1))
	m.does(stage, "1.35.0")
	if _, given, _ := strings.Cut(m.read("/given-to-config"), "---\n"); given != "apiVersion: kubeadm.k8s.io/v1beta4\n"+chosen {
		t.Errorf("it was given\n%s", given)
	}
}
