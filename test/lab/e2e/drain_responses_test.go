package e2e

import (
	"net/http"
	"strings"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/refit-k8s/refit/internal/kube"
	"github.com/refit-k8s/refit/internal/runtime/decision"
	"github.com/refit-k8s/refit/test/lab"
)

// A drain avoids most refusals, so this test sends the evictions directly.
func TestEachResponseOfTheEvictionAPIIsReadRightAndNeverRetriedInSilence(t *testing.T) {
	d := newDrainLab(t, "w-1")
	const notAsked = 0
	cases := map[string]struct {
		code       int
		answer     decision.Answer
		retryAfter time.Duration
	}{
		"free":        {http.StatusCreated, decision.Done, 0},
		"protected":   {http.StatusTooManyRequests, decision.Outdated, 0},
		"stale":       {http.StatusTooManyRequests, decision.Outdated, 0},
		"throttled":   {http.StatusTooManyRequests, decision.Errored, 7 * time.Second},
		"twice":       {http.StatusInternalServerError, decision.Errored, 0},
		"forbidden":   {http.StatusForbidden, decision.Forbidden, 0},
		"absent":      {notAsked, decision.Gone, 0},
		"lost-budget": {http.StatusNotFound, decision.Outdated, 0},
		"replaced":    {notAsked, decision.Gone, 0},
	}
	// The API server gives these three only in a race or under load, so a webhook gives them in its place.
	d.webhook("", "pods/eviction", func(r *admissionv1.AdmissionRequest) *metav1.Status {
		return map[string]*metav1.Status{
			"throttled":   {Code: http.StatusTooManyRequests, Details: &metav1.StatusDetails{RetryAfterSeconds: 7}},
			"forbidden":   {Code: http.StatusForbidden},
			"lost-budget": {Code: http.StatusNotFound, Reason: metav1.StatusReasonNotFound},
		}[r.Name]
	})
	for name := range cases {
		if name != "absent" {
			d.addPod(name, "w-1")
		}
	}
	for name, app := range map[string]string{"protected": "protected", "stale": "stale", "first": "twice", "second": "twice"} {
		d.addPDB(name, app, "minAvailable: 1")
	}
	d.awaitStarted()
	for _, name := range []string{"protected", "stale", "first", "second"} {
		d.awaitHealthy(name, 1)
	}
	d.makeStale("stale")
	d.until("the webhook to apply", func() bool { return strings.Contains(d.tryEvicting("forbidden"), "denied") })

	client, err := kube.New(d.Config)
	d.Must(err)
	for name, want := range cases {
		uid := "of-an-earlier-pod"
		if name != "absent" && name != "replaced" {
			uid = string(d.podsOf(name, "")[0].UID)
		}
		got := client.Perform(t.Context(), decision.Effect{Remove: &decision.RemovePod{Node: "w-1", Namespace: d.ns, Name: name, UID: uid}},
			func() bool { return true })
		if got.Answer != want.answer || time.Duration(got.RetryAfter) != want.retryAfter {
			t.Errorf("%s: got %s, retry after %s (%s); want %+v", name, got.Answer, time.Duration(got.RetryAfter), got.Message, want)
		}
		var codes []int
		d.until("the audit log to catch up", func() bool {
			accepted, refused := d.evictions(lab.Admin, name)
			for _, e := range append(accepted, refused...) {
				codes = append(codes, e.Code)
			}
			return len(codes) > 0 || want.code == notAsked
		})
		if len(codes) != min(want.code, 1) || (len(codes) == 1 && codes[0] != want.code) {
			t.Errorf("%s: the API server answered %v, want one %d", name, codes, want.code)
		}
	}
}
