package e2e

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/refit-k8s/refit/test/lab"
	"github.com/refit-k8s/refit/test/lab/labtest"
	"github.com/refit-k8s/refit/test/lab/scenario"
)

func TestTheChartRendersTheSameEachTime(t *testing.T) {
	c := labtest.Shared(t)
	run := c.Helm("template")
	if first := run.Exits(0).Stdout(); first != c.Helm("template").Exits(0).Stdout() || strings.Contains(first, "kind: Secret") {
		t.Error("two renderings differ, or hold a Secret")
	}
	if claims := renderedObject(c, run, "StatefulSet", "refit-nats").Spec.Claims; len(claims) != 1 ||
		claims[0].Spec.StorageClassName != nil {
		t.Errorf("with no cluster to look at, NATS claims %+v, want a volume of the default class", claims)
	}
	for _, part := range []string{"skew", "drain", "orchestrator"} {
		pod := renderedObject(c, run, "Deployment", "refit-"+part).Spec.Template.Spec
		prefers := pod.Affinity.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution[0].Preference.MatchExpressions[0].Key
		if secret := pod.Volumes[0].Secret.SecretName; secret != "refit-"+part || prefers != "node-role.kubernetes.io/control-plane" {
			t.Errorf("%s mounts %s, and prefers nodes with %s", part, secret, prefers)
		}
	}
}

func TestWhereTheChartKeepsTheLog(t *testing.T) {
	c := labtest.Shared(t, scenario.Group{Count: 4})
	c.RunKubectl("label", "node", "w-4", "node-role.kubernetes.io/control-plane=").Exits(0)
	want := func(nodes string, flags ...string) {
		t.Helper()
		run := tryChart(c, flags...)
		got, nats := renderedObject(c, run, "ConfigMap", "refit-nats").Data["nodes"], renderedObject(c,
			run, "StatefulSet", "refit-nats").Spec
		if got != nodes || (len(nats.Claims) == 1) != (nodes == "") || strings.Contains(run.Stdout(), "emptyDir") {
			t.Errorf("%v: the log is on the nodes %q and %d claims, want %q", flags, got, len(nats.Claims), nodes)
		}
		if args := nats.Template.Spec.Containers[0].Args; !slices.Contains(args, "--max-store=8053063680") {
			t.Errorf("the store has no limit of 7.5 GiB in %v", args)
		}
	}
	want("w-4,w-1,w-2")
	want("", "--set", "nats.storageClass=fast")
	c.Apply(`{apiVersion: storage.k8s.io/v1, kind: StorageClass, provisioner: lab.example/none,
  metadata: {name: usual, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}}`)
	t.Cleanup(func() {
		_ = c.Kubectl(context.Background(), "delete", "storageclass/usual", "configmap/refit-nats", "-n", lab.Namespace).Run()
	})
	want("")
	want("w-4", "--set", "nats.replicas=1")
	want("w-3,w-2,w-1", "--set", "nats.nodes={w-3,w-2,w-1}")
	tryChart(c, "--set", "nats.size=5Gi").Exits(1, "services.keepSize is 4Gi", "within 60% of nats.size")

	// An earlier install left its log on three nodes, of which one has since been removed.
	c.Apply(`{apiVersion: v1, kind: Namespace, metadata: {name: refit-system}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: refit-nats, namespace: refit-system}, data: {replicas: "3", nodes: "w-3,gone,w-1"}}`)
	want("w-3,w-4,w-1")
	tryChart(c, "--set", "nats.nodes={w-1,w-2,w-3}").Exits(1, "keep the order w-3,gone,w-1")
}
