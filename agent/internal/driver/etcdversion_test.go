//go:build unix

package driver

import (
	"testing"

	"github.com/refit-k8s/refit/events"
)

func TestEtcdGoesTo36OnlyFromASafePatch(t *testing.T) {
	for name, c := range map[string]struct {
		now, next, members string
		args               []string
		refusal            string
	}{
		"this member is old":     {now: "3.5.21-0", next: "3.6.5-0", refusal: "this node's member runs 3.5.21"},
		"another is old":         {now: "3.5.26-0", next: "3.6.5-0", members: "3.5.26 3.5.25 3.6.5", refusal: "cp-1's member runs 3.5.25"},
		"a tag with no version":  {now: "latest", next: "3.6.5-0", members: "3.5.9", refusal: "cp-0's member runs 3.5.9"},
		"all are safe":           {now: "3.5.26-0", next: "3.6.5-0", members: "3.5.26 3.5.27 3.6.5"},
		"this one has moved":     {now: "3.6.4-0", next: "3.6.5-0", members: "3.5.21"},
		"pinned":                 {now: "3.5.21-0", next: "3.5.21-0"},
		"pinned by a patch":      {now: "3.5.21-0", next: "3.6.5-0", args: []string{"--patches", "/patches"}},
		"left alone":             {now: "3.5.21-0", next: "3.6.5-0", args: []string{"--etcd-upgrade=false"}},
		"left alone by the file": {now: "3.5.21-0", next: "3.6.5-0", args: []string{"--config", "/upgrade.yaml"}},
	} {
		t.Run(name, func(t *testing.T) {
			m := newWorker(t, fromFolder)
			m.serveEtcd("0", sealed("keys")...)
			m.manifest(events.Etcd, c.now)
			m.write("/etcd-of-kubeadm", c.next+"\n")
			m.write("/etcd-members", c.members)
			m.write("/patches/etcd.yaml", "spec: {containers: [{name: etcd, image: 'etcd:3.5.21'}]}")
			m.write("/upgrade.yaml", "apply: {etcdUpgrade: false}\nnode: {etcdUpgrade: false}")
			m.driver.Settings.ApplyArgs, m.driver.Settings.NodeArgs = c.args, c.args
			for _, first := range []bool{true, false} {
				if err := m.run(controlPlane, "1.34.3", first); c.refusal == "" {
					m.must(err)
				} else {
					m.fails(err, "would upgrade etcd to 3.6.5, and "+c.refusal,
						"Move every member to 3.5.26 or a later 3.5", "etcd.local.imageTag")
					m.called()
				}
			}
		})
	}
}
