package plan

import (
	"testing"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func (w *world) webhook(name, resource string) {
	add(w, &registrationv1.ValidatingWebhookConfiguration{
		TypeMeta: kind("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration"), ObjectMeta: metav1.ObjectMeta{Name: name},
		Webhooks: []registrationv1.ValidatingWebhook{{Name: name, Rules: []registrationv1.RuleWithOperations{{
			Operations: []registrationv1.OperationType{registrationv1.Create},
			Rule:       registrationv1.Rule{APIGroups: []string{""}, Resources: []string{resource}},
		}}}},
	})
}

func TestAShutBudgetIsNoCertainBlockerWhereAWebhookMayMoveThePod(t *testing.T) {
	const evictions, blocked, managed = "pods/eviction", "blocker BudgetNeverAllows shop/bus", "warning BudgetManaged shop/bus"
	for name, c := range map[string]struct {
		setUp func(*world)
		want  string
	}{
		"no webhook":                     {func(*world) {}, blocked},
		"a policy engine":                {func(w *world) { w.webhook("policy.example.com", "*/*") }, blocked},
		"KubeVirt, which ignores Kafka":  {func(w *world) { w.webhook("virt-launcher-eviction-interceptor.kubevirt.io", evictions) }, blocked},
		"Drain Cleaner":                  {func(w *world) { w.webhook("strimzi-drain-cleaner.strimzi.io", evictions) }, managed},
		"Drain Cleaner, by its workload": {func(w *world) { w.deployment("strimzi-drain-cleaner", "w-2") }, managed},
		"an unknown webhook":             {func(w *world) { w.webhook("mover.example.com", evictions) }, "warning NotModelled shop/bus"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld("w-1", "w-2")
			w.statefulSet("bus", "w-1").budget("maxUnavailable", "0").pods[0].Labels["strimzi.io/kind"] = "Kafka"
			c.setUp(w)
			w.plan(t).finds(c.want)
		})
	}
}
