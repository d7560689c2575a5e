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

func (p packages) repositoryPath() string {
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

// repository returns the text of the host's repository file, with its URLs changed to a version's minor. Comments stay as they are.
func (p packages) repository(v version.Version) (string, error) {
	text, err := os.ReadFile(p.host.Path(p.repositoryPath()))
	if err != nil {
		return "", fmt.Errorf("%w: name the file of the Kubernetes repository with repositoryFile", err)
	}
	pattern, shape := minorURL, "that ends like /v1.34/deb/ or /v1.34/rpm/"
	change := func(parts []string) string {
		return fmt.Sprintf("%s/v1.%d/%s", cmp.Or(strings.TrimRight(p.Repository, "/"), parts[1]), v.Minor(), parts[2])
	}
	if p.job.Driver.Name == RKE2 {
		pattern, shape = rke2Minor, "with a path like /rke2/stable/1.34/"
		change = func(parts []string) string { return fmt.Sprintf("%s1.%d%s", parts[1], v.Minor(), parts[2]) }
	}
	var changed strings.Builder
	found := false
	for line := range strings.Lines(string(text)) {
		active := comment.ReplaceAllString(line, "")
		// CRI-O's repositories have the same layout, and must stay as they are.
		if pattern.MatchString(active) && !strings.Contains(active, "cri-o") {
			found = true
			line = pattern.ReplaceAllStringFunc(line, func(old string) string { return change(pattern.FindStringSubmatch(old)) })
		}
		changed.WriteString(line)
	}
	if !found {
		return "", fmt.Errorf("%s names no repository %s: move the host to the per-minor repositories", p.repositoryPath(), shape)
	}
	return changed.String(), nil
}

// switchRepository points the host's own repository file at a version's minor. For kubeadm with dnf, it also adds the exclude line.
func (p packages) switchRepository(v version.Version) error {
	text, err := p.repository(v)
	if err != nil {
		return err
	}
	info, err := os.Stat(p.host.Path(p.repositoryPath()))
	if err != nil {
		return err
	}
	if p.Install == byDnf && !excludeLine.MatchString(text) {
		text = sectionLine.ReplaceAllString(text, "${0}exclude=kubelet kubeadm kubectl\n")
	}
	if p.Install == byApt {
		aptManager{p}.shareLists(v)
	}
	return host.Write(p.host.Path(p.repositoryPath()), info.Mode().Perm(), text)
}

// keyProblems match the signing key errors of gpgv, sqv (which apt 3 uses) and dnf.
var keyProblems = []struct {
	words *regexp.Regexp
	cause string
}{
	{regexp.MustCompile(`EXPKEYSIG|KEYEXPIRED|Expired on \d`), "has expired"},
	{regexp.MustCompile(`NO_PUBKEY|Missing key \w|Failed to parse keyring|Public key for \S+ is not installed`), "is missing"},
	{regexp.MustCompile(`Signing key on \w+ is (not bound|bad)|REVKEYSIG|GPG check FAILED|Bad P?GPG? signature`), "is not accepted"},
}

// keyError returns a package manager's error with its cause and a fix, if it is about the signing key. Otherwise it returns nil.
func (p packages) keyError(v version.Version, err error) error {
	failure, ok := errors.AsType[*programFailure](err)
	for _, problem := range keyProblems {
		if ok && problem.words.MatchString(failure.output) {
			text, _ := p.repository(v) // it was read for the download
			fix := p.manager().keyFix(comment.ReplaceAllString(text, ""))
			return fmt.Errorf("the host's copy of the repository's signing key %s: %s: %w", problem.cause, fix, err)
		}
	}
	return nil
}

// withoutPassword removes the credentials from a URL, so that it can be logged.
func withoutPassword(address string) string {
	u, err := url.Parse(address)
	if err != nil {
		return "the repository"
	}
	u.User = nil
	return u.String()
}
