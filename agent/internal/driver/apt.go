//go:build unix

package driver

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/refit-k8s/refit/agent/internal/host"
	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/version"
)

const (
	dpkgFrontendLock = "/var/lib/dpkg/lock-frontend"
	dpkgLock         = "/var/lib/dpkg/lock"
)

var (
	// unattended keeps apt from asking questions, and its hooks from restarting the container runtime.
	unattended = []string{"DEBIAN_FRONTEND=noninteractive", "NEEDRESTART_SUSPEND=1", "LC_ALL=C"}
	// frontendLocked tells dpkg that its caller holds the frontend lock.
	frontendLocked = slices.Concat(unattended, []string{"DPKG_FRONTEND_LOCKED=true"})

	failedIndex = regexp.MustCompile(`(?m)^W: (Failed to fetch|Some index files failed|GPG error|An error occurred during the signature)`)
	signedBy    = regexp.MustCompile(`(?i)signed-by[=:][ \t]*(/[^\s\],]+)`)
)

// aptManager is the packageManager for Debian and Ubuntu.
type aptManager struct{ packages }

// command returns an apt-get command line that uses the version's own sources, lists and cache.
// It turns apt's locking off, because nothing else uses those, and [aptManager.lock] takes dpkg's lock.
func (a aptManager) command(v version.Version, args ...string) []string {
	at := func(name string) string { return a.host.Path(a.staged(v, name)) }
	line := []string{"apt-get"}
	for _, option := range []string{
		"Dir::Etc::SourceList=/dev/null", "Dir::Etc::SourceParts=" + at("sources"), "Dir::State::Lists=" + at("lists"),
		"Dir::Cache=" + at("cache"), "Dir::Cache::archives=archives", "Dir::Cache::pkgcache=", "Dir::Cache::srcpkgcache=",
		"APT::Keep-Downloaded-Packages=true", "Debug::NoLocking=true",
	} {
		line = append(line, "-o", option)
	}
	return append(line, args...)
}

func pinDebs(v version.Version, names []string) (pinned []string) {
	for _, name := range names {
		pinned = append(pinned, fmt.Sprintf("%s=%s-*", name, v.Release()))
	}
	return pinned
}

func (a aptManager) installing(v version.Version, names []string, options ...string) []string {
	always := []string{"install", "-y", "--allow-change-held-packages", "--allow-downgrades", "--no-remove"}
	return a.command(v, slices.Concat(always, options, pinDebs(v, names))...)
}

// update fetches the index of a version's repository.
func (a aptManager) update(ctx context.Context, v version.Version) error {
	if err := a.makeFolders(v); err != nil {
		return err
	}
	// Without Error-Mode, which apt has since 2.1.16, an index that cannot be fetched is only a warning.
	args := a.command(v, "-o", "APT::Update::Error-Mode=any", "update")
	output, err := a.execute(ctx, invocation{args: args, env: withProxies(unattended)})
	if err == nil && failedIndex.MatchString(output) {
		err = &programFailure{"apt-get", errors.New("the repository's index was not fetched"), output}
	}
	return err
}

func (a aptManager) download(ctx context.Context, v version.Version, names []string) error {
	err := a.update(ctx, v)
	if err != nil {
		return err
	}
	// apt cannot work out dependencies while a package is half installed, and a repair needs none.
	err = a.runWith(ctx, withProxies(unattended), a.installing(v, names, "--download-only", "--reinstall")...)
	if repairing := a.job.Kind != events.CommandStage && a.host.Has(a.state(installingFile)); err != nil && !repairing {
		return err
	}
	// --download-only does not copy the packages of a file: repository into the cache, but `apt-get download` does.
	if a.firstMissing(v, names) == "" {
		return nil
	}
	_, err = a.execute(ctx, invocation{
		args: a.command(v, append([]string{"download"}, pinDebs(v, names)...)...),
		env:  withProxies(unattended), folder: a.staged(v, "cache", "archives"),
	})
	return err
}

// makeFolders creates apt's folders, and opens them to the user _apt, which does apt's downloads. The copy of the sources stays private.
func (a aptManager) makeFolders(v version.Version) (err error) {
	for _, folder := range []string{"lists/partial", "cache/archives/partial"} {
		err = errors.Join(err, os.MkdirAll(a.host.Path(a.staged(v, folder)), 0o700))
	}
	for _, folder := range []string{"..", ".", "lists", "cache", "cache/archives"} {
		err = errors.Join(err, os.Chmod(a.host.Path(a.staged(v, folder)), 0o755))
	}
	return err
}

func (aptManager) cached() []string { return []string{"lists/*_*", "cache/archives/*.deb"} }

func (a aptManager) archives(v version.Version) map[string]string {
	archives := map[string]string{}
	for _, file := range a.matching(v, "cache/archives/*.deb") {
		name, _, _ := strings.Cut(filepath.Base(file), "_")
		archives[name] = file
	}
	return archives
}

func (a aptManager) query(ctx context.Context, name string) packageState {
	// As in "hold ok installed 1.34.3-1.1".
	answer, _ := a.capture(ctx, nil, "dpkg-query", "--show", "--showformat=${Status} ${Version}", name) // it fails for an unknown package
	words := strings.Fields(answer)
	if len(words) < 3 {
		return packageState{}
	}
	state := packageState{broken: words[1] != "ok" || !slices.Contains([]string{"installed", "not-installed", "config-files"}, words[2])}
	if len(words) > 3 && words[2] != "config-files" {
		upstream, _, _ := strings.Cut(words[3], "-")
		state.version = version.Read(upstream)
	}
	return state
}

func (a aptManager) keyFix(repository string) string {
	keyring := "the keyring that " + a.repositoryPath() + " names with signed-by"
	if found := signedBy.FindStringSubmatch(repository); found != nil {
		keyring = found[1]
	}
	return fmt.Sprintf("download %s/Release.key, and write it to %s (through gpg --dearmor, unless that name ends in .asc)",
		withoutPassword(minorURL.FindString(repository)), keyring)
}

// lock takes dpkg's frontend lock, so that no other program can run between an install and the `apt-mark hold` that follows it.
func (a aptManager) lock(ctx context.Context) (unlock func(), err error) {
	var file *os.File
	err = a.waitForLock(ctx, func() (held string, err error) {
		// A dpkg whose frontend was killed has only the inner lock.
		for _, name := range []string{dpkgFrontendLock, dpkgLock} {
			if held, err = a.heldLock(name); held != "" || err != nil {
				return held, err
			}
		}
		if file, err = os.OpenFile(a.host.Path(dpkgFrontendLock), os.O_RDWR|os.O_CREATE, 0o640); err != nil {
			return "", fmt.Errorf("%w: check that the host has dpkg, or change install", err)
		}
		if err = syscall.FcntlFlock(file.Fd(), syscall.F_SETLK, wholeFile()); err != nil {
			_ = file.Close()
		}
		if errors.Is(err, syscall.EAGAIN) || errors.Is(err, syscall.EACCES) {
			return a.describeLock(dpkgFrontendLock, 0), nil
		}
		return "", err
	})
	return func() { _ = file.Close() }, err
}

// configurePending finishes any interrupted run of dpkg, which it recognises by the numbered files in updates/.
func (a aptManager) configurePending(ctx context.Context) error {
	journal, _ := os.ReadDir(a.host.Path("/var/lib/dpkg/updates")) // without the folder nothing is pending
	if !slices.ContainsFunc(journal, func(file os.DirEntry) bool { return strings.Trim(file.Name(), "0123456789") == "" }) {
		return nil
	}
	return a.runWith(ctx, frontendLocked, "dpkg", "--force-confold", "--configure", "-a")
}

func (a aptManager) installCached(ctx context.Context, v version.Version, names []string) error {
	if err := a.configurePending(ctx); err != nil {
		return fmt.Errorf("an earlier run of dpkg was interrupted, and cannot be finished: see dpkg --audit: %w", err)
	}
	return a.runWith(ctx, withProxies(frontendLocked), a.installing(v, names, "-o", "Dpkg::Options::=--force-confold")...)
}

func (a aptManager) reinstall(ctx context.Context, archives []string) error {
	// A package that is half installed can only be unpacked again, and what depends on it can be configured only then.
	if err := a.runWith(ctx, frontendLocked, append([]string{"dpkg", "--unpack"}, archives...)...); err != nil {
		return err
	}
	return a.runWith(ctx, frontendLocked, "dpkg", "--force-confold", "--force-confmiss", "--force-hold", "--configure", "-a")
}

func (a aptManager) hold(ctx context.Context, names []string) error {
	return a.runWith(ctx, frontendLocked, append([]string{"apt-mark", "hold"}, names...)...)
}

// shareLists copies a repository's index into the host's apt lists, as apt-get update would once the host's file names that repository.
func (a aptManager) shareLists(v version.Version) {
	for _, list := range a.matching(v, "lists/*_*") {
		to := a.host.Path(filepath.Join("/var/lib/apt/lists", filepath.Base(list)))
		// If this fails, the host's next update fetches the index. The copy keeps its time, because apt asks only for newer files.
		if info, err := os.Stat(list); err == nil && a.host.Has("/var/lib/apt/lists") && host.Sum(to) == "" && host.Copy(list, to) == nil {
			_ = os.Chtimes(to, info.ModTime(), info.ModTime())
		}
	}
}

func (a aptManager) list(ctx context.Context, names []string) error {
	if err := a.update(ctx, a.target); err != nil {
		return err
	}
	args := a.command(a.target, append([]string{"madison"}, names...)...)
	args[0] = "apt-cache"
	return a.runWith(ctx, unattended, args...)
}
