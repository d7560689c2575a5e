//go:build unix

package driver

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"strings"

	"github.com/refit-k8s/refit/agent/internal/host"
	"github.com/refit-k8s/refit/internal/model/version"
)

// This file reads and rewrites the host's file for the package repository, which has one URL per minor.

var (
	minorURL = regexp.MustCompile(`(\w+:/\S*)/v1\.\d+/(deb|rpm)`)
	// rke2Minor finds the minor in the URL, the id and the name that RKE2's install script gives its repository.
	rke2Minor   = regexp.MustCompile(`(/rke2/[\w-]+/|\[rancher-rke2-|Rancher RKE2 )1\.\d+([/ -])`)
	excludeLine = regexp.MustCompile(`(?m)^exclude(pkgs)?\s*=.*\n?([ \t]+\S.*\n?)*`)
	sectionLine = regexp.MustCompile(`(?m)^\[.*\]\s*?\n`)
	comment     = regexp.MustCompile(`(?m)(^\s*;|(^|\s)#).*`)
)

func (p packages) file() string {
	const oneLine, deb822 = "/etc/apt/sources.list.d/kubernetes.list", "/etc/apt/sources.list.d/kubernetes.sources"
	switch {
	case p.RepositoryFile != "":
		return p.RepositoryFile
	case p.job.Driver.Name == RKE2:
		return "/etc/yum.repos.d/rancher-rke2.repo"
	case p.Install != byApt:
		return "/etc/yum.repos.d/kubernetes.repo"
	}
	if text, _ := os.ReadFile(p.host.Path(oneLine)); !minorURL.Match(comment.ReplaceAll(text, nil)) && p.host.Has(deb822) {
		return deb822
	}
	return oneLine
}

// repository returns the host's repository file, turned to a version's minor. Its comments stay as they are.
func (p packages) repository(v version.Version) (string, error) {
	text, err := os.ReadFile(p.host.Path(p.file()))
	if err != nil {
		return "", fmt.Errorf("%w: name the file of the Kubernetes repository with repositoryFile", err)
	}
	pattern, shape := minorURL, "that ends like /v1.34/deb/ or /v1.34/rpm/"
	turn := func(parts []string) string {
		return fmt.Sprintf("%s/v1.%d/%s", cmp.Or(strings.TrimRight(p.Repository, "/"), parts[1]), v.Minor(), parts[2])
	}
	if p.job.Driver.Name == RKE2 {
		pattern, shape = rke2Minor, "with a path like /rke2/stable/1.34/"
		turn = func(parts []string) string { return fmt.Sprintf("%s1.%d%s", parts[1], v.Minor(), parts[2]) }
	}
	var turned strings.Builder
	found := false
	for line := range strings.Lines(string(text)) {
		active := comment.ReplaceAllString(line, "")
		// CRI-O's repositories are laid out the same way, and are not Refit's to move.
		if pattern.MatchString(active) && !strings.Contains(active, "cri-o") {
			found = true
			line = pattern.ReplaceAllStringFunc(line, func(old string) string { return turn(pattern.FindStringSubmatch(old)) })
		}
		turned.WriteString(line)
	}
	if !found {
		return "", fmt.Errorf("%s names no repository %s: move the host to the per-minor repositories", p.file(), shape)
	}
	return turned.String(), nil
}

// follow turns the host's own repository to a version's minor. With kubeadm and dnf, that file is also what holds the packages.
func (p packages) follow(v version.Version) error {
	text, err := p.repository(v)
	if err != nil {
		return err
	}
	info, err := os.Stat(p.host.Path(p.file()))
	if err != nil {
		return err
	}
	if p.Install == byDnf && !excludeLine.MatchString(text) {
		text = sectionLine.ReplaceAllString(text, "${0}exclude=kubelet kubeadm kubectl\n")
	}
	if p.Install == byApt {
		aptGet{p}.shareLists(v)
	}
	return host.Write(p.host.Path(p.file()), info.Mode().Perm(), text)
}

// keyProblems are the words of gpgv, of sqv, which apt 3 uses, and of dnf.
var keyProblems = []struct {
	words *regexp.Regexp
	cause string
}{
	{regexp.MustCompile(`EXPKEYSIG|KEYEXPIRED|Expired on \d`), "has expired"},
	{regexp.MustCompile(`NO_PUBKEY|Missing key \w|Failed to parse keyring|Public key for \S+ is not installed`), "is missing"},
	{regexp.MustCompile(`Signing key on \w+ is (not bound|bad)|REVKEYSIG|GPG check FAILED|Bad P?GPG? signature`), "is not accepted"},
}

// explain names the repository's key as the cause of a package manager's failure, if it is.
func (p packages) explain(v version.Version, err error) error {
	failure, ok := errors.AsType[*programFailure](err)
	if !ok {
		return err
	}
	for _, problem := range keyProblems {
		if problem.words.MatchString(failure.output) {
			text, _ := p.repository(v) // it was read for the download
			fix := p.tool().keyFix(comment.ReplaceAllString(text, ""))
			return fmt.Errorf("the host's copy of the repository's signing key %s: %s: %w", problem.cause, fix, err)
		}
	}
	return err
}

// withoutPassword makes a URL fit for the log.
func withoutPassword(address string) string {
	u, err := url.Parse(address)
	if err != nil {
		return "the repository"
	}
	u.User = nil
	return u.String()
}
