// Package binaries finds the Kubernetes and etcd programs that the lab runs.
//
// They come from a folder that the user names; else from conda-forge, where
// micromamba is on PATH; else from the projects' own release downloads. What is
// fetched is cached per version, and several processes may fetch at once.
package binaries

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
)

// FolderVariable names the environment variable for a folder of ready-made binaries.
const FolderVariable = "REFIT_LAB_BINARIES"

var exactVersion = regexp.MustCompile(`^\d+\.\d+\.\d+$`)

// CheckVersion accepts only what names one Kubernetes release, such as 1.34.3.
func CheckVersion(version string) error {
	if !exactVersion.MatchString(version) {
		return fmt.Errorf("%q is not an exact Kubernetes version: write it like 1.34.3", version)
	}
	return nil
}

// Release is the folder that holds one Kubernetes version's programs.
type Release struct {
	Version string
	Dir     string
}

// Path returns where a program of the release is, such as "kubectl".
func (r Release) Path(program string) string { return filepath.Join(r.Dir, program) }

// Source says where binaries come from.
type Source struct {
	Folder        string // if set, nothing is fetched
	Cache         string
	Micromamba    string // if set, conda-forge is used instead of the release downloads
	KubernetesURL string
	EtcdURL       string
	HelmURL       string
	Progress      io.Writer
}

// DefaultSource reads the environment. It writes a line to progress for each fetch.
func DefaultSource(progress io.Writer) (Source, error) {
	s := Source{
		Folder:        os.Getenv(FolderVariable),
		KubernetesURL: "https://dl.k8s.io/release",
		EtcdURL:       "https://github.com/etcd-io/etcd/releases/download",
		HelmURL:       "https://get.helm.sh",
		Progress:      progress,
	}
	if s.Folder != "" {
		return s, nil
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return s, fmt.Errorf("finding a cache folder for the lab's binaries: %w; set HOME or %s", err, FolderVariable)
	}
	s.Cache = filepath.Join(cache, "refit-lab")
	if path, err := exec.LookPath("micromamba"); err == nil {
		s.Micromamba = path
	}
	return s, nil
}

// bundle is a set of programs that is fetched and cached as one.
type bundle struct {
	name     string // its folder in the cache
	folder   string // its folder under Source.Folder
	programs []string
	packages []string // on conda-forge
	download func(ctx context.Context, dir string) error
}

var kubernetesPrograms = []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl"}

// Kubernetes returns the control-plane programs and kubectl of one version.
func (s Source) Kubernetes(ctx context.Context, version string) (Release, error) {
	if err := CheckVersion(version); err != nil {
		return Release{}, err
	}
	dir, err := s.find(ctx, bundle{
		name:     "kubernetes-" + version,
		folder:   version,
		programs: kubernetesPrograms,
		packages: []string{"kubernetes-server=" + version, "kubernetes-client=" + version},
		download: func(ctx context.Context, dir string) error {
			return s.downloadKubernetes(ctx, version, kubernetesPrograms, dir)
		},
	})
	return Release{Version: version, Dir: dir}, err
}

var nodePrograms = []string{"kubeadm", "kubelet", "kube-proxy"}

// Node returns the programs that only a real host runs.
func (s Source) Node(ctx context.Context, version string) (Release, error) {
	if err := CheckVersion(version); err != nil {
		return Release{}, err
	}
	dir, err := s.find(ctx, bundle{
		name:     "kubernetes-node-" + version,
		folder:   version,
		programs: nodePrograms,
		packages: []string{"kubernetes-node=" + version},
		download: func(ctx context.Context, dir string) error {
			return s.downloadKubernetes(ctx, version, nodePrograms, dir)
		},
	})
	return Release{Version: version, Dir: dir}, err
}

// Etcd returns the path of the etcd program.
func (s Source) Etcd(ctx context.Context) (string, error) {
	dir, err := s.find(ctx, bundle{
		name:     "etcd",
		programs: []string{"etcd"},
		packages: []string{"etcd"},
		download: s.downloadEtcd,
	})
	return filepath.Join(dir, "etcd"), err
}

// Helm returns the path of the helm program.
func (s Source) Helm(ctx context.Context) (string, error) {
	dir, err := s.find(ctx, bundle{
		name: "helm", programs: []string{"helm"}, packages: []string{"kubernetes-helm"}, download: s.downloadHelm,
	})
	return filepath.Join(dir, "helm"), err
}

func (s Source) find(ctx context.Context, b bundle) (string, error) {
	if s.Folder != "" {
		dir, err := filepath.Abs(filepath.Join(s.Folder, b.folder))
		if err = errors.Join(err, checkPrograms(dir, b.programs)); err != nil {
			return "", fmt.Errorf("looking for %s in %s: %w; put it there, or unset the variable to have it fetched",
				b.name, FolderVariable, err)
		}
		return dir, nil
	}
	dir := filepath.Join(s.Cache, b.name)
	if err := s.ensureCached(ctx, b, dir); err != nil {
		return "", fmt.Errorf("fetching %s: %w; install micromamba with access to conda-forge, or put %s in %s",
			b.name, err, strings.Join(b.programs, ", "), filepath.Join("$"+FolderVariable, b.folder))
	}
	return dir, nil
}

func checkPrograms(dir string, programs []string) error {
	for _, program := range programs {
		if _, err := exec.LookPath(filepath.Join(dir, program)); err != nil {
			return err
		}
	}
	return nil
}
