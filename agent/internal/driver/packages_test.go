//go:build unix

package driver

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/refit-k8s/refit/internal/model/version"
)

func at134(text string) string { return strings.ReplaceAll(text, "v1.33", "v1.34") }

func TestAptStagesUpgradesAndRollsBack(t *testing.T) {
	m := newPackaged(t, byApt)
	m.must(m.run(stage, "1.34.3", false))
	m.managed("apt-get update", "apt-get install --download-only --reinstall kubeadm=1.34.3-* kubelet=1.34.3-* kubectl=1.34.3-*",
		"apt-get update", "apt-get install --download-only --reinstall kubelet=1.33.4-*")
	m.holds(state+"/staged/1.34.3/sources/kubernetes.list", at134(aptText))
	m.holds("/var/lib/apt/lists/packages.example_Packages", "")
	m.has("1.33.4", "1.33.4", "1.33.4")
	for folder, want := range map[string]os.FileMode{"..": 0o755, ".": 0o755, "lists": 0o755, "cache/archives": 0o755, "sources": 0o700} {
		if info, err := os.Stat(m.path(state + "/staged/1.34.3/" + folder)); err != nil || info.Mode().Perm() != want {
			t.Errorf("%s is %v, %v: the user _apt must reach the downloads, and not the sources", folder, info, err)
		}
	}
	m.write("/offline", "")
	for range 2 {
		m.must(m.run(kubelet, "1.34.3", false))
		m.managed("apt-get install kubeadm=1.34.3-*", "apt-mark hold kubeadm",
			"apt-get install kubelet=1.34.3-* kubectl=1.34.3-*", "apt-mark hold kubelet kubectl")
		m.has("1.34.3", "1.34.3", "1.34.3")
	}
	m.holds("/var/lib/apt/lists/packages.example_Packages", "index\n")
	m.holds("/synced", "-f "+m.path("/usr/bin")+" "+m.path("/etc")+"\n")
	m.must(m.run(rollBack, "1.33.4", false))
	m.managed("apt-get install kubelet=1.33.4-*", "apt-mark hold kubelet")
	m.has("1.34.3", "1.33.4", "1.34.3")
}

func TestDnfStagesUpgradesAndRollsBack(t *testing.T) {
	m := newPackaged(t, byDnf)
	m.must(m.run(stage, "1.34.3", false))
	m.managed("dnf install --refresh --downloadonly kubeadm-1.34.3 kubelet-1.34.3 kubectl-1.34.3",
		"dnf reinstall --refresh --downloadonly kubelet-1.33.4")
	m.holds(state+"/staged/1.34.3/sources/kubernetes.repo", at134(dnfText))
	m.has("1.33.4", "1.33.4", "1.33.4")
	m.write("/offline", "")
	m.must(m.run(kubelet, "1.34.3", false))
	m.managed("dnf install kubeadm-1.34.3", "dnf install kubelet-1.34.3 kubectl-1.34.3")
	m.has("1.34.3", "1.34.3", "1.34.3")
	m.write(dnfFile, at134(dnfText))
	m.must(m.run(rollBack, "1.33.4", false))
	m.managed("dnf install kubelet-1.33.4")
	m.holds(dnfFile, strings.Replace(dnfText, "]\n", "]\nexclude=kubelet kubeadm kubectl\n", 1))
}

func TestEachHopOfARouteRollsBackWithNoRepository(t *testing.T) {
	withBothManagers(t, func(m *machine) {
		m.must(m.run(stage, "1.34.3", false))
		m.must(m.run(stage, "1.35.0", false))
		m.write("/offline", "")
		for _, hop := range [][2]string{{"1.33.4", "1.34.3"}, {"1.34.3", "1.35.0"}} {
			m.must(m.run(kubelet, hop[1], false))
			m.must(m.run(rollBack, hop[0], false))
			m.has(hop[1], hop[0], hop[1])
			m.must(m.run(kubelet, hop[1], false))
		}
		if m.host().Has(state + "/staged/1.33.4") {
			m.Error("a package that no rollback needs was kept")
		}
	})
}

func TestPackagesOfALocalRepositoryAreStagedToo(t *testing.T) {
	withBothManagers(t, func(m *machine) {
		m.write("/local", "")
		m.must(m.run(stage, "1.34.3", false))
		if p := m.packages(); !p.isStaged(version.Read("1.34.3"), []string{"kubeadm", "kubelet"}) {
			m.Errorf("nothing was staged:\n%s", &m.said)
		}
	})
}

func (m *machine) packages() packages {
	return packages{&work{Settings: m.driver.Settings, job: Job{Driver: m.driver, StateDir: state}, host: m.host(), out: &m.said}}
}

func TestAStagedProgramRunsWithoutBeingInstalled(t *testing.T) {
	withBothManagers(t, func(m *machine) {
		for _, v := range []string{"1.34.3", "1.33.4"} {
			program, err := m.packages().stagedProgram(m.Context(), version.Read(v), "kubeadm")
			m.must(err)
			m.runs(program, v)
		}
		m.has("1.33.4", "1.33.4", "1.33.4")
		_, err := m.packages().stagedProgram(m.Context(), version.Read("1.34.3"), "kubelet")
		m.fails(err, "reading /usr/bin/kubelet from kubelet")
	})
}

func TestAMissingRollbackPackageStopsStageUnlessItIsWaived(t *testing.T) {
	m := newPackaged(t, byApt)
	m.on("apt-get", `case "$*" in *=1.33.4-*) echo "E: Version '1.33.4-*' was not found"; echo 'N: a hint'; exit 100;; esac`+
		"\n"+m.read("/on/apt-get"))
	m.fails(m.run(stage, "1.34.3", false), "a rollback needs", "skipRollbackPackage",
		"1.33.4 cannot be obtained", "(E: Version '1.33.4-*' was not found)")
	m.driver.Settings.SkipRollbackPackage = true
	m.must(m.run(stage, "1.34.3", false))
}

func TestAMirrorAndAnotherFileCanBeNamed(t *testing.T) {
	m := newPackaged(t, byApt)
	m.driver.Settings.Repository, m.driver.Settings.RepositoryFile = "https://mirror.example/$1/", "/etc/k8s.sources"
	m.fails(m.run(stage, "1.34.3", false), "k8s.sources: no such file", "repositoryFile")
	m.write("/etc/k8s.sources",
		"deb https://packages.example/ kubernetes-xenial main # not https://packages.example/v1.33/deb/\n# "+aptText)
	m.fails(m.run(stage, "1.34.3", false), "move the host to the per-minor repositories")
	m.write("/etc/k8s.sources", "Types: deb\nURIs: https://packages.example/v1.33/deb/\n")
	m.must(m.run(stage, "1.34.3", false))
	m.holds(state+"/staged/1.34.3/sources/k8s.sources", "Types: deb\nURIs: https://mirror.example/$1/v1.34/deb/\n")
}

func TestDeb822IsFoundAndOnlyItsKubernetesEntryMoves(t *testing.T) {
	const (
		file  = "/etc/apt/sources.list.d/kubernetes.sources"
		entry = "Types: deb\r\nURIs: https://packages.example/core:/stable:/v1.33/deb/\r\nSuites: /\r\n"
		rest  = "# URIs: https://packages.example/core:/stable:/v1.31/deb/\r\n\r\n" +
			"URIs: https://packages.example/cri-o:/stable:/v1.33/deb/\r\n"
	)
	m := newPackaged(t, byApt)
	m.write(aptFile, "# "+aptText)
	m.write(file, entry+rest)
	m.must(m.run(kubelet, "1.34.3", false))
	m.holds(file, at134(entry)+rest)
	m.holds(aptFile, "# "+aptText)
}

func TestABadRepositoryKeyIsNamedWithItsFix(t *testing.T) {
	const sqv = "Err:1 InRelease\n  Sub-process /usr/bin/sqv returned an error code (1), error message is: "
	for output, want := range map[string]string{
		"W: GPG error: The following signatures were invalid: EXPKEYSIG 234654DA9A296436":                   "has expired",
		"W: An error occurred during the signature verification. KEYEXPIRED 1730565000":                     "has expired",
		"W: GPG error: the public key is not available: NO_PUBKEY 234654DA9A296436":                         "is missing",
		sqv + "Signing key on DE15B144 is bad: The primary key is not live because: Expired on 2024-11-02Z": "has expired",
		sqv + "Missing key DE15B144, which is needed to verify signature.":                                  "is missing",
		sqv + "Signing key on DE15B144 is not bound: No binding signature at time 2026-04-08T16:18:52Z":     "is not accepted",
	} {
		m := newPackaged(t, byApt)
		m.write(aptFile, strings.Replace(aptText, "//", "//user:secret@", 1))
		// An old apt exits with 0, and keeps the index that it had.
		m.on("apt-get", "echo '"+output+"'; echo 'W: Some index files failed to download.'")
		m.fails(m.run(stage, "1.34.3", false), "signing key "+want,
			"download https://packages.example/core:/stable:/v1.34/deb/Release.key, and write it to /etc/apt/keyrings/k8s.gpg")
	}
	m := newPackaged(t, byDnf)
	m.on("dnf", "echo 'Public key for kubelet.rpm is not installed'; echo 'Error: GPG check FAILED'; exit 1")
	m.fails(m.run(stage, "1.34.3", false), "key is missing",
		"rpm --import https://packages.example/core:/stable:/v1.34/rpm/repodata/repomd.xml.key")
}

func TestAPackageManagersFailureStopsTheWorkAndKeepsTheHold(t *testing.T) {
	m := newPackaged(t, byApt)
	m.must(m.run(stage, "1.34.3", false))
	m.on("apt-get", "echo 'W: Failed to fetch InRelease  Connection refused'; echo 'W: Some index files failed to download.'")
	m.fails(m.run(stage, "1.34.9", false), "1.34.9 cannot be obtained", "Connection refused")
	m.on("apt-get", `echo 'install ok installed 1.33.4-1.1' > "$root/db/kubeadm"; echo 'E: no space'; exit 100`)
	m.fails(m.run(kubelet, "1.34.3", false), "apt-get: exit status 100 (E: no space)")
	m.holds("/db/kubeadm", "hold ok installed 1.33.4-1.1\n")
	m.holds(aptFile, aptText)
}

func TestACopyThatShadowsThePackageIsFound(t *testing.T) {
	m := newPackaged(t, byDnf)
	m.program("/usr/local/bin/kubeadm", "1.33.4")
	m.fails(m.run(kubelet, "1.34.3", false), "kubeadm is 1.33.4, not 1.34.3", "remove the other copy")
	m.runs("kubelet", "1.33.4")
}

func TestOnlyDownloadsGetTheProxy(t *testing.T) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); isProxy(variable) {
			t.Setenv(name, "")
			if err := os.Unsetenv(name); err != nil {
				t.Fatal(err)
			}
		}
	}
	t.Setenv("HTTPS_PROXY", "upper")
	t.Setenv("no_proxy", "lower")
	t.Setenv("Socks_Proxy", "mixed")
	t.Setenv("SITE", "kept")
	withBothManagers(t, func(m *machine) {
		for _, name := range []string{"apt-get", "dnf", "kubeadm"} {
			const record = `echo "$https_proxy,$HTTPS_PROXY,$no_proxy,$NO_PROXY,$Socks_Proxy,$SITE" > "$root/saw-$name"`
			m.on(name, record+"\n"+m.read("/on/"+name))
		}
		m.must(m.run(kubelet, "1.34.3", false))
		m.holds("/saw-kubeadm", ",,,,,kept\n")
		m.remove("/saw-kubeadm")
		_, err := m.packages().capture(m.Context(), nil, "kubeadm", "upgrade", "diff")
		m.must(err)
		m.holds("/saw-kubeadm", ",,,,,kept\n")

		manager := map[string]string{byApt: "/saw-apt-get", byDnf: "/saw-dnf"}[m.driver.Settings.Install]
		m.holds(manager, "upper,upper,lower,lower,mixed,kept\n")
		m.remove(manager)
		m.write("/offline", "")
		m.fails(m.run(FindVersions, "1.35", false), "Failed to")
		m.holds(manager, "upper,upper,lower,lower,mixed,kept\n")
	})
}

func (m *machine) stagedArchive(v, name string) string {
	file, err := filepath.Rel(m.root, m.packages().manager().archives(version.Read(v))[name])
	m.must(err)
	return file
}
