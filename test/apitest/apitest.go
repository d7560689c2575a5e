// Package apitest simulates the little of the Kubernetes API that an agent reads:
// getting a Node, and listing and watching Nodes, Pods and Leases.
package apitest

import (
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"path"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
)

// Object is a Node, a Pod or a Lease.
type Object interface {
	metav1.Object
	runtime.Object
}

var kinds = map[string]metav1.TypeMeta{
	"nodes": {Kind: "Node", APIVersion: "v1"}, "pods": {Kind: "Pod", APIVersion: "v1"},
	"leases": {Kind: "Lease", APIVersion: "coordination.k8s.io/v1"},
}

// Server lasts until its test ends. It is safe for concurrent use.
type Server struct {
	URL string
	// While Down is set, every new request fails, and is counted in Failed.
	Down   atomic.Bool
	Failed atomic.Int64

	mu      sync.Mutex
	history []change
	grown   chan struct{}
}

type change struct {
	Type     watch.EventType `json:"type"`
	Object   Object          `json:"object"`
	resource string
}

// Start starts an empty server.
func Start(t testing.TB) *Server {
	s := &Server{grown: make(chan struct{})}
	server := httptest.NewServer(http.HandlerFunc(s.serve))
	t.Cleanup(func() { server.CloseClientConnections(); server.Close() })
	s.URL = server.URL
	return s
}

// Put creates or replaces an object. A watch shows either as a modification, which informers accept.
func (s *Server) Put(o Object) { s.record(watch.Modified, o) }

// Delete removes an object.
func (s *Server) Delete(o Object) { s.record(watch.Deleted, o) }

func (s *Server) record(how watch.EventType, o Object) {
	s.mu.Lock()
	defer s.mu.Unlock()
	o = o.DeepCopyObject().(Object)
	resource := strings.ToLower(reflect.TypeOf(o).Elem().Name()) + "s"
	kind := kinds[resource]
	o.GetObjectKind().SetGroupVersionKind(kind.GroupVersionKind())
	o.SetResourceVersion(strconv.Itoa(len(s.history) + 1))
	s.history = append(s.history, change{how, o, resource})
	close(s.grown)
	s.grown = make(chan struct{})
}

// since returns the changes after a revision that a request is about, the present revision, and a channel that closes with the next.
func (s *Server) since(revision int, resource string, selector fields.Selector) (found []change, now int, grown <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.history[revision:] {
		set := fields.Set{"metadata.name": c.Object.GetName(), "metadata.namespace": c.Object.GetNamespace()}
		if pod, is := c.Object.(*corev1.Pod); is {
			set["spec.nodeName"] = pod.Spec.NodeName
		}
		if c.resource == resource && selector.Matches(set) {
			found = append(found, c)
		}
	}
	return found, len(s.history), s.grown
}

func (s *Server) list(resource string, selector fields.Selector) (items []Object, revision int) {
	changes, revision, _ := s.since(0, resource, selector)
	latest := map[string]Object{}
	for _, c := range changes {
		if latest[c.Object.GetName()] = c.Object; c.Type == watch.Deleted {
			delete(latest, c.Object.GetName())
		}
	}
	return slices.Collect(maps.Values(latest)), revision
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	query, last := r.URL.Query(), path.Base(r.URL.Path)
	selector, err := fields.ParseSelector(query.Get("fieldSelector"))
	switch {
	case s.Down.Load():
		s.Failed.Add(1)
		w.WriteHeader(http.StatusServiceUnavailable)
	case err != nil || query.Has("sendInitialEvents"): // the client falls back to a list
		w.WriteHeader(http.StatusBadRequest)
	case query.Has("watch"):
		s.watch(w, r, last, selector)
	case path.Dir(r.URL.Path) == "/api/v1/nodes":
		if found, _ := s.list("nodes", fields.OneTermEqualSelector("metadata.name", last)); len(found) == 0 {
			w.WriteHeader(http.StatusNotFound)
		} else {
			_ = json.NewEncoder(w).Encode(found[0])
		}
	default:
		items, revision := s.list(last, selector)
		kind := metav1.TypeMeta{Kind: kinds[last].Kind + "List", APIVersion: kinds[last].APIVersion}
		_ = json.NewEncoder(w).Encode(struct {
			metav1.TypeMeta
			Metadata metav1.ListMeta `json:"metadata"`
			Items    []Object        `json:"items"`
		}{kind, metav1.ListMeta{ResourceVersion: strconv.Itoa(revision)}, items})
	}
}

func (s *Server) watch(w http.ResponseWriter, r *http.Request, resource string, selector fields.Selector) {
	revision, _ := strconv.Atoi(r.URL.Query().Get("resourceVersion")) // none means the beginning
	for {
		changes, now, grown := s.since(revision, resource, selector)
		for _, c := range changes {
			_ = json.NewEncoder(w).Encode(c) // a client that has gone ends the request's context
		}
		revision = now
		_ = http.NewResponseController(w).Flush()
		select {
		case <-grown:
		case <-r.Context().Done():
			return
		}
	}
}
