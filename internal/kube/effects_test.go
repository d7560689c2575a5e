package kube

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/refit-k8s/refit/internal/runtime/decision"
)

const podOnW1 = `{"kind":"Pod","apiVersion":"v1","metadata":{"uid":"1"},"spec":{"nodeName":"w-1"}}`

func TestOnlyARequestWithNoAnswerMayHaveHadItsEffect(t *testing.T) {
	for err, lost := range map[error]bool{
		context.DeadlineExceeded:                         true,
		io.ErrUnexpectedEOF:                              true,
		apierrors.NewTimeoutError("it took too long", 0): true,
		apierrors.NewInternalError(io.EOF):               false,
		apierrors.NewTooManyRequests("slow down", 1):     false,
	} {
		if o := outcomeOf(err, nil); o.Answer != decision.Errored || o.Lost != lost {
			t.Errorf("%v: got %+v, want Lost=%t", err, o, lost)
		}
	}
}

func TestAPodThatAnotherNodeClaimsIsNotRemovedByThatNodesDrain(t *testing.T) {
	simulated := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet {
			t.Errorf("got %s %s", r.Method, r.URL)
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, podOnW1)
	}))
	defer simulated.Close()
	client, err := New(&rest.Config{Host: simulated.URL})
	if err != nil {
		t.Fatal(err)
	}
	claimed := &decision.RemovePod{Node: "w-2", Namespace: "shop", Name: "db-0", UID: "1"}
	if o := client.Perform(t.Context(), decision.Effect{Remove: claimed}, func() bool { return true }); o.Answer != decision.Gone {
		t.Errorf("got %+v", o)
	}
}

// The drain service is told to stop whenever it evicts its own pod.
func TestAnEvictionUnderWayOutlastsItsLeader(t *testing.T) {
	term, end := context.WithCancel(t.Context())
	simulated := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if w.Header().Set("Content-Type", "application/json"); r.Method == http.MethodGet {
			_, _ = io.WriteString(w, podOnW1)
			return
		}
		end()
		w.WriteHeader(http.StatusCreated)
		_, _ = io.WriteString(w, `{"kind":"Status","apiVersion":"v1","status":"Success"}`)
	}))
	defer simulated.Close()
	client, err := New(&rest.Config{Host: simulated.URL})
	if err != nil {
		t.Fatal(err)
	}
	evict := func() decision.Outcome {
		pod := &decision.RemovePod{Node: "w-1", Namespace: "shop", Name: "db-0", UID: "1"}
		return client.Perform(term, decision.Effect{Remove: pod}, func() bool { return true })
	}
	if o := evict(); o.Answer != decision.Done {
		t.Errorf("an eviction whose term ended under it gave %+v", o)
	}
	if o := evict(); o.Answer != decision.Errored {
		t.Errorf("an eviction after the term's end gave %+v", o)
	}
}
