package main

import (
	"bytes"
	"context"
	"embed"
	"fmt"
	"log"
)

// kubeadmFiles become /etc/kubeadm in a guest.
//
//go:embed kubeadm
var kubeadmFiles embed.FS

// installScripts set up a host as kubeadm's guide to installing it does. Each takes the minor.
var installScripts = map[string]string{
	"apt": `mkdir -p /etc/apt/keyrings
/usr/lib/apt/apt-helper download-file http://lab/core:/stable:/v%[1]s/deb/Release.key /etc/apt/keyrings/kubernetes.asc
echo 'deb [signed-by=/etc/apt/keyrings/kubernetes.asc] http://lab/core:/stable:/v%[1]s/deb/ /' >/etc/apt/sources.list.d/kubernetes.list
apt-get update
apt-get install -y kubelet kubeadm kubectl
apt-mark hold kubelet kubeadm kubectl`,
	"dnf": `mkdir -p /etc/yum.repos.d
printf '%%s\n' '[kubernetes]' name=Kubernetes baseurl=http://lab/core:/stable:/v%[1]s/rpm/ enabled=1 gpgcheck=1 \
	gpgkey=http://lab/core:/stable:/v%[1]s/rpm/repodata/repomd.xml.key \
	'exclude=kubelet kubeadm kubectl cri-tools kubernetes-cni' >/etc/yum.repos.d/kubernetes.repo
dnf install -y kubelet kubeadm kubectl --disableexcludes=kubernetes`,
}

const pullScript = `systemctl enable kubelet
for image in pause:%s kube-proxy:v%s web:1; do ctr --namespace k8s.io images pull --plain-http lab:5000/$image >/dev/null; done`

// nodeMachine has the first release's packages and a worker's images, and belongs to no cluster.
func (h *harness) nodeMachine(ctx context.Context, w wiring, install string) (machine, error) {
	m, first := h.bare, releases[0]
	script := fmt.Sprintf(installScripts[install], first.minor()) + "\n" + fmt.Sprintf(pullScript, first.pause, first.version)
	var err error
	m.disk, err = h.cache.entry("node-"+install, []any{m.disk, h.repositories, h.nodeImages, script}, func(disk string) error {
		g, err := h.bare.define(ctx, w, "w-1", disk, 2)
		if err != nil {
			return err
		}
		defer g.end()
		return inOrder(
			func() error { return g.powerOn(ctx) },
			func() error { return g.do(ctx, script) },
			func() error { return g.powerOff(ctx) },
		)
	})
	return m, err
}

// networkScript gives a node its address, its pods' subnet, and routes to the other nodes' pods. It takes the node's index.
const networkScript = `tar -x -m -C /etc
mkdir -p /etc/cni/net.d
cat >/etc/cni/net.d/bridge.conflist <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "isDefaultGateway": true, "hairpinMode": true,
  "ipam": {"type": "host-local", "subnet": "10.244.%[1]d.0/24", "dataDir": "/run/cni-addresses"}}]}
END
{
	printf '[Match]\nName=eth1\n[Network]\nAddress=192.168.76.1%[1]d/24\nLinkLocalAddressing=no\n'
	for n in 0 1 2; do [ $n = %[1]d ] || printf '[Route]\nDestination=10.244.%%d.0/24\nGateway=192.168.76.1%%d\n' $n $n; done
} >/etc/systemd/network/cluster.network
networkctl reload
until ip -4 address show eth1 | grep -q inet; do sleep 1; done`

// prepareNode makes a guest that has booted from a nodeMachine into one node.
func (g *guest) prepareNode(ctx context.Context) error {
	files, err := tarOf(kubeadmFiles)
	if err == nil {
		// Until kubeadm has configured it, the kubelet only starts and exits, which is costly here.
		_, err = g.shell(ctx, bytes.NewReader(files), "systemctl stop kubelet\n"+fmt.Sprintf(networkScript, g.index()))
	}
	return err
}

// join runs kubeadm join, with a kubeconfig that leads to the cluster and may ask for a kubelet's certificate.
func (g *guest) join(ctx context.Context, kubeconfig []byte) error {
	log.Printf("running kubeadm join on %s", g.name)
	_, err := g.shell(ctx, bytes.NewReader(kubeconfig),
		"cat >/run/discovery.conf; kubeadm join --config /etc/kubeadm/join.yaml; sync")
	return err
}
