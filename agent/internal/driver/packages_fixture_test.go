//go:build unix

package driver

import (
	"archive/tar"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const (
	aptFile = "/etc/apt/sources.list.d/kubernetes.list"
	aptText = "deb [signed-by=/etc/apt/keyrings/k8s.gpg] https://packages.example/core:/stable:/v1.33/deb/ /\n"
	dnfFile = "/etc/yum.repos.d/kubernetes.repo"
	dnfText = "[kubernetes]\nbaseurl=https://packages.example/core:/stable:/v1.33/rpm/\n" +
		"gpgkey=https://packages.example/core:/stable:/v1.33/rpm/repodata/repomd.xml.key\n"
	dnfHold = "exclude=kubelet kubeadm kubectl cri-tools\n"
)

// simulatedManagers are apt, dpkg, dnf and rpm, with the habits of the real ones that the driver must allow for. An archive holds
// "NAME VERSION", db/NAME is the package database, and versions/NAME what the installed program answers. A test can put a script in
// "during", which runs in the middle of each package's install, and can take the repository away by making the file "offline".
var simulatedManagers = map[string]string{
	"apt-get": `[ "$DEBIAN_FRONTEND" = noninteractive ] || exit 9
for word; do case $word in Dir::Cache=*) cache=${word#*=}/archives;; Dir::State::Lists=*) lists=${word#*=};; esac; done
online() { if [ -e "$root/offline" ]; then echo 'E: Failed to fetch'; exit 100; fi; }
case " $* " in
*" update "*) online; echo index > "$lists/packages.example_Packages"; exit;;
*" download "*) mode=download;;
*) for entry in "$root"/db/*; do read -r _ flag _ < "$entry"; [ $flag = ok ] || { echo 'E: needs to be reinstalled'; exit 100; }; done
   case "$*" in *--download-only*) mode=cache;; *) mode=install;; esac;;
esac
[ $mode = install ] && [ -e "$root/var/lib/dpkg/updates/0000" ] && { echo 'E: dpkg was interrupted'; exit 100; }
for word; do case $word in kube???=*)
  package=${word%=*} v=${word#*=}; v=${v%-\*}; file=$cache/${package}_$v-1.1_all.deb; read -r _ _ _ have < "$root/db/$package"
  case "$have $mode $*" in "$v-1.1 download "*|*--reinstall*) ;; "$v-1.1 "*) continue;; esac
  [ $mode = cache ] && [ -e "$root/local" ] && continue
  [ $mode = download ] && file=$PWD/${file##*/}
  [ -e "$file" ] || { online; echo "$package $v" > "$file"; }
  [ $mode != install ] || unpack "$file"
esac; done; exit 0`,
	"dpkg": `[ "$DPKG_FRONTEND_LOCKED" ] || exit 2
command -p rm -f "$root/var/lib/dpkg/updates/0000"
if [ "$1" = --unpack ]; then shift; for file; do unpack "$file"; done; fi`,
	"apt-mark": `[ "$DPKG_FRONTEND_LOCKED" ] || exit 100
shift; for package; do read -r _ rest < "$root/db/$package"; echo "hold $rest" > "$root/db/$package"; done`,
	"dnf": `for word; do case $word in --setopt=cachedir=*) cache=${word##*=}/kubernetes/packages;; esac; done
case "$*" in *--destdir=*) cache=${word#*=};; *) [ -e "$root/local" ] && case "$*" in *--downloadonly*) exit;; esac;; esac
online() { if [ -e "$root/offline" ]; then echo 'Error: Failed to download metadata'; exit 1; fi; }
case "$*" in *metadata_expire=-1*) ;; *) online;; esac
command -p mkdir -p "$cache"
for word; do case $word in [kr]*-1.*)
  package=${word%-*} v=${word##*-}; file=$cache/$word-1.noarch.rpm; installed=install
  while read -r have; do [ "$have" = "$v" ] && installed=reinstall; done < "$root/db/$package"
  case " $* " in *" $installed "*) ;; *" install "*) continue;; *) echo 'Error: No packages marked for reinstall.'; exit 1;; esac
  [ -e "$file" ] || { online; echo "$package $v" > "$file"; }
  case "$*" in *--downloadonly*) ;; *) unpack "$file";; esac
esac; done; exit 0`,
	"rpm": `for file; do case $file in *.rpm) unpack "$file";; esac; done`,
}

// unpacking installs one archive, in the steps of dpkg or of rpm.
const unpacking = `unpack() {
  read -r package v < "$1"; [ "$v" ] || { echo "E: $1 is damaged"; exit 100; }
  case $1 in *.deb) echo "install reinstreq half-installed $v-1.1" > "$root/db/$package";; *) echo "$v" >> "$root/db/$package";; esac
  if [ -e "$root/during" ]; then . "$root/during"; fi
  program=${package%-common}; case $v in *~*) shown=${v%~*}+${v#*~};; *) shown=$v;; esac; echo "$shown" > "$root/versions/$program"
  [ -e "$root/whole/$program" ] && command -p cp "$root/whole/$program" "$root/usr/bin/$program"
  case $1 in *.deb) echo "install ok installed $v-1.1";; *) echo "$v";; esac > "$root/db/$package"
}
`

// simulatePackageManagers installs the simulated programs. Those that only read leave no line in the calls.
func (m *machine) simulatePackageManagers() {
	for name, text := range simulatedManagers {
		m.program("/usr/bin/"+name, "")
		m.on(name, unpacking+text)
	}
	reader := func(name, text string) {
		m.write("/usr/bin/"+name, fmt.Sprintf("#!/bin/sh\nroot='%s'\n%s", m.root, text))
	}
	reader("sync", `echo "$*" > "$root/synced"`)
	reader("dpkg-query", `command -p cat "$root/db/$3"`)
	reader("dpkg-deb", `read -r package v < "$2"; command -p cat "$root/payloads/$package-$v.tar"`)
	reader("rpm2cpio", `read -r package v < "$1"; command -p cat "$root/payloads/$package-$v.cpio"`)
	reader("rpm", `case $1 in --eval) echo /var/lib/rpm/.rpm.lock; exit;; --query) command -p cat "$root/db/$3"; exit;; esac`+
		"\n"+m.read("/usr/bin/rpm"))
	m.write("/var/lib/dpkg/status", "")
	m.write("/var/lib/apt/lists/lock", "")
}

// newPackaged is a worker that has 1.33.4 from apt or dnf.
func newPackaged(t *testing.T, manager string) *machine {
	m := newWorker(t, Settings{Install: manager})
	m.simulatePackageManagers()
	for _, name := range []string{"kubeadm", "kubelet", "kubectl"} {
		m.write("/db/"+name, map[string]string{byApt: "hold ok installed 1.33.4-1.1\n", byDnf: "1.33.4\n"}[manager])
		m.write("/whole/"+name, m.read("/usr/bin/"+name))
	}
	for _, v := range []string{"1.33.4", "1.34.3", "1.35.0"} {
		m.payload("kubeadm", v)
	}
	m.write(aptFile, aptText)
	m.write(dnfFile, dnfText+dnfHold)
	return m
}

// payload writes what dpkg-deb and rpm2cpio find in a package: another file, and then the program.
func (m *machine) payload(name, v string) {
	var tarred, cpio strings.Builder
	archive := tar.NewWriter(&tarred)
	for _, file := range [][2]string{{"./usr/share/doc/" + name, "words"}, {"./usr/bin/" + name, fmt.Sprintf(script, m.root, name, v)}} {
		m.must(archive.WriteHeader(&tar.Header{Name: file[0], Size: int64(len(file[1]))}))
		_, err := archive.Write([]byte(file[1]))
		m.must(err)
		header := fmt.Sprintf("070701%048d%08x%032d%08x%08d%s\x00", 0, len(file[1]), 0, len(file[0])+1, 0, file[0])
		for _, part := range []string{header, file[1]} {
			cpio.WriteString(part + strings.Repeat("\x00", -len(part)&3))
		}
	}
	m.must(archive.Close())
	m.write("/payloads/"+name+"-"+v+".tar", tarred.String())
	m.write("/payloads/"+name+"-"+v+".cpio", cpio.String())
}

// withBothManagers runs a test on a worker with apt, and on one with dnf.
func withBothManagers(t *testing.T, test func(m *machine)) {
	for _, manager := range []string{byApt, byDnf} {
		t.Run(manager, func(t *testing.T) { test(newPackaged(t, manager)) })
	}
}

// has checks the programs, the package database, the holds and the host's repository, which follows the kubelet.
func (m *machine) has(kubeadm, kubelet, kubectl string) {
	m.Helper()
	for name, v := range map[string]string{"kubeadm": kubeadm, "kubelet": kubelet, "kubectl": kubectl} {
		m.runs(name, v)
		m.holds("/db/"+name, map[string]string{byApt: "hold ok installed " + v + "-1.1\n", byDnf: v + "\n"}[m.driver.Settings.Install])
	}
	file, text := aptFile, aptText
	if m.driver.Settings.Install == byDnf {
		file, text = dnfFile, dnfText+dnfHold
	}
	m.holds(file, strings.ReplaceAll(text, "v1.33", "v"+kubelet[:4]))
	m.holds(state+"/"+installingFile, "")
}

var managerOption = regexp.MustCompile(` (-o \S+|--setopt=\S+|-y|--allow-\S+|--no-remove)`)

// managed checks the last job's calls to the package managers, without their usual options.
func (m *machine) managed(want ...string) {
	m.Helper()
	var got []string
	for line := range strings.Lines(strings.ReplaceAll(m.read("/calls"), m.root+state, "")) {
		if program, _, _ := strings.Cut(line, " "); simulatedManagers[program] != "" {
			got = append(got, strings.TrimSpace(managerOption.ReplaceAllString(line, "")))
		}
	}
	if !slices.Equal(got, want) {
		m.Errorf("want the calls\n%s\ngot\n%s", strings.Join(want, "\n"), strings.Join(got, "\n"))
	}
}
