package main

import (
	"context"
	"errors"
	"log"
	"strings"

	"github.com/refit-k8s/refit/test/lab/binaries"
)

// release is a Kubernetes version, with the tag of the pause image that its kubeadm asks for.
type release struct{ version, pause string }

// releases are what the repositories and the registry offer. Every guest starts at the first.
var releases = []release{{"1.32.3", "3.10"}, {"1.33.4", "3.10"}, {"1.34.3", "3.10.1"}}

// etcdVersions are what kubeadm 1.33.4 asks for, a patch from which the move to 3.6 is safe, and what kubeadm 1.34.3 asks for.
var etcdVersions = []string{"3.5.21", "3.5.30", "3.6.5"}

var controlPlanePrograms = []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler"}

func (r release) minor() string { return r.version[:strings.LastIndex(r.version, ".")] }

// programs returns the release's Kubernetes programs by name.
func (r release) programs(ctx context.Context) (map[string]string, error) {
	src, err := binaries.DefaultSource(log.Writer())
	if err != nil {
		return nil, err
	}
	server, serverErr := src.Kubernetes(ctx, r.version)
	node, nodeErr := src.Node(ctx, r.version)
	paths := map[string]string{"kubectl": server.Path("kubectl")}
	for _, name := range controlPlanePrograms {
		paths[name] = server.Path(name)
	}
	for _, name := range []string{"kubeadm", "kubelet", "kube-proxy"} {
		paths[name] = node.Path(name)
	}
	return paths, errors.Join(serverErr, nodeErr)
}
