package cluster

import (
	"testing"
	"time"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestOnlyWebhooksThatAreCalledForEvictionsAreKept(t *testing.T) {
	for _, c := range []struct {
		group         string
		operation     registrationv1.OperationType
		resources     []string
		kept, general bool
	}{
		{"", "CREATE", []string{"pods/eviction"}, true, false},
		{"*", "*", []string{"*/*"}, true, true},
		{"", "CREATE", []string{"pods/*"}, true, true},
		{"*", "CREATE", []string{"*", "pods/eviction"}, true, true},
		{"*", "*", []string{"*"}, false, false},
		{"", "CREATE", []string{"pods"}, false, false},
		{"", "UPDATE", []string{"pods/eviction"}, false, false},
		{"apps", "*", []string{"*/*"}, false, false},
	} {
		rules := []registrationv1.RuleWithOperations{{
			Operations: []registrationv1.OperationType{c.operation}, Rule: registrationv1.Rule{
				APIGroups: []string{c.group}, Resources: c.resources,
			},
		}}
		s := New(Trim(&registrationv1.MutatingWebhookConfiguration{Webhooks: []registrationv1.MutatingWebhook{{Rules: rules}}}))
		if a := s.Admissions[MutatingWebhooks+"/"]; (a != nil) != c.kept || (c.kept && a.Webhooks[0].General != c.general) {
			t.Errorf("%+v: got %+v", c, a)
		}
	}
}

func TestOnlyANamespacesNameRulesAWebhookOut(t *testing.T) {
	for selector, want := range map[string]bool{
		"": true, "team=a": true, "kubernetes.io/metadata.name=shop": true, "kubernetes.io/metadata.name notin (shop),team=a": false,
	} {
		namespaces, err := metav1.ParseToLabelSelector(selector)
		if got := (Webhook{Namespaces: namespaces}).MayCover("shop"); err != nil || got != want {
			t.Errorf("%q: got %t, %v", selector, got, err)
		}
	}
}

func TestDoNotDisruptIsReadAsKarpenterReadsIt(t *testing.T) {
	start := time.Date(2030, 1, 2, 12, 0, 0, 0, time.UTC)
	for value, want := range map[string]struct {
		protected bool
		until     time.Time
	}{"true": {protected: true}, "30m": {true, start.Add(30 * time.Minute)}, "false": {}, "": {}, "-1h": {}, "yes": {}} {
		p := TrimPod(&corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{DoNotDisruptAnnotation: value}},
			Status:     corev1.PodStatus{StartTime: &metav1.Time{Time: start}},
		})
		if p.DoNotDisrupt != want.protected || !p.DoNotDisruptUntil.Equal(want.until) {
			t.Errorf("%q: got %t until %s", value, p.DoNotDisrupt, p.DoNotDisruptUntil)
		}
	}
}

func TestOnlyARollingKubeProxyHasOutdatedPods(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*appsv1.DaemonSet)
		want   int
	}{
		"in mid-update":             {func(*appsv1.DaemonSet) {}, 2},
		"before the status follows": {func(d *appsv1.DaemonSet) { d.Generation++ }, 5},
		"updated on delete":         {func(d *appsv1.DaemonSet) { d.Spec.UpdateStrategy.Type = appsv1.OnDeleteDaemonSetStrategyType }, 0},
		"another DaemonSet":         {func(d *appsv1.DaemonSet) { d.Name = "logs" }, 0},
	} {
		d := &appsv1.DaemonSet{Status: appsv1.DaemonSetStatus{DesiredNumberScheduled: 5, UpdatedNumberScheduled: 3}}
		d.Namespace, d.Name = "kube-system", "kube-proxy"
		if test.change(d); Trim(d).Workload.Outdated != test.want {
			t.Errorf("%s: got %+v, want %d outdated", name, Trim(d).Workload, test.want)
		}
	}
}
