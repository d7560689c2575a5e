package simapi

import (
	"encoding/binary"
	"slices"
	"strconv"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"
)

// object is never altered once it is stored.
type object interface {
	metav1.Object
	runtime.Object
}

// view is what one request can select: a resource, and a field selector as Refit writes it.
type view struct{ resource, fields string }

type store struct {
	mu       sync.Mutex
	revision int
	members  map[view]map[string]object // by name, which is unique across namespaces here
	watchers map[view][]*watcher
}

type watcher struct {
	frames [][]byte
	ready  chan struct{}
}

func viewsOf(resource string, o object) []view {
	pod, is := o.(*corev1.Pod)
	switch {
	case o == nil:
		return nil
	case !is:
		return []view{{resource, ""}, {resource, "metadata.name=" + o.GetName()}}
	case pod.Spec.NodeName == "":
		return []view{{resource, ""}, {resource, "spec.nodeName="}}
	}
	return []view{
		{resource, ""}, {resource, "spec.nodeName=" + pod.Spec.NodeName}, {resource, "spec.nodeName!=,metadata.namespace!=kube-system"},
	}
}

func (s *store) get(resource, name string) object { return s.members[view{resource, ""}][name] }

// put stores an object, or with nil removes the one of that name.
func (s *store) put(resource, name string, o object) {
	old, now := s.get(resource, name), viewsOf(resource, o)
	for _, v := range viewsOf(resource, old) {
		if !slices.Contains(now, v) {
			delete(s.members[v], name)
			s.tell(v, sync.OnceValue(func() []byte { return frame(watch.Deleted, old) }))
		}
	}
	if s.revision++; o == nil {
		return
	}
	o.SetResourceVersion(strconv.Itoa(s.revision))
	o.GetObjectKind().SetGroupVersionKind(kinds[resource])
	modified := sync.OnceValue(func() []byte { return frame(watch.Modified, o) })
	for _, v := range now {
		if s.members[v] == nil {
			s.members[v] = map[string]object{}
		}
		s.members[v][name] = o
		s.tell(v, modified)
	}
}

func (s *store) tell(v view, frame func() []byte) {
	for _, w := range s.watchers[v] {
		w.frames = append(w.frames, frame())
		select {
		case w.ready <- struct{}{}:
		default:
		}
	}
}

var codec = protobuf.NewSerializer(scheme.Scheme, scheme.Scheme)

func encode(o runtime.Object) []byte {
	text, err := runtime.Encode(codec, o)
	if err != nil {
		panic(err) // every kind here has a protobuf form
	}
	return text
}

func frame(how watch.EventType, o runtime.Object) []byte {
	event, _ := (&metav1.WatchEvent{Type: string(how), Object: runtime.RawExtension{Raw: encode(o)}}).Marshal() // it holds only bytes
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(event))), event...)
}
