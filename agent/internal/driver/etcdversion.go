//go:build unix

package driver

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/version"
)

// checkEtcdUpgrade fails if kubeadm would take this node's etcd to 3.6 while any member is older than [version.EtcdSafeFor36].
func (k *kubeadm) checkEtcdUpgrade(ctx context.Context, options upgradeOptions) error {
	if !options.upgradesEtcd() || !k.host.Has(manifestOf(events.Etcd)) {
		return nil
	}
	pod, err := readStaticPod(k.host, events.Etcd)
	now := releaseOfImage(pod.Image)
	if err != nil || now.Known() && !now.Older(version.Etcd36) {
		return err
	}
	images, err := k.targetImages(ctx)
	at := slices.IndexFunc(images, func(image string) bool { return imageName(image) == events.Etcd })
	if at < 0 {
		return err
	}
	next := releaseOfImage(k.manifestImage(options, images[at]))
	if !next.Known() || next.Older(version.Etcd36) {
		return nil
	}
	members := k.etcdMembers(ctx)
	members["this node's"] = now
	for _, name := range slices.Sorted(maps.Keys(members)) {
		if members[name].Older(version.EtcdSafeFor36) {
			return fmt.Errorf("kubeadm %s would upgrade etcd to %s, and %s member runs %s: from below %s, removed members can come back "+
				"and cost quorum. Move every member to %[5]s or a later 3.5 first, one node at a time, by the image in %s; "+
				"or keep etcd at 3.5 with etcd.local.imageTag in the ConfigMap kube-system/kubeadm-config, "+
				"and say so under expect in the agent's configuration",
				k.target, next, name, members[name], version.EtcdSafeFor36, manifestOf(events.Etcd))
		}
	}
	return nil
}

// etcdMembers asks each member for its version. One that does not answer is left out, and then fails kubeadm's own health check.
func (k *kubeadm) etcdMembers(ctx context.Context) map[string]version.Version {
	const members, name, clientURLs, statusVersion = 2, 2, 4, 2
	versions := map[string]version.Version{}
	servers, transport, err := k.etcdClient()
	ask := func(server, method string, use func(message) error) error {
		ctx, cancel := context.WithTimeout(ctx, queryTimeout)
		defer cancel()
		return callGRPC(ctx, transport, strings.TrimRight(server, "/")+"/etcdserverpb."+method, nil, use)
	}
	var list [][]byte
	for at := 0; at < len(servers) && list == nil; at++ {
		err = ask(servers[at], "Cluster/MemberList", func(answer message) error { list = answer[members]; return nil })
	}
	for _, encoded := range list {
		member, failed := parseMessage(encoded)
		if failed == nil {
			failed = ask(string(member.last(clientURLs)), "Maintenance/Status", func(answer message) error {
				versions[string(member.last(name))+"'s"] = version.Read(string(answer.last(statusVersion)))
				return nil
			})
		}
		if failed != nil {
			err = failed
		}
	}
	if err != nil {
		k.log("not every etcd member reported its version: " + err.Error())
	}
	return versions
}
