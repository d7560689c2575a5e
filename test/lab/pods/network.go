package pods

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"

	"github.com/refit-k8s/refit/test/lab/process"
)

// environment returns the pod's own variables, and those that a kubelet sets for each Service.
func (r *Runner) environment(ctx context.Context, pod *corev1.Pod) (map[string]string, error) {
	env, fields := map[string]string{}, map[string]string{"metadata.name": pod.Name, "spec.nodeName": pod.Spec.NodeName}
	for _, v := range pod.Spec.Containers[0].Env {
		if env[v.Name] = v.Value; v.ValueFrom != nil && v.ValueFrom.FieldRef != nil {
			env[v.Name] = fields[v.ValueFrom.FieldRef.FieldPath]
		}
	}
	services, err := r.Client.CoreV1().Services(pod.Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	for _, service := range services.Items {
		address, err := r.serve(service)
		if err != nil {
			return nil, err
		}
		prefix := strings.ToUpper(strings.ReplaceAll(service.Name, "-", "_"))
		env[prefix+"_SERVICE_HOST"], env[prefix+"_SERVICE_PORT"], _ = strings.Cut(address, ":")
	}
	return env, nil
}

// BreakServices has every Service drop new connections from now on, as if kube-proxy had lost its rules.
func (r *Runner) BreakServices() { r.servicesDown.Store(true) }

func (r *Runner) serve(service corev1.Service) (address string, err error) {
	if r.services == nil {
		r.services, r.specs = map[string]*process.Balancer{}, map[string]corev1.ServiceSpec{}
	}
	r.mu.Lock()
	r.specs[service.Name] = service.Spec
	r.mu.Unlock()
	if r.services[service.Name] == nil {
		balancer, err := process.StartBalancer(func() (addresses []string) {
			if r.servicesDown.Load() {
				return nil
			}
			r.mu.Lock()
			spec := r.specs[service.Name]
			r.mu.Unlock()
			for _, p := range r.find(func(p *running) bool {
				return labels.SelectorFromSet(spec.Selector).Matches(labels.Set(p.pod.Labels)) && (p.ready || spec.PublishNotReadyAddresses)
			}) {
				addresses = append(addresses, process.Loopback(p.ports[spec.Ports[0].TargetPort.String()]))
			}
			return addresses
		})
		if err != nil {
			return "", err
		}
		r.services[service.Name] = balancer
	}
	return r.services[service.Name].Address(), nil
}

// Kubelet returns the handler for the only kubelet API that the lab serves, which is port-forward.
func (r *Runner) Kubelet() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/portForward/{namespace}/{pod}", func(w http.ResponseWriter, request *http.Request) {
		found := r.find(func(p *running) bool { return p.pod.Name == request.PathValue("pod") })
		if len(found) == 0 {
			http.NotFound(w, request)
			return
		}
		if _, err := httpstream.Handshake(request, w, []string{portforward.PortForwardProtocolV1Name}); err != nil {
			return
		}
		ended := make(chan struct{}, 2)
		upgrader := spdy.NewResponseUpgrader()
		connection := upgrader.UpgradeResponse(w, request, func(stream httpstream.Stream, answered <-chan struct{}) error {
			if stream.Headers().Get(corev1.StreamType) == corev1.StreamTypeData {
				go splice(stream, answered, process.Loopback(found[0].ports[stream.Headers().Get(corev1.PortHeader)]), ended)
			}
			return nil
		})
		if connection == nil {
			return
		}
		defer connection.Close()
		select {
		case <-ended:
		case <-connection.CloseChan():
		}
	})
	return mux
}

func splice(stream io.ReadWriter, answered <-chan struct{}, address string, ended chan<- struct{}) {
	defer func() { ended <- struct{}{} }()
	<-answered
	pod, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(pod, stream) // either side's end is the connection's
		_ = pod.Close()
	}()
	_, _ = io.Copy(stream, pod)
}
