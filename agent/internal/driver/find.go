//go:build unix

package driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/refit-k8s/refit/agent/internal/host"
	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/version"
)

// FindVersions is the kind of job that lists the available patches of the minor in its Version. It writes only in its StateDir.
const FindVersions events.CommandKind = "find-versions"

// OfferFile is the file in the StateDir in which a FindVersions job leaves its result.
const OfferFile = "offer.json"

const (
	findTimeout = 6 * time.Minute
	maxChannel  = 1 << 20
	// maxOffered limits the size of the result. The newest versions are kept.
	maxOffered = 100
)

// channelServers holds, for each upstream source, the server that redirects from a minor to its newest release.
var channelServers = map[string]string{
	"https://github.com/k3s-io/k3s/releases/download":   "https://update.k3s.io/v1-release/channels",
	"https://github.com/rancher/rke2/releases/download": "https://update.rke2.io/v1-release/channels",
}

var (
	prerelease = regexp.MustCompile(`(?i)[-~](alpha|beta|rc)`)
	password   = regexp.MustCompile(`://[^/\s]*@`)
)

func (j Job) find(ctx context.Context, h host.Host) error {
	minor, err := version.Parse(j.Version)
	if err := cmp.Or(err, h.Check()); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, findTimeout)
	defer cancel()
	w := j.newWork(minor, h, io.Discard)
	offer, err := w.offer(ctx)
	if err != nil {
		return errors.New(password.ReplaceAllString(err.Error(), "://"))
	}
	return writeJSON(h.Path(w.state(OfferFile)), offer)
}

func (w *work) offer(ctx context.Context) (offer cluster.Offer, err error) {
	var found []string
	var where string
	p, names := packages{w}, (&rancher{work: w, name: w.job.Driver.Name}).rpms(ctx)
	if w.Install == byApt || w.Install == byDnf {
		names = p.packaged([]string{"kubeadm", "kubelet", "kubectl"})
	}
	switch {
	case names != nil:
		found, err = p.available(ctx, names)
		where = "the repository in " + p.repositoryPath()
	case w.Source == "":
		err = w.checkSource()
	case filepath.IsAbs(w.Source):
		found, err = w.versionsInFolder()
		where = w.Source
	case isURL(w.Source, "http"):
		found, where = w.versionsInChecksums(), "checksums, which a plain http source needs,"
	default:
		found, err = w.versionInChannel(ctx)
		where, offer.AndOlder = "the release channel", true
	}
	if err != nil {
		return offer, err
	}
	for _, text := range found {
		if exact, err := w.job.Driver.Target(text); err == nil && version.Read(exact).Reached(w.target) && !prerelease.MatchString(exact) {
			offer.Versions = append(offer.Versions, exact)
		}
	}
	if len(offer.Versions) == 0 {
		return offer, fmt.Errorf("%s has no release of %s for %s: check the version, or add the release there",
			where, w.target, runtime.GOARCH)
	}
	slices.SortFunc(offer.Versions, func(a, b string) int {
		return cmp.Or(version.Compare(version.Read(b), version.Read(a)), cmp.Compare(a, b))
	})
	offer.Versions = slices.Compact(offer.Versions)
	offer.Versions = offer.Versions[:min(len(offer.Versions), maxOffered)]
	return offer, nil
}

// completeReleases filters release folders down to those that have every program that this host needs.
func (w *work) completeReleases(folders []string, has func(file string) bool) []string {
	return slices.DeleteFunc(folders, func(folder string) bool {
		if name := w.job.Driver.Name; name != Kubeadm {
			release := *w
			release.target = version.Read(folder)
			return !has((&rancher{work: &release, name: name}).artifact(runtime.GOARCH).file)
		}
		programs := path.Join(folder, "bin", "linux", runtime.GOARCH)
		return !strings.HasPrefix(folder, "v") || !has(programs+"/kubeadm") || !has(programs+"/kubelet")
	})
}

func (w *work) versionsInFolder() ([]string, error) {
	entries, err := os.ReadDir(w.host.Path(w.Source))
	if err != nil {
		return nil, fmt.Errorf("%w: check source in the agent's configuration", err)
	}
	var folders []string
	for _, entry := range entries {
		folders = append(folders, entry.Name())
	}
	return w.completeReleases(folders, func(file string) bool { return w.host.Has(path.Join(w.Source, file)) }), nil
}

func (w *work) versionsInChecksums() []string {
	var folders []string
	for file := range maps.Keys(w.Checksums) {
		folder, _, _ := strings.Cut(file, "/")
		folders = append(folders, folder)
	}
	return w.completeReleases(folders, func(file string) bool { return w.Checksums[file] != "" })
}

// versionInChannel returns the minor's newest release, from the upstream channel server or from a file like Kubernetes' stable-1.34.txt.
func (w *work) versionInChannel(ctx context.Context) ([]string, error) {
	if server := channelServers[strings.TrimRight(w.Source, "/")]; server != "" {
		newest, err := redirectOf(ctx, fmt.Sprintf("%s/v%s", server, w.target))
		if err != nil {
			return nil, fmt.Errorf("%w: check the version and the network, or list versions in the agent's configuration", err)
		}
		return []string{newest}, nil
	}
	var text strings.Builder
	file := fmt.Sprintf("stable-%s.txt", w.target)
	if err := w.read(ctx, file, maxChannel, &text); err != nil {
		return nil, fmt.Errorf("%w; a mirror needs %s, with the newest patch in it", err, file)
	}
	return []string{strings.TrimSpace(strings.TrimPrefix(text.String(), "\ufeff"))}, nil
}

// redirectOf returns the last part of the address to which a server redirects.
func redirectOf(ctx context.Context, address string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return "", err
	}
	client := *http.DefaultClient
	client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	response, err := client.Do(request)
	if err != nil {
		return "", err
	}
	_ = response.Body.Close()
	to, err := response.Location()
	if err != nil {
		return "", fmt.Errorf("%s answers %s, and names no release", address, response.Status)
	}
	return path.Base(to.Path), nil
}

// listedPackage matches a line of apt-cache madison, and one of dnf repoquery in the format that [dnfManager.list] asks for.
var listedPackage = regexp.MustCompile(`(?m)^ *([\w-]+) \| +(\d+\.\d+\.\d+(?:~rke2r\d+)?)-\S+ \| `)

// available returns the versions for which the target minor's repository has all the named packages.
// It reads the repository afresh through the package manager, which uses the host's keys, credentials and proxy.
func (p packages) available(ctx context.Context, names []string) ([]string, error) {
	text, err := p.repository(p.target)
	if err != nil {
		return nil, err
	}
	if err := p.writeSources(p.target, text); err != nil {
		return nil, err
	}
	var output strings.Builder
	p.out = &output
	if err := p.manager().list(ctx, names); err != nil {
		const advice = "%w: check that %s is released, and that the host can reach the repository in %s"
		return nil, cmp.Or(p.keyError(p.target, err), fmt.Errorf(advice, err, p.target, p.repositoryPath()))
	}
	versions := map[string][]string{}
	for _, line := range listedPackage.FindAllStringSubmatch(output.String(), -1) {
		versions[line[1]] = append(versions[line[1]], strings.ReplaceAll(line[2], "~", "+"))
	}
	return slices.DeleteFunc(slices.Clone(versions[names[0]]), func(v string) bool {
		return slices.ContainsFunc(names, func(name string) bool { return !slices.Contains(versions[name], v) })
	}), nil
}
