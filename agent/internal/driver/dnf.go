//go:build unix

package driver

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/refit-k8s/refit/internal/model/version"
)

// dnf4Lock is a file that holds the process id of the lock's holder. The other locks are taken with fcntl.
const dnf4Lock = "/var/lib/dnf/rpmdb_lock.pid"

var (
	dnf5Locks = []string{"/run/dnf/rpmtransaction.lock", "/usr/lib/sysimage/libdnf5/system-repo.lock"}
	// inEnglish lets the programs' messages be recognised.
	inEnglish = []string{"LC_ALL=C.UTF-8", "LANGUAGE=C"}
	lostLock  = regexp.MustCompile(`already locked by|transaction lock on .*temporarily unavailable|Another transaction is in progress`)
	rpmName   = regexp.MustCompile(`^(.+)-[^-]+-[^-]+\.rpm$`)
	bootTime  = regexp.MustCompile(`(?m)^btime (\d+)`)
	gpgKey    = regexp.MustCompile(`(?m)^gpgkey\s*=\s*(\S+)`)
)

// dnfManager is the packageManager for RHEL, Fedora and related distributions.
type dnfManager struct{ packages }

func (d dnfManager) command(v version.Version, args ...string) []string {
	at := func(name string) string { return d.host.Path(d.staged(v, name)) }
	line := []string{"dnf"}
	for _, option := range []string{
		"reposdir=" + at("sources"), "cachedir=" + at("cache"), "keepcache=1", "disable_excludes=main", "exit_on_lock=1",
	} {
		line = append(line, "--setopt="+option)
	}
	return append(line, args...)
}

// pin names exact versions, which dnf installs even if that is a downgrade. RKE2's packages have a tilde for the plus.
func (d dnfManager) pin(v version.Version, names []string) (pinned []string) {
	for _, name := range names {
		pinned = append(pinned, name+"-"+strings.ReplaceAll(d.asPackaged(v).String(), "+", "~"))
	}
	return pinned
}

// retryWhileLocked runs a program, and runs it again for as long as it fails because another process took a lock first.
func (d dnfManager) retryWhileLocked(ctx context.Context, env []string, args ...string) error {
	for {
		if _, err := d.lock(ctx); err != nil {
			return err
		}
		output, err := d.execute(ctx, invocation{args: args, env: env})
		if err == nil || !lostLock.MatchString(output) || d.job.overdue() {
			return err
		}
		time.Sleep(lockPoll)
	}
}

func (d dnfManager) dnf(ctx context.Context, v version.Version, args ...string) error {
	// Only this job uses the cache, so a lock in it is from before a power cut.
	for _, stale := range d.matching(v, "cache/*_lock.pid") {
		if err := os.Remove(stale); err != nil {
			return err
		}
	}
	return d.retryWhileLocked(ctx, withProxies(inEnglish), d.command(v, args...)...)
}

func (d dnfManager) download(ctx context.Context, v version.Version, names []string) error {
	// `dnf install` skips a package that is already installed, and `dnf reinstall` skips one that is not.
	byVerb := map[string][]string{}
	for _, name := range names {
		verb := "install"
		if slices.ContainsFunc(d.versions(ctx, name), func(have version.Version) bool { return have.Reached(d.asPackaged(v)) }) {
			verb = "reinstall"
		}
		byVerb[verb] = append(byVerb[verb], name)
	}
	for _, verb := range []string{"install", "reinstall"} {
		if len(byVerb[verb]) == 0 {
			continue
		}
		args := append([]string{verb, "-y", "--refresh", "--downloadonly"}, d.pin(v, byVerb[verb])...)
		err := d.dnf(ctx, v, args...)
		// dnf copies the packages of a file: repository only with --destdir.
		if err == nil && d.firstMissing(v, byVerb[verb]) != "" {
			err = d.dnf(ctx, v, append(args, "--destdir="+d.host.Path(d.staged(v, "cache", "local", "packages")))...)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (dnfManager) cached() []string { return []string{"cache/*/repodata/*", "cache/*/packages/*.rpm"} }

func (d dnfManager) archives(v version.Version) map[string]string {
	archives := map[string]string{}
	for _, file := range d.matching(v, "cache/*/packages/*.rpm") {
		if parts := rpmName.FindStringSubmatch(filepath.Base(file)); parts != nil {
			archives[parts[1]] = file
		}
	}
	return archives
}

func (d dnfManager) versions(ctx context.Context, name string) (versions []version.Version) {
	answer, _ := d.capture(ctx, nil, "rpm", "--query", `--queryformat=%{VERSION}\n`, name) // it fails for one that is not installed
	for text := range strings.FieldsSeq(answer) {
		versions = append(versions, version.Read(strings.ReplaceAll(text, "~", "+")))
	}
	return versions
}

// query recognises an interrupted transaction by duplicate versions, because rpm adds the new package before it removes the old one.
func (d dnfManager) query(ctx context.Context, name string) packageState {
	versions := d.versions(ctx, name)
	if len(versions) == 0 {
		return packageState{}
	}
	return packageState{version: versions[0], broken: len(versions) > 1}
}

func (d dnfManager) keyFix(repository string) string {
	key := "the repository's key"
	if found := gpgKey.FindStringSubmatch(repository); found != nil {
		key = withoutPassword(found[1])
	}
	return "remove any old copy with rpm --erase gpg-pubkey-ID, and run rpm --import " + key
}

// lock only waits until the locks are free, because dnf and rpm must take them themselves.
// That is enough here: the hold is an exclude line in the repository file, which an install does not remove.
func (d dnfManager) lock(ctx context.Context) (unlock func(), err error) {
	rpmLock, err := d.capture(ctx, nil, "rpm", "--eval", "%{_rpmlock_path}")
	if err != nil {
		return nil, err
	}
	locks := append([]string{strings.TrimSpace(rpmLock)}, dnf5Locks...)
	return func() {}, d.waitForLock(ctx, func() (held string, err error) {
		held, err = d.heldByDnf4()
		for _, name := range locks {
			if held == "" && err == nil {
				held, err = d.heldLock(name)
			}
		}
		return held, err
	})
}

func (d dnfManager) heldByDnf4() (string, error) {
	file := d.host.Path(dnf4Lock)
	info, err := os.Stat(file)
	if err != nil {
		return "", nil
	}
	// After a power cut the id may be another process's, for which dnf would wait for ever.
	if d.beforeBoot(info.ModTime()) {
		return "", os.RemoveAll(file)
	}
	text, _ := os.ReadFile(file) // its holder may have just removed it
	if pid, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil && d.host.Has(fmt.Sprintf("/proc/%d", pid)) {
		return d.describeLock(dnf4Lock, pid), nil
	}
	return "", nil
}

func (d dnfManager) beforeBoot(at time.Time) bool {
	stat, _ := os.ReadFile(d.host.Path("/proc/stat")) // without it no time is before the boot
	found := bootTime.FindSubmatch(stat)
	if found == nil {
		return false
	}
	booted, err := strconv.ParseInt(string(found[1]), 10, 64)
	return err == nil && at.Unix() < booted
}

func (d dnfManager) installCached(ctx context.Context, v version.Version, names []string) error {
	return d.dnf(ctx, v, append([]string{"install", "-y", "--setopt=*.metadata_expire=-1"}, d.pin(v, names)...)...)
}

// reinstall also removes a package's duplicates, because `rpm --upgrade` removes every other version.
func (d dnfManager) reinstall(ctx context.Context, archives []string) error {
	args := []string{"rpm", "--upgrade", "--replacepkgs", "--replacefiles", "--oldpackage"}
	return d.retryWhileLocked(ctx, inEnglish, append(args, archives...)...)
}

func (dnfManager) hold(context.Context, []string) error { return nil }

// list waits for no lock, since it reads only the repository.
func (d dnfManager) list(ctx context.Context, names []string) error {
	arch := cmp.Or(map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[runtime.GOARCH], runtime.GOARCH)
	return d.runWith(ctx, withProxies(inEnglish), d.command(d.target, append([]string{
		"--setopt=*.skip_if_unavailable=0", "-y", "repoquery", "--available", "--arch=noarch," + arch,
		"--queryformat=%{name} | %{version}-%{release} | \n",
	}, names...)...)...)
}
