//go:build unix

package driver

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/refit-k8s/refit/internal/model/cluster"
)

// finds looks for a minor's versions, in a folder of its own as an agent gives it.
func (m *machine) finds(minor string, want ...string) (offer cluster.Offer) {
	m.Helper()
	m.must(m.find(minor))
	m.must(json.Unmarshal([]byte(m.read("/lookup/"+OfferFile)), &offer))
	if !slices.Equal(offer.Versions, want) {
		m.Errorf("%s: found %q, want %q", minor, offer.Versions, want)
	}
	return offer
}

func (m *machine) find(minor string) error {
	m.remove("/lookup")
	return Job{Driver: m.driver, Kind: FindVersions, Version: minor, StateDir: "/lookup"}.Run(m.Context(), m.host(), &m.said)
}

func TestAFolderOffersItsCompleteReleases(t *testing.T) {
	m := newMachine(t, Driver{Kubeadm, fromFolder})
	m.fails(m.find("1.34"), "check source")
	for _, v := range []string{"1.33.4", "1.34.3", "1.34.10", "1.34.11", "1.34.12-rc.0"} {
		m.write(released(v, "kubeadm"), "")
		m.write(released(v, "kubelet"), "")
	}
	m.remove(released("1.34.11", "kubelet"))
	m.finds("1.34", "1.34.10", "1.34.3")
	m.fails(m.find("1.35"), "/srv has no release of 1.35")

	m = newMachine(t, Driver{RKE2, Settings{Source: "/srv"}})
	for _, v := range []string{"v1.34.3+rke2r1", "v1.34.3+rke2r3", "v1.34.4-rc1+rke2r1", "notes"} {
		m.write("/srv/"+v+"/rke2.linux-"+runtime.GOARCH, "")
	}
	m.finds("1.34", "1.34.3+rke2r3", "1.34.3+rke2r1")
}

func TestAPlainHTTPSourceOffersWhatHasChecksums(t *testing.T) {
	sums := map[string]string{}
	for _, file := range []string{released("1.34.3", "kubeadm"), released("1.34.3", "kubelet"), released("1.34.4", "kubeadm")} {
		sums[strings.TrimPrefix(file, "/srv/")] = strings.Repeat("0", 64)
	}
	settings := Settings{Install: byBinaries, Source: "http://releases.example", Checksums: sums}
	newMachine(t, Driver{Kubeadm, settings}).finds("1.34", "1.34.3")
}

func TestAChannelOffersItsNewestRelease(t *testing.T) {
	routes := http.NewServeMux()
	routes.HandleFunc("/stable-1.34.txt", func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, "\ufeffv1.34.3\r\n") })
	routes.Handle("/channels/v1.34", http.RedirectHandler("/releases/tag/v1.34.3%2Bk3s1", http.StatusFound))
	server, usual := httptest.NewTLSServer(routes), http.DefaultClient
	http.DefaultClient, channelServers[server.URL+"/k3s"] = server.Client(), server.URL+"/channels"
	t.Cleanup(func() {
		http.DefaultClient = usual
		delete(channelServers, server.URL+"/k3s")
		server.Close()
	})
	m := newMachine(t, Driver{Kubeadm, Settings{Install: byBinaries, Source: server.URL}})
	if !m.finds("1.34", "1.34.3").AndOlder {
		t.Error("the earlier releases are not on offer")
	}
	m.fails(m.find("1.35"), "a mirror needs stable-1.35.txt")

	m = newMachine(t, Driver{K3s, Settings{Source: server.URL + "/k3s/"}})
	m.finds("1.34", "1.34.3+k3s1")
	m.fails(m.find("1.35"), "404 Not Found", "list versions")
}

// apt is the real one, with a configuration that keeps it inside the simulated host. It only reads an index.
func TestRealAptFindsWhatTheMinorsRepositoryHas(t *testing.T) {
	m := newMachine(t, Driver{Kubeadm, Settings{Install: byApt}})
	for _, name := range []string{"apt-get", "apt-cache"} {
		program, err := exec.LookPath(name)
		if err != nil {
			t.Skip("this machine has no apt")
		}
		m.write("/usr/bin/"+name, fmt.Sprintf("#!/bin/sh\nPATH=/usr/bin:/bin APT_CONFIG='%s' exec %s \"$@\"\n",
			m.path("/apt.conf"), program))
	}
	m.write("/apt.conf", fmt.Sprintf(`Dir "%[1]s"; Dir::State::status "%[1]s/status"; APT::Architecture "amd64"; Acquire::Retries "0";`,
		m.root))
	m.write("/status", "")
	var index strings.Builder
	for _, p := range []string{
		"kubeadm 1.34.3-1.1 amd64", "kubelet 1.34.3-1.1 amd64", "kubeadm 1.34.10-1.1 amd64", "kubelet 1.34.10-2.1 amd64",
		"kubeadm 1.34.11-1.1 amd64", "kubelet 1.34.11-1.1 arm64", "kubeadm 1.34.12~rc.0-1.1 amd64", "kubelet 1.34.12~rc.0-1.1 amd64",
	} {
		f := strings.Fields(p)
		_, _ = fmt.Fprintf(&index, "Package: %s\nVersion: %s\nArchitecture: %s\nFilename: a.deb\nSize: 1\n\n", f[0], f[1], f[2])
	}
	// The repository's name does not resolve, so only the proxy leads to it.
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); r.URL.Path != "/core:/stable:/v1.34/deb/Packages" || password != "secret" {
			http.NotFound(w, r)
			return
		}
		_, _ = fmt.Fprint(w, index.String())
	}))
	t.Cleanup(proxy.Close)
	for name, value := range map[string]string{"http_proxy": proxy.URL, "HTTP_PROXY": proxy.URL, "no_proxy": "", "NO_PROXY": ""} {
		t.Setenv(name, value)
	}
	source := "deb [trusted=yes] http://user:secret@packages.example/core:/stable:/v1.33/deb/ /\n"
	m.write(aptFile, source)
	m.finds("1.34", "1.34.10", "1.34.3")
	m.holds(aptFile, source)
	err := m.find("1.35")
	if m.fails(err, "404", "check that 1.35 is released", aptFile); err != nil && strings.Contains(err.Error(), "secret") {
		t.Errorf("the password is in %q", err)
	}
}

func TestDnfFindsWhatTheMinorsRepositoryHas(t *testing.T) {
	m := newMachine(t, Driver{Kubeadm, Settings{Install: byDnf}})
	m.write(dnfFile, dnfText+dnfHold)
	m.program("/usr/bin/dnf", "")
	m.on("dnf", `echo "Kubernetes  12 kB/s"; for v in 1.34.3 1.34.2; do echo "kubeadm | $v-150500.1.1 | "; done; `+
		`echo "kubelet | 1.34.2-150500.1.1 | "`)
	m.finds("1.34", "1.34.2")
	m.holds("/lookup/staged/1.34/sources/kubernetes.repo", strings.ReplaceAll(dnfText, "v1.33", "v1.34"))
	m.on("dnf", `echo "Error: Failed to download metadata for https://user:secret@packages.example/"; exit 1`)
	m.fails(m.find("1.34"), "Failed to download metadata for https://packages.example/", dnfFile)
}
