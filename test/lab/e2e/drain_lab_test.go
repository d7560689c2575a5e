package e2e

import (
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/test/lab"
	"github.com/refit-k8s/refit/test/lab/audit"
	"github.com/refit-k8s/refit/test/lab/labtest"
	"github.com/refit-k8s/refit/test/lab/scenario"
	"github.com/refit-k8s/refit/test/lab/workload"
)

// drainLab is the shared lab, with a namespace that no other test has used.
type drainLab struct {
	*labtest.Cluster
	ns string
}

var drainNamespaces atomic.Int32

// newDrainLab starts with only the given nodes, so that the workloads land there. Tests add nodes for the replacements later.
func newDrainLab(t testing.TB, nodes ...string) *drainLab {
	t.Helper()
	d := &drainLab{labtest.Shared(t, scenario.Group{Names: nodes}), fmt.Sprint("shop", drainNamespaces.Add(1))}
	d.Must(workload.EnsureNamespace(t.Context(), d.Client, d.ns))
	return d
}

func (d *drainLab) key(name string) string { return d.ns + "/" + name }

func (d *drainLab) addNodes(names ...string) { d.Add(scenario.Group{Names: names}) }

func (d *drainLab) run(workloads ...workload.Workload) {
	d.T.Helper()
	for at := range workloads {
		workloads[at].Namespace = d.ns
	}
	d.Run(workloads...)
}

// apply takes a manifest in which NAMESPACE stands for the test's.
func (d *drainLab) apply(manifest string) {
	d.T.Helper()
	d.Apply(strings.ReplaceAll(manifest, "NAMESPACE", d.ns))
}

func (d *drainLab) kubectl(args ...string) {
	d.T.Helper()
	d.RunKubectl(append([]string{"-n", d.ns}, args...)...).Exits(0)
}

func (d *drainLab) drain(args ...string) *labtest.Run {
	d.T.Helper()
	return d.Refit(append([]string{"drain", "--ignore-daemonsets"}, args...)...)
}

// podsOf returns the pods of an app on a node, or with "" anywhere.
func (d *drainLab) podsOf(app, node string) []corev1.Pod {
	return slices.DeleteFunc(d.Pods(d.ns, node), func(p corev1.Pod) bool { return p.Labels["app"] != app })
}

func (d *drainLab) patchPod(name, patch string) {
	d.T.Helper()
	_, err := d.Client.CoreV1().Pods(d.ns).Patch(d.T.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	d.Must(err)
}

func (d *drainLab) annotate(pod, key, value string) {
	d.T.Helper()
	d.patchPod(pod, fmt.Sprintf(`{"metadata":{"annotations":{%q:%q}}}`, key, value))
}

func (d *drainLab) patchPDB(name, patch string) {
	d.T.Helper()
	_, err := d.Client.PolicyV1().PodDisruptionBudgets(d.ns).Patch(d.T.Context(), name,
		types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	d.Must(err)
}

func (d *drainLab) until(what string, holds func() bool) {
	d.T.Helper()
	d.Await(what, func() error {
		if !holds() {
			return errors.New("it is not so")
		}
		return nil
	})
}

func (d *drainLab) awaitHealthy(pdb string, healthy int32) {
	d.T.Helper()
	awaitHealthy(d.Cluster, d.ns, pdb, healthy)
}

// evictions returns a user's requests to evict the pods whose names start with prefix, as the API server recorded them.
func (d *drainLab) evictions(user lab.User, prefix string) (accepted, refused []audit.Entry) {
	for _, e := range d.Requests(user) {
		switch {
		case e.Subresource != "eviction" || e.DryRun || e.Namespace != d.ns || !strings.HasPrefix(e.Name, prefix):
		case e.Succeeded():
			accepted = append(accepted, e)
		default:
			refused = append(refused, e)
		}
	}
	return accepted, refused
}

func (d *drainLab) wantEvictions(prefix string, wantAccepted int) {
	d.T.Helper()
	d.until("the audit log to catch up", func() bool {
		accepted, _ := d.evictions(lab.RefitUser, prefix)
		return len(accepted) >= wantAccepted
	})
	if accepted, refused := d.evictions(lab.RefitUser, prefix); len(accepted) != wantAccepted || len(refused) > 0 {
		d.T.Errorf("evictions of %q: %d accepted and %d refused, want %d and none", prefix, len(accepted), len(refused), wantAccepted)
	}
}

// awaitFinding waits until the drain reports a finding about an object that contains all the texts, and returns it.
func (d *drainLab) awaitFinding(reason, object string, texts ...string) (found events.Finding) {
	d.T.Helper()
	d.Await(fmt.Sprintf("a finding %s about %s with %q", reason, object, texts), func() error {
		var seen []events.Finding
		for _, blocked := range labtest.Logged[*events.DrainBlocked](d.Cluster, "") {
			for _, f := range blocked.Findings {
				whole := strings.Join(append([]string{f.Message, f.Fix}, f.Chain...), "\n")
				if f.Reason == reason && f.Object == object &&
					!slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(whole, text) }) {
					found = f
					return nil
				}
			}
			seen = blocked.Findings
		}
		return fmt.Errorf("the latest are %+v", seen)
	})
	return found
}

// runFix runs the kubectl command at the end of a finding's fix, as a user would.
func (d *drainLab) runFix(f events.Finding) {
	d.T.Helper()
	at := strings.LastIndex(f.Fix, "kubectl ")
	if at < 0 {
		d.T.Fatalf("the fix has no command: %s", f.Fix)
	}
	d.RunKubectl(strings.Fields(strings.ReplaceAll(f.Fix[at:], "'", ""))[1:]...).Exits(0)
}

// webhook puts a real admission webhook in front of one resource of the test's namespace. It admits where refusal returns nil.
func (d *drainLab) webhook(group, resource string, refusal func(*admissionv1.AdmissionRequest) *metav1.Status) {
	d.T.Helper()
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		status := refusal(review.Request)
		review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: status == nil, Result: status}
		_ = json.NewEncoder(w).Encode(review) // the API server reports a broken answer
	}))
	d.T.Cleanup(server.Close)
	name := strings.ReplaceAll(resource, "/", ".") + ".lab.refit.dev"
	_, err := d.Client.AdmissionregistrationV1().ValidatingWebhookConfigurations().Create(d.T.Context(),
		&registrationv1.ValidatingWebhookConfiguration{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Webhooks: []registrationv1.ValidatingWebhook{{
				Name: name, AdmissionReviewVersions: []string{"v1"}, SideEffects: new(registrationv1.SideEffectClassNone),
				ClientConfig: registrationv1.WebhookClientConfig{
					URL: &server.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}),
				},
				NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: d.ns}},
				Rules: []registrationv1.RuleWithOperations{{
					Operations: []registrationv1.OperationType{registrationv1.OperationAll},
					Rule:       registrationv1.Rule{APIGroups: []string{group}, APIVersions: []string{"*"}, Resources: []string{resource}},
				}},
			}},
		}, metav1.CreateOptions{})
	d.Must(err)
}

// addPod creates a pod on a node. Its controller is of a kind that the cluster does not know, so nothing replaces or collects it.
func (d *drainLab) addPod(name, node string, edits ...func(*corev1.Pod)) {
	d.T.Helper()
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name: name, Labels: map[string]string{"app": name}, Annotations: map[string]string{},
			OwnerReferences: []metav1.OwnerReference{
				{APIVersion: "lab.refit.dev/v1", Kind: "Keeper", Name: name, UID: types.UID(name), Controller: new(true)},
			},
		},
		Spec: corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{Name: "app", Image: "simulated.invalid/app:1"}}},
	}
	for _, edit := range edits {
		edit(pod)
	}
	_, err := d.Client.CoreV1().Pods(d.ns).Create(d.T.Context(), pod, metav1.CreateOptions{})
	d.Must(err)
}

func (d *drainLab) awaitStarted() {
	d.T.Helper()
	d.until("the pods to start", func() bool {
		return !slices.ContainsFunc(d.Pods(d.ns, ""), func(p corev1.Pod) bool { return p.Status.Phase == corev1.PodPending })
	})
}

func (d *drainLab) addPDB(name, app, terms string) {
	d.T.Helper()
	d.apply(fmt.Sprintf("{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {namespace: NAMESPACE, name: %s}, "+
		"spec: {selector: {matchLabels: {app: %s}}, %s}}",
		name, app, terms))
}
