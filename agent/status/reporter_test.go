package status

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/kube"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/nats/conn"
	"github.com/refit-k8s/refit/test/apitest"
	"github.com/refit-k8s/refit/test/natstest"
)

type fixture struct {
	*testing.T
	*Reporter
	ctx    context.Context
	client *conn.Client
	api    *apitest.Server
}

// start watches w-1 and w-2 on a simulated API server, and covers w-1.
func start(t *testing.T) *fixture {
	t.Parallel()
	f := &fixture{T: t, ctx: natstest.Context(t), api: apitest.Start(t)}
	var err error
	f.client, err = conn.Setup(f.ctx, natstest.Start(t).Connect(), conn.Options{})
	f.must(err)
	client, err := kube.New(&rest.Config{Host: f.api.URL})
	f.must(err)
	f.api.Put(nodeAt("w-1", "v1.33.4"))
	f.api.Put(nodeAt("w-2", "v1.33.4"))
	f.Reporter = &Reporter{Log: f.client.Log, Source: "test"}
	f.must(f.WatchAllNodes(f.ctx, client))
	f.must(f.WatchWorkloads(f.ctx, client))
	f.Cover("w-1", true)
	var running sync.WaitGroup
	running.Go(func() { _ = f.Reporter.Run(f.ctx) })
	t.Cleanup(running.Wait)
	return f
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func nodeAt(name, kubelet string) *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name)}, Status: corev1.NodeStatus{
		NodeInfo: corev1.NodeSystemInfo{KubeletVersion: kubelet},
	}}
}

func podNamed(name string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: name, UID: types.UID(name), Labels: map[string]string{}},
		Spec:       corev1.PodSpec{NodeName: "w-1", Containers: []corev1.Container{{Name: name}}},
	}
}

// snapshot is what a reader that starts now makes of the status stream.
type snapshot struct {
	kubelets map[string]events.KubeletStatus
	pods     map[string]events.Pod
	pages    int
}

func (p *snapshot) take(e events.Event) error {
	switch data := e.Data.(type) {
	case *events.KubeletStatus:
		p.kubelets[e.Node] = *data
	case *events.PodStatus:
		maps.DeleteFunc(p.pods, func(uid string, _ events.Pod) bool { return events.PodPage(uid, data.Pages) == data.Page })
		for _, pod := range data.Pods {
			p.pods[pod.UID] = pod
		}
		p.pages = data.Pages
	}
	return nil
}

func (f *fixture) until(what string, holds func(snapshot) bool) snapshot {
	f.Helper()
	for {
		p := snapshot{kubelets: map[string]events.KubeletStatus{}, pods: map[string]events.Pod{}}
		if err := f.client.Replay(f.ctx, events.Query{Stream: events.StreamStatus}, p.take); err != nil {
			f.Fatalf("waiting for %s: %v", what, err)
		}
		if holds(p) {
			return p
		}
		_ = conn.Sleep(f.ctx, 10*time.Millisecond) // the next reading fails if the context has ended
	}
}

func (f *fixture) untilKubelet(node, version string) snapshot {
	f.Helper()
	return f.until(node+" at "+version, func(p snapshot) bool { return p.kubelets[node].Version == version })
}

func TestOnlyCoveredNodesAreReported(t *testing.T) {
	f := start(t)
	f.api.Put(nodeAt("w-2", "v1.34.3"))
	f.api.Put(nodeAt("w-1", "v1.34.3"))
	if p := f.untilKubelet("w-1", "v1.34.3"); len(p.kubelets) != 1 || p.kubelets["w-1"].Reporter != events.ReporterStandIn {
		t.Errorf("got %+v", p.kubelets)
	}
	f.Cover("w-2", true)
	f.untilKubelet("w-2", "v1.34.3")
}

func TestTheHeartbeatIsReportedOnlyWhileTheNodeIsInProgress(t *testing.T) {
	f, n := start(t), nodeAt("w-1", "v1.33.4")
	cluster.Managed{Owner: cluster.Ownership{Rollout: "r-1"}}.WriteTo(n)
	f.api.Put(n)
	for _, renewed := range []time.Time{time.Unix(1000, 0), time.Unix(1010, 0)} {
		f.api.Put(&coordinationv1.Lease{
			ObjectMeta: metav1.ObjectMeta{Name: "w-1"}, Spec: coordinationv1.LeaseSpec{RenewTime: &metav1.MicroTime{Time: renewed}},
		})
		f.until("the heartbeat", func(p snapshot) bool { return p.kubelets["w-1"].Heartbeat.Equal(renewed) })
	}
	f.api.Put(nodeAt("w-1", "v1.34.3"))
	if heartbeat := f.untilKubelet("w-1", "v1.34.3").kubelets["w-1"].Heartbeat; !heartbeat.IsZero() {
		t.Errorf("got %s", heartbeat)
	}
}

func TestPagesGrowAndShrinkWithNoPodLostOrRevived(t *testing.T) {
	const count = 40
	f := start(t)
	for n := range count {
		p := podNamed(strconv.Itoa(n))
		p.Labels["bulk"] = strings.Repeat("x", pageBytes/10)
		f.api.Put(p)
	}
	f.until("every pod, on several pages", func(p snapshot) bool { return len(p.pods) == count && p.pages == 8 })
	for n := 1; n < count; n++ {
		f.api.Delete(podNamed(strconv.Itoa(n)))
	}
	f.until("one pod on one page", func(p snapshot) bool {
		return slices.Equal(slices.Collect(maps.Keys(p.pods)), []string{"0"}) && p.pages == 1
	})
}

func TestAComponentIsReportedAtWhatItRuns(t *testing.T) {
	f, p := start(t), podNamed(events.APIServer)
	p.Labels["component"], p.Spec.Containers[0].Image = events.APIServer, "kube-apiserver:v1.34.3"
	p.Annotations = map[string]string{
		corev1.MirrorPodAnnotationKey: "x", "kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint": "cp.invalid:6443",
	}
	p.Status.ContainerStatuses = []corev1.ContainerStatus{
		{Name: p.Name, Image: "kube-apiserver:v1.33.4", State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}},
	}
	f.api.Put(p)
	reported := f.until("the component", func(p snapshot) bool { return len(p.kubelets["w-1"].Components) == 1 })
	if c := reported.kubelets["w-1"].Components[0]; c.Version != "v1.33.4" {
		t.Errorf("got %+v", c)
	}
	f.api.Delete(p)
	f.until("its end", func(p snapshot) bool { return len(p.kubelets["w-1"].Components) == 0 })
	if got := f.Endpoints()["w-1"]; got != "cp.invalid:6443" {
		t.Errorf("the endpoint did not outlast the pod: got %q", got)
	}
}

func TestAReportThatFailsIsSentAgain(t *testing.T) {
	f := start(t)
	f.untilKubelet("w-1", "v1.33.4")
	f.must(f.client.JS.DeleteStream(f.ctx, events.StreamStatus))
	f.Repeat("w-1")
	for unsaid := false; !unsaid; f.must(conn.Sleep(f.ctx, 10*time.Millisecond)) {
		f.update("w-1", func(n *node) bool { unsaid = n.published == nil; return false })
	}
	_, err := events.Setup(f.ctx, f.client.Conn, events.SetupOptions{})
	f.must(err)
	if p := f.untilKubelet("w-1", "v1.33.4"); p.pages != 1 {
		t.Error("the pods were not reported again")
	}
}
