package eviction

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

// Some operators keep a PDB at zero on purpose, and move the pod themselves. They act when they see the cordon,
// or when their admission webhook sees an eviction: the API server calls webhooks before it checks the PDB.

// noteOperator rewrites the obstacle of a PDB that never allows an eviction, if an operator or a webhook is behind it.
func (r *Rules) noteOperator(s *cluster.State, o *Obstacle, b *cluster.PDB) {
	switch {
	case b.SyncError == "" && noteMover(s, o):
	case singleInstanceDatabase(s, b):
		o.Message = fmt.Sprintf("PDB %s allows nothing, and CloudNativePG has no other instance to switch to.", b.Key())
		o.Fix = fmt.Sprintf("Add an instance. Or, at the cost of downtime: kubectl -n %s patch clusters.postgresql.cnpg.io %s "+
			`--type=merge -p '{"spec":{"enablePDB":false}}'`, b.Namespace, b.Labels[cnpgCluster])
		o.Chain, o.Surging = o.Chain[:1], false
	case r.Managed(b):
		o.Severity, o.Reason, o.Transient, o.Surging, o.Chain = events.Warning, "BudgetManaged", false, false, o.Chain[:1]
		o.Message = fmt.Sprintf("PDB %s allows nothing now, but its operator relaxes it once it sees the cordon.", b.Key())
		o.Fix = "Wait. If it still allows nothing, read that operator's log."
	case b.SyncError == "":
		noteWebhook(s, o)
	}
}

const cnpgCluster = "cnpg.io/cluster"

// singleInstanceDatabase reports whether a PDB is that of a CloudNativePG cluster with one instance.
func singleInstanceDatabase(s *cluster.State, b *cluster.PDB) bool {
	if b.Labels[cnpgCluster] == "" {
		return false
	}
	instances := 0
	for g := range s.Groups(b.Namespace, cnpgCluster, b.Labels[cnpgCluster]) {
		for p := range g.Pods() {
			if p.OwnerKind == "Cluster" { // its poolers and Jobs have the label too
				instances++
			}
		}
	}
	return instances == 1
}

// podMover is an operator that moves a pod when it sees its eviction. It acts only on pods with its label.
type podMover struct {
	// webhook is a part of its webhook's name, and workload the end of the name of the Deployment that serves that.
	webhook, workload string
	label, value      string
	does              string
}

var podMovers = []podMover{
	{"kubevirt", "virt-api", "kubevirt.io", "virt-launcher", "KubeVirt migrates the virtual machine"},
	{"strimzi", "drain-cleaner", "strimzi.io/kind", "Kafka", "Strimzi's Drain Cleaner has the operator restart the pod"},
}

// webhooksFor returns, in order, the webhooks that may be called for a pod's eviction.
func webhooksFor(s *cluster.State, p *cluster.Pod) (found []cluster.Webhook) {
	for _, key := range slices.Sorted(maps.Keys(s.Admissions)) {
		for _, w := range s.Admissions[key].Webhooks {
			if w.MayCover(p.Namespace) {
				found = append(found, w)
			}
		}
	}
	return found
}

// WebhookMayListen reports whether a webhook may see a pod's eviction. If so, the request is worth sending although the PDB will refuse.
func WebhookMayListen(s *cluster.State, p *cluster.Pod) bool {
	return !s.SeesWebhooks() || len(webhooksFor(s, p)) > 0
}

func (m podMover) serves(w cluster.Webhook) bool { return strings.Contains(w.Name, m.webhook) }

// listens reports whether the operator is installed and acts on a pod. Most dumps have no webhooks, so its Deployment counts too.
func (m podMover) listens(s *cluster.State, p *cluster.Pod) bool {
	if p.Labels[m.label] != m.value {
		return false
	}
	if slices.ContainsFunc(webhooksFor(s, p), m.serves) {
		return true
	}
	if !s.Sees(cluster.ValidatingWebhooks) {
		for o := range s.Owners() {
			if strings.HasSuffix(o.Name, m.workload) {
				return true
			}
		}
	}
	return false
}

// noteMover turns the obstacle into a warning if a known operator will move the pod, and reports whether one will.
func noteMover(s *cluster.State, o *Obstacle) bool {
	at := slices.IndexFunc(podMovers, func(m podMover) bool { return m.listens(s, o.Pod) })
	if at >= 0 {
		o.Severity, o.Reason, o.Transient = events.Warning, "BudgetManaged", false
		o.Fix = "Wait. If the pod does not move, read that operator's log."
		o.Message = fmt.Sprintf("%s cannot be evicted now, but %s once a drain asks for its eviction.", o.Pod.Key(), podMovers[at].does)
	}
	return at >= 0
}

// noteWebhook turns a blocker into a warning if an unknown webhook sees evictions, and so may move the pod.
// A webhook with a wildcard rule is taken for a policy engine's, which moves nothing.
func noteWebhook(s *cluster.State, o *Obstacle) {
	hooks := slices.DeleteFunc(webhooksFor(s, o.Pod), func(w cluster.Webhook) bool {
		return w.General || slices.ContainsFunc(podMovers, func(m podMover) bool { return m.serves(w) })
	})
	if len(hooks) > 0 && o.Severity == events.Blocker {
		o.Severity, o.Reason, o.Fix = events.Warning, "EvictionWebhook", "Check that this webhook moves such pods. If it does not: "+o.Fix
		o.Message += fmt.Sprintf(" But webhook %s listens for evictions, and may move %s once a drain asks.", hooks[0].Name, o.Pod.Key())
	}
}
