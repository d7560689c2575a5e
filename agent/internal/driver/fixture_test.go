//go:build unix

package driver

import (
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/refit-k8s/refit/agent/internal/host"
	"github.com/refit-k8s/refit/events"
)

const (
	stage        = events.CommandStage
	controlPlane = events.CommandUpgradeControlPlane
	kubelet      = events.CommandUpgradeKubelet
	rollBack     = events.CommandRollBackKubelet

	state = "/var/lib/refit"

	// script is every simulated program. It uses only the shell's builtins, as its PATH leads nowhere but into the root.
	// It answers for its version, records any other call, and then runs what the test has put in on/NAME.
	script = `#!/bin/sh
root='%s' name=%s version=%s
[ "$version" = packaged ] && read -r version < "$root/versions/$name"
case "$1" in version|--version) echo "$name version v$version (0a1b2c)"; exit;; is-*) [ -e "$root/units/$3.$1" ]; exit;; esac
case "$1" in config|init|show) . "$root/answers/$name"; exit;; esac
echo "$name${version:+@$version} $*" >> "$root/calls"
if [ -e "$root/on/$name" ]; then . "$root/on/$name"; fi
`
)

// machine is a simulated host: a folder with scripts for programs. The tests
// are not parallel, since a script cannot be run while a fork holds it open for writing.
type machine struct {
	*testing.T
	root   string
	driver Driver
	said   strings.Builder
}

func newMachine(t *testing.T, driver Driver) *machine {
	// Not t.TempDir, whose name is too long for a socket.
	root, err := os.MkdirTemp("", "host")
	m := &machine{T: t, root: root, driver: driver}
	m.must(err)
	t.Cleanup(func() { m.must(os.RemoveAll(root)) })
	m.driver.Settings.MinFreeMiB = new(uint32(1))
	m.must(m.driver.Check())
	m.write(state+"/lock", "")
	m.write("/sys/fs/cgroup/cgroup.controllers", "cpu memory")
	m.program("/usr/bin/systemctl", "")
	return m
}

// newWorker has kubeadm 1.33.4, and for binaries a folder with later releases.
func newWorker(t *testing.T, settings Settings) *machine {
	m := newMachine(t, Driver{Kubeadm, settings})
	for _, name := range []string{"kubeadm", "kubelet", "kubectl"} {
		if settings.Install != byBinaries {
			m.program("/usr/bin/"+name, "packaged")
			m.write("/versions/"+name, "1.33.4\n")
			continue
		}
		m.program("/usr/bin/"+name, "1.33.4")
		for _, v := range []string{"1.34.3", "1.35.0"} {
			m.program(released(v, name), v)
			m.write(released(v, name)+".sha256", m.sum(released(v, name)))
		}
	}
	m.write("/var/lib/kubelet/config.yaml", "kind: KubeletConfiguration\n")
	m.write("/var/lib/kubelet/kubeadm-flags.env", `KUBELET_KUBEADM_ARGS="--container-runtime-endpoint=unix:///var/run/cri.sock"`)
	m.write("/proc/swaps", "Filename Type Size Used Priority\n")
	m.must(os.Symlink("/run", m.path("/var/run")))
	m.serveRuntime("/run/cri.sock", "0")
	m.joinCluster()
	return m
}

var fromFolder = Settings{Install: byBinaries, Source: "/srv"}

func released(v, name string) string {
	return "/srv/v" + v + "/bin/linux/" + runtime.GOARCH + "/" + name
}

func (m *machine) must(err error) {
	m.Helper()
	if err != nil {
		m.Fatal(err)
	}
}

func (m *machine) host() host.Host         { return host.Host{Root: m.root} }
func (m *machine) path(name string) string { return filepath.Join(m.root, name) }
func (m *machine) sum(name string) string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(m.read(name))))
}
func (m *machine) remove(name string) { m.must(os.RemoveAll(m.path(name))) }

func (m *machine) write(name, text string) {
	m.must(errors.Join(os.MkdirAll(filepath.Dir(m.path(name)), 0o755), os.WriteFile(m.path(name), []byte(text), 0o755)))
}

func (m *machine) read(name string) string {
	text, _ := os.ReadFile(m.path(name)) // what is not there is empty
	return string(text)
}

func (m *machine) program(path, version string) {
	name, _, _ := strings.Cut(filepath.Base(path), ".")
	m.write(path, fmt.Sprintf(script, m.root, strings.TrimSuffix(name, "-"+runtime.GOARCH), version))
}

func (m *machine) on(program, text string) { m.write("/on/"+program, text) }

func (m *machine) run(kind events.CommandKind, version string, first bool) error {
	m.remove("/calls")
	return Job{Driver: m.driver, Kind: kind, Version: version, First: first, StateDir: state}.Run(m.Context(), m.host(), &m.said)
}

// does runs a job that must succeed, with exactly these calls.
func (m *machine) does(kind events.CommandKind, version string, calls ...string) {
	m.Helper()
	m.must(m.run(kind, version, false))
	m.called(calls...)
}

func (m *machine) called(want ...string) {
	m.Helper()
	got := strings.FieldsFunc(strings.ReplaceAll(m.read("/calls"), m.root, ""), func(r rune) bool { return r == '\n' })
	if !slices.Equal(got, want) {
		m.Errorf("want the calls\n%s\ngot\n%s", strings.Join(want, "\n"), strings.Join(got, "\n"))
	}
}

func (m *machine) fails(err error, texts ...string) {
	m.Helper()
	for _, text := range texts {
		if err == nil || !strings.Contains(err.Error(), text) {
			m.Errorf("want an error with %q, got %v", text, err)
		}
	}
}

func (m *machine) holds(name, want string) {
	m.Helper()
	if got := m.read(name); got != want {
		m.Errorf("%s: want %q, got %q", name, want, got)
	}
}

func (m *machine) runs(program, want string) {
	m.Helper()
	if got, err := versionOf(m.Context(), m.host(), program); err != nil || got.String() != want {
		m.Errorf("%s: want %s, got %s, %v", program, want, got, err)
	}
}

// answering is a simulated gRPC server with one call. Each text is field 3 of a message.
func answering(path, status string, texts ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); r.URL.Path != path || r.ProtoMajor != 2 || string(body) != "\x00\x00\x00\x00\x00" {
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		for _, text := range texts {
			fields := protowire.AppendString([]byte{2 << 3, 7, 3<<3 | 2}, text)
			_, _ = w.Write(append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(fields))), fields...))
		}
		w.Header().Set(http.TrailerPrefix+"Grpc-Status", status)
	}
}

func (m *machine) serveRuntime(socket, status string) {
	m.must(os.MkdirAll(filepath.Dir(m.path(socket)), 0o755))
	m.remove(socket)
	listener, err := net.Listen("unix", m.path(socket))
	m.must(err)
	handler := m.runtimeCalls(answering("/runtime.v1.RuntimeService/Version", status, "2.1.0"))
	server := &http.Server{Handler: handler, Protocols: new(http.Protocols)}
	server.Protocols.SetUnencryptedHTTP2(true)
	go func() { _ = server.Serve(listener) }()
	m.Cleanup(func() { _ = server.Close() })
}

func sealed(parts ...string) []string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "")))
	return append(parts, string(sum[:]))
}

// serveEtcd makes the machine a control-plane node, with a simulated etcd that wants a client certificate.
func (m *machine) serveEtcd(status string, blobs ...string) {
	server := httptest.NewUnstartedServer(m.etcdCalls(answering("/etcdserverpb.Maintenance/Snapshot", status, blobs...)))
	server.EnableHTTP2, server.TLS = true, &tls.Config{ClientAuth: tls.RequireAnyClientCert}
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	m.Cleanup(server.Close)
	key, err := x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)
	m.must(err)
	m.write("/pki/etcd.crt", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	m.write("/pki/etcd.key", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
	// The first address is a member that does not serve snapshots.
	m.manifest(events.APIServer, "v1.33.4", "--etcd-servers="+server.URL+"/down,"+server.URL,
		"--etcd-cafile=/pki/etcd.crt", "--etcd-certfile=/pki/etcd.crt", "--etcd-keyfile=/pki/etcd.key")
	m.manifest(events.Etcd, "3.5.21-0")
}

func (m *machine) manifest(component, tag string, flags ...string) {
	const spec = "spec:\n  containers:\n  - name: %[1]s\n    image: images.example:5000/%[1]s:%s\n    command:\n    - %s\n"
	const metadata = "metadata: {annotations: {" + endpointAnnotation + ": '192.0.2.7:6443'}}\n"
	command := strings.Join(append([]string{component}, flags...), "\n    - ")
	m.write(manifestOf(component), fmt.Sprintf(spec, component, tag, command)+metadata)
	m.write("/rendered/"+component+".yaml", m.read(manifestOf(component)))
}
