//go:build unix

package driver

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// This file simulates what a kubeadm node asks: the API server, the runtime's images, and the answers of kubeadm and systemd.
// Each keeps its state in the machine's files.

const (
	configYAML     = kubeletDir + "/" + kubeletConfig
	clusterMap     = "/api/kubeadm-config"
	kubeletMap     = "/api/kubelet-config"
	clusterHeading = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\nkubernetesVersion: v1.33.4\n"

	// kubeadmAnswers copies /rendered to a dry run's folder, lists images, and keeps the configuration that it was given.
	kubeadmAnswers = `
copy() { while IFS= read -r line; do printf '%s\n' "$line"; done < "$1" > "$2"; }
for config; do :; done
copy "$config" "$root/given-to-$1"
echo "$name@$version $*" >> "$root/questions"
if [ "$1" = config ]; then
	read -r etcd < "$root/etcd-of-kubeadm"
	for image in kube-apiserver:v$version kube-proxy:v$version pause:3.10 etcd:$etcd; do echo "images.example/$image"; done
	exit
fi
[ "$5" = --dry-run ] || exit 1
pattern='kube-*'; [ "$3" = etcd ] && pattern='etcd*'
for file in "$root"/rendered/$pattern; do copy "$file" "$KUBEADM_INIT_DRYRUN_DIR/${file##*/}"; done
`
	kubeletStarts = `echo >> "$root` + startedSocket + `"; echo ActiveState=active SubState=running NRestarts=0`
)

func init() { startPoll = time.Millisecond }

func (m *machine) joinCluster() {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name := strings.TrimPrefix(r.URL.Path, "/api/v1/namespaces/kube-system/configmaps/")
		if !m.host().Has("/api/" + name) {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		key := map[string]string{"kubeadm-config": "ClusterConfiguration", "kubelet-config": "kubelet"}[name]
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(corev1.ConfigMap{Data: map[string]string{key: m.read("/api/" + name)}})
	}))
	m.Cleanup(server.Close)
	m.write(kubeletKubeconfig, fmt.Sprintf(
		"clusters: [{name: c, cluster: {server: %q}}]\ncontexts: [{name: c, context: {cluster: c}}]\ncurrent-context: c\n", server.URL))
	m.write(clusterMap, clusterHeading)
	m.write(kubeletMap, "kind: KubeletConfiguration\n")
	m.write("/etcd-of-kubeadm", "3.5.21-0\n")
	m.write("/answers/kubeadm", kubeadmAnswers)
	m.write("/answers/systemctl", kubeletStarts)
	m.write(startedSocket, "")
	m.write("/runtime/pods/k8s-app=kube-proxy", "")
}

// runtimeCalls has the images in /runtime/images, and a registry that is down while /runtime/outage exists.
func (m *machine) runtimeCalls(others http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		method := path.Base(r.URL.Path)
		if method == "Version" {
			others.ServeHTTP(w, r)
			return
		}
		body, _ := io.ReadAll(r.Body)
		request, _ := parseMessage(body[5:])
		inner, _ := parseMessage(request.last(1))
		image, found := string(inner.last(1)), false
		switch method {
		case "ListPodSandbox":
			label, _ := parseMessage(inner.last(3))
			found = m.host().Has(fmt.Sprintf("/runtime/pods/%s=%s", label.last(1), label.last(2)))
		case "ImageStatus":
			found = strings.Contains(m.read("/runtime/images"), image+"\n")
		case "PullImage":
			if m.host().Has("/runtime/outage") {
				w.Header().Set("Grpc-Status", "2")
				w.Header().Set("Grpc-Message", "connection refused %2250%25%22")
				return
			}
			found = os.WriteFile(m.path("/runtime/images"), []byte(m.read("/runtime/images")+image+"\n"), 0o600) == nil
		}
		if found {
			respond(w, field(1, []byte("an id")))
		} else {
			respond(w, nil)
		}
	}
}

func respond(w http.ResponseWriter, answer []byte) {
	_, _ = w.Write(append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(answer))), answer...))
	w.Header().Set(http.TrailerPrefix+"Grpc-Status", "0")
}

// etcdCalls has a member for each line of /etcd-members, which is its version.
func (m *machine) etcdCalls(others http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		switch first, _, _ := strings.Cut(r.URL.Path[1:], "/"); {
		case r.URL.Path == "/etcdserverpb.Cluster/MemberList":
			var list []byte
			for at, v := range strings.Fields(m.read("/etcd-members")) {
				member := append(field(2, fmt.Appendf(nil, "cp-%d", at)), field(4, []byte("https://"+r.Host+"/"+v))...)
				list = append(list, field(2, member)...)
			}
			respond(w, list)
		case strings.HasSuffix(r.URL.Path, "/etcdserverpb.Maintenance/Status"):
			respond(w, field(2, []byte(first)))
		default:
			others.ServeHTTP(w, r)
		}
	}
}
