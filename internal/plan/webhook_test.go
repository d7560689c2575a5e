package plan

import (
	"testing"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func (w *fixture) webhook(name, resource string) {
	add(w, &registrationv1.ValidatingWebhookConfiguration{
		TypeMeta: kind("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration"), ObjectMeta: metav1.ObjectMeta{Name: name},
		Webhooks: []registrationv1.ValidatingWebhook{{Name: name, Rules: []registrationv1.RuleWithOperations{{
			Operations: []registrationv1.OperationType{registrationv1.Create},
			Rule:       registrationv1.Rule{APIGroups: []string{""}, Resources: []string{resource}},
		}}}},
	})
}

func TestAShutPDBIsNoCertainBlockerWhereAWebhookMayMoveThePod(t *testing.T) {
	const evictions, blocked, managed = "pods/eviction", "blocker BudgetNeverAllows shop/bus", "warning BudgetManaged shop/bus"
	for name, c := range map[string]struct {
		setUp func(*fixture)
		want  string
	}{
		"no webhook":      {func(*fixture) {}, blocked},
		"a policy engine": {func(w *fixture) { w.webhook("policy.example.com", "*/*") }, blocked},
		"KubeVirt, which ignores Kafka": {
			func(w *fixture) { w.webhook("virt-launcher-eviction-interceptor.kubevirt.io", evictions) }, blocked,
		},
		"Drain Cleaner":                  {func(w *fixture) { w.webhook("strimzi-drain-cleaner.strimzi.io", evictions) }, managed},
		"Drain Cleaner, by its workload": {func(w *fixture) { w.deployment("strimzi-drain-cleaner", "w-2") }, managed},
		"an unknown webhook":             {func(w *fixture) { w.webhook("mover.example.com", evictions) }, "warning NotModelled shop/bus"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newFixture("w-1", "w-2")
			w.statefulSet("bus", "w-1").withPDB("maxUnavailable", "0").pods[0].Labels["strimzi.io/kind"] = "Kafka"
			c.setUp(w)
			w.plan(t).finds(c.want)
		})
	}
}
