package simapi

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	batchv1 "k8s.io/api/batch/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"
)

const (
	nodes, pods, leases     = "nodes", "pods", "leases"
	budgets                 = "poddisruptionbudgets"
	deployments, daemonSets = "deployments", "daemonsets"
)

var (
	core, apps = corev1.SchemeGroupVersion.WithKind, appsv1.SchemeGroupVersion.WithKind
	kinds      = map[string]schema.GroupVersionKind{
		nodes: core("Node"), pods: core("Pod"), "resourcequotas": core("ResourceQuota"),
		"persistentvolumes": core("PersistentVolume"), "persistentvolumeclaims": core("PersistentVolumeClaim"),
		deployments: apps("Deployment"), daemonSets: apps("DaemonSet"), "statefulsets": apps("StatefulSet"),
		leases: coordinationv1.SchemeGroupVersion.WithKind("Lease"), budgets: policyv1.SchemeGroupVersion.WithKind("PodDisruptionBudget"),
		"horizontalpodautoscalers":        autoscalingv1.SchemeGroupVersion.WithKind("HorizontalPodAutoscaler"),
		"volumeattachments":               storagev1.SchemeGroupVersion.WithKind("VolumeAttachment"),
		"jobs":                            batchv1.SchemeGroupVersion.WithKind("Job"),
		"validatingwebhookconfigurations": registrationv1.SchemeGroupVersion.WithKind("ValidatingWebhookConfiguration"),
		"mutatingwebhookconfigurations":   registrationv1.SchemeGroupVersion.WithKind("MutatingWebhookConfiguration"),
	}
)

// ServeHTTP answers the requests that Refit makes. It keeps no Event, and no Lease but the nodes'.
func (c *Cluster) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c.Requests.Add(1)
	parts := strings.Split(r.URL.Path, "/")
	last, before := parts[len(parts)-1], parts[len(parts)-2]
	w.Header().Set("Content-Type", runtime.ContentTypeProtobuf)
	switch v := (view{last, r.URL.Query().Get("fieldSelector")}); {
	case last == "version" || last == "apis":
		w.Header().Set("Content-Type", runtime.ContentTypeJSON)
		_, _ = fmt.Fprintf(w, `{"gitVersion":"v%s"}`, c.Version)
	case last == "eviction":
		c.answer(w, func() (runtime.Object, *apierrors.StatusError) { return c.evict(before) })
	case r.Method == http.MethodPatch:
		patch, _ := io.ReadAll(r.Body) // a part of one is refused below
		c.answer(w, func() (runtime.Object, *apierrors.StatusError) { return c.patchNode(last, patch) })
	case r.Method != http.MethodGet:
		body, _ := io.ReadAll(r.Body)
		_, _ = w.Write(body)
	case r.URL.Query().Has("watch"):
		c.watch(w, r, v)
	case !kinds[last].Empty():
		c.answer(w, func() (runtime.Object, *apierrors.StatusError) { return c.list(v, r.URL.Query().Get("limit") == "1") })
	default:
		c.answer(w, func() (runtime.Object, *apierrors.StatusError) {
			if o := c.get(before, last); o != nil {
				return o, nil
			}
			return nil, apierrors.NewNotFound(schema.GroupResource{Resource: before}, last)
		})
	}
}

func (c *Cluster) answer(w http.ResponseWriter, do func() (runtime.Object, *apierrors.StatusError)) {
	c.mu.Lock()
	o, err := do()
	if c.mu.Unlock(); err != nil {
		w.WriteHeader(int(err.ErrStatus.Code))
		o = status(err.ErrStatus)
	}
	_, _ = w.Write(encode(o))
}

func status(s metav1.Status) *metav1.Status {
	s.APIVersion, s.Kind = "v1", "Status"
	return &s
}

// list does not paginate. A client that asks for one object is only checking its permission.
func (c *Cluster) list(v view, none bool) (runtime.Object, *apierrors.StatusError) {
	kind := kinds[v.resource]
	kind.Kind += "List"
	var items []runtime.Object
	for _, o := range c.members[v] {
		if none {
			break
		}
		items = append(items, o)
	}
	list, err := scheme.Scheme.New(kind)
	if err == nil {
		list.GetObjectKind().SetGroupVersionKind(kind)
		err = meta.SetList(list, items)
	}
	if err != nil {
		return nil, apierrors.NewInternalError(err)
	}
	return list, nil
}

// watch keeps no history, so it serves only a client that asks for the present objects first, as informers do.
func (c *Cluster) watch(w http.ResponseWriter, r *http.Request, v view) {
	end, err := scheme.Scheme.New(kinds[v.resource])
	if err != nil || !r.URL.Query().Has("sendInitialEvents") {
		_, _ = w.Write(frame(watch.Error, status(apierrors.NewResourceExpired("there is no history").ErrStatus)))
		return
	}
	end.GetObjectKind().SetGroupVersionKind(kinds[v.resource])
	end.(object).SetAnnotations(map[string]string{metav1.InitialEventsAnnotationKey: "true"})
	me := &watcher{ready: make(chan struct{}, 1)}
	c.mu.Lock()
	present := slices.Collect(maps.Values(c.members[v]))
	end.(object).SetResourceVersion(strconv.Itoa(c.revision))
	c.watchers[v] = append(c.watchers[v], me)
	c.mu.Unlock()
	for _, o := range present {
		_, _ = w.Write(frame(watch.Added, o)) // a client that has gone ends the request's context
	}
	for frames := [][]byte{frame(watch.Bookmark, end)}; r.Context().Err() == nil; {
		_, _ = w.Write(slices.Concat(frames...))
		_ = http.NewResponseController(w).Flush()
		select {
		case <-me.ready:
		case <-r.Context().Done():
		}
		c.mu.Lock()
		if frames, me.frames = me.frames, nil; r.Context().Err() != nil {
			c.watchers[v] = slices.DeleteFunc(c.watchers[v], func(other *watcher) bool { return other == me })
		}
		c.mu.Unlock()
	}
}

func (c *Cluster) patchNode(name string, patch []byte) (runtime.Object, *apierrors.StatusError) {
	old, n := c.get(nodes, name), &corev1.Node{}
	text, err := json.Marshal(old)
	if err == nil {
		text, err = strategicpatch.StrategicMergePatch(text, patch, n)
	}
	if err == nil {
		err = json.Unmarshal(text, n)
	}
	if err != nil || n.ResourceVersion != old.GetResourceVersion() {
		return nil, apierrors.NewConflict(schema.GroupResource{Resource: nodes}, name, err)
	}
	c.putNode(n)
	return n, nil
}
