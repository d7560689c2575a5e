//go:build unix

package driver

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// The drivers.
const (
	Kubeadm = "kubeadm"
	K3s     = "k3s"
	RKE2    = "rke2"
)

// The ways in which kubeadm and the kubelet are installed.
const (
	byApt      = "apt"
	byDnf      = "dnf"
	byBinaries = "binaries"
)

// Settings are a driver's section of the agent's configuration.
type Settings struct {
	// Source is a folder or a URL, with the same layout as the upstream project's releases.
	Source string `json:"source"`
	// Checksums holds each file's SHA-256 by its path under Source. They override the checksums that the source publishes.
	Checksums map[string]string `json:"checksums"`
	BinDir    string            `json:"binDir"`

	Versions []string                     `json:"versions"`
	Expect   map[string]map[string]string `json:"expect"`

	MinFreeMiB   *uint32  `json:"minFreeMiB"`
	SkipChecks   []string `json:"skipChecks"`
	SkipSnapshot bool     `json:"skipSnapshot"`

	// These apply only to kubeadm, except that RepositoryFile also applies to RKE2.
	Install        string   `json:"install"`
	Repository     string   `json:"repository"`
	RepositoryFile string   `json:"repositoryFile"`
	ApplyArgs      []string `json:"applyArgs"`
	NodeArgs       []string `json:"nodeArgs"`
	// SkipRollbackPackage lets stage pass without the package of the installed kubelet.
	SkipRollbackPackage bool `json:"skipRollbackPackage"`

	// These apply only to k3s and RKE2.
	Service string `json:"service"`
	DataDir string `json:"dataDir"`
}

var (
	sha256Text = regexp.MustCompile(`^[0-9a-fA-F]{64}$`)
	unitName   = regexp.MustCompile(`^(\w[\w.@-]*)?$`)
	forcing    = regexp.MustCompile(`^(--force|-y*fy*)(=|$)`)
)

// Check validates the driver's settings.
func (d Driver) Check() error {
	s := &d.Settings
	for _, text := range s.Versions {
		if _, err := d.Target(text); err != nil {
			return fmt.Errorf("in versions, %w", err)
		}
	}
	for _, path := range []struct{ key, value string }{{"binDir", s.BinDir}, {"repositoryFile", s.RepositoryFile}, {"dataDir", s.DataDir}} {
		if path.value != "" && !filepath.IsAbs(path.value) {
			return fmt.Errorf("%s is %q: give an absolute path on the host", path.key, path.value)
		}
	}
	for _, name := range s.SkipChecks {
		if !slices.Contains(checkNames, name) {
			return fmt.Errorf("skipChecks has %q: the checks are %s", name, strings.Join(checkNames, ", "))
		}
	}
	switch {
	case d.Name == Kubeadm:
		return s.checkKubeadm()
	case s.Install+s.Repository != "" || len(s.ApplyArgs)+len(s.NodeArgs) > 0 || s.SkipRollbackPackage:
		return errors.New("install, repository, skipRollbackPackage, applyArgs and nodeArgs are the kubeadm driver's: remove them")
	case d.Name == K3s && s.RepositoryFile != "":
		return errors.New("repositoryFile is for kubeadm and rke2: remove it")
	case !unitName.MatchString(s.Service):
		return fmt.Errorf("service is %q: give the name of a systemd unit", s.Service)
	case d.Name == RKE2 && s.Source == "" && len(s.Checksums) == 0:
		return nil // RKE2 from RPMs needs no source. On any other host, stage reports that it is missing.
	}
	return s.checkSource()
}

func (s *Settings) checkKubeadm() error {
	if at := slices.IndexFunc(s.ApplyArgs, forcing.MatchString); at >= 0 {
		return fmt.Errorf("applyArgs has %s, which would skip kubeadm's checks: remove it, since --yes is always given", s.ApplyArgs[at])
	}
	switch {
	case s.Service+s.DataDir != "":
		return errors.New("service and dataDir are for k3s and rke2: remove them")
	case s.Install == byBinaries && s.Repository+s.RepositoryFile != "":
		return errors.New("repository and repositoryFile are for apt and dnf: binaries come from source")
	case s.Install == byBinaries:
		return s.checkSource()
	case s.Install != byApt && s.Install != byDnf:
		return fmt.Errorf("install is %q: write apt, dnf or binaries", s.Install)
	case s.Source != "" || len(s.Checksums) > 0:
		return fmt.Errorf("source and checksums are for binaries: %s takes repository", s.Install)
	case s.Repository != "" && !isURL(s.Repository, "https", "http", "file"):
		return errors.New("repository is not a URL: give the part before /v1.34/, with no spaces")
	}
	return nil
}

func (s *Settings) checkSource() error {
	for path, sum := range s.Checksums {
		if !sha256Text.MatchString(sum) {
			return fmt.Errorf("the checksum of %s is %.70q: give a SHA-256, as 64 hexadecimal digits", path, sum)
		}
	}
	switch {
	case !filepath.IsAbs(s.Source) && !isURL(s.Source, "https", "http"):
		return errors.New("source must say where releases are: give an https URL, or the absolute path of a folder on the host")
	case isURL(s.Source, "http") && len(s.Checksums) == 0:
		return errors.New("source is plain http, so its own checksums prove nothing: use https, or list the files under checksums")
	}
	return nil
}

func isURL(text string, schemes ...string) bool {
	u, err := url.Parse(text)
	return err == nil && slices.Contains(schemes, u.Scheme) && cmp.Or(u.Host, u.Path) != "" && !strings.ContainsAny(text, " \t?#")
}
