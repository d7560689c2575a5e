// Package pods runs the chart's pods as plain processes, so that the lab can test the chart itself.
//
// A pod's command, arguments, environment, volumes, service account and readiness probe are taken
// from its spec. Isolation is simulated: paths point into the lab's folder, ports are moved to free
// ones on loopback, Services are TCP proxies, and an agent gets no access to this machine's root.
// Only a NATS server with hostNetwork keeps its client port, and so can be reached without its Service.
package pods

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/test/lab/process"
)

// Runner runs the pods that have Refit's labels. It is safe for concurrent use.
type Runner struct {
	Client      kubernetes.Interface
	Dir, LogDir string
	// Bin stands for the image, unless Images has a folder for it by name.
	Bin    string
	Images map[string]string
	// Kubeconfig stands for a service account's mounted token.
	Kubeconfig func(account string) string
	// KubeletKubeconfig stands for the one on a node's host.
	KubeletKubeconfig func(node string) (string, error)

	// starting lets one pod start at a time, and guards services.
	starting sync.Mutex
	services map[string]*process.Balancer
	mu       sync.Mutex
	running  map[types.UID]*running
	closed   bool
	// specs has each Service as the last pod to start found it.
	specs map[string]corev1.ServiceSpec
	// servicesDown makes every Service lead nowhere.
	servicesDown atomic.Bool
}

type running struct {
	pod     *corev1.Pod
	process *process.Process
	// ports maps each port in the pod's spec to the one that stands for it.
	ports map[string]int
	ready bool
}

// Runs implements kubelet.Runtime.
func (r *Runner) Runs(pod *corev1.Pod) bool { return pod.Labels[cluster.PartLabel] != "" }

// Ready starts the pod if need be, and runs its readiness probe.
func (r *Runner) Ready(ctx context.Context, pod *corev1.Pod) bool {
	p := r.find(func(p *running) bool { return p.pod.UID == pod.UID })
	if len(p) == 0 {
		err := r.start(ctx, pod)
		if err != nil {
			_ = os.WriteFile(r.log(pod), []byte(err.Error()+"\n"), 0o600) // it is tried again
		}
		return err == nil && pod.Spec.RestartPolicy == corev1.RestartPolicyNever
	}
	ready := probe(ctx, pod.Spec.Containers[0], p[0].ports)
	r.mu.Lock()
	defer r.mu.Unlock()
	p[0].ready = ready
	return ready
}

func probe(ctx context.Context, c corev1.Container, ports map[string]int) bool {
	ctx, cancel := context.WithTimeout(ctx, time.Duration(c.ReadinessProbe.TimeoutSeconds)*time.Second)
	defer cancel()
	get := c.ReadinessProbe.HTTPGet
	named := slices.IndexFunc(c.Ports, func(p corev1.ContainerPort) bool { return p.Name == get.Port.String() })
	if named < 0 {
		return false
	}
	address := process.Loopback(ports[strconv.Itoa(int(c.Ports[named].ContainerPort))])
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+get.Path, nil)
	if err != nil {
		return false
	}
	response, err := http.DefaultClient.Do(request)
	return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
}

// Stop sends the pod's process SIGTERM, and returns when it has gone.
func (r *Runner) Stop(pod *corev1.Pod) {
	for _, p := range r.find(func(p *running) bool { return p.pod.UID == pod.UID }) {
		r.mu.Lock()
		delete(r.running, pod.UID)
		r.mu.Unlock()
		p.process.Stop(time.Duration(*pod.Spec.TerminationGracePeriodSeconds) * time.Second)
	}
}

// Process returns a pod's process, or nil.
func (r *Runner) Process(name string) *process.Process {
	for _, p := range r.find(func(p *running) bool { return p.pod.Name == name }) {
		return p.process
	}
	return nil
}

// Close kills every pod, and starts no more.
func (r *Runner) Close() {
	r.starting.Lock()
	defer r.starting.Unlock()
	r.closed = true
	for _, p := range r.find(func(*running) bool { return true }) {
		p.process.Kill()
	}
	for _, service := range r.services {
		service.Close()
	}
}

func (r *Runner) find(wanted func(*running) bool) (found []*running) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, p := range r.running {
		if wanted(p) {
			found = append(found, p)
		}
	}
	return found
}

func (r *Runner) log(pod *corev1.Pod) string { return filepath.Join(r.LogDir, "pod-"+pod.Name+".log") }

var (
	portFlag = regexp.MustCompile(`^(--(?:port|route-port)=|--http=.*:)(\d+)$`)
	variable = regexp.MustCompile(`\$\((\w+)\)`)
)

func (r *Runner) start(ctx context.Context, pod *corev1.Pod) error {
	r.starting.Lock()
	defer r.starting.Unlock()
	if r.closed {
		return errors.New("the lab has ended")
	}
	c := pod.Spec.Containers[0]
	env, envErr := r.environment(ctx, pod)
	mounts, err := r.mount(ctx, pod)
	if err = errors.Join(envErr, err); err != nil {
		return err
	}
	p := &running{pod: pod, ports: map[string]int{}}
	var args []string
	for _, arg := range c.Args {
		if strings.HasPrefix(arg, "--nats-namespace=") {
			nats, err := r.Client.AppsV1().StatefulSets(pod.Namespace).Get(ctx, "refit-nats", metav1.GetOptions{})
			if err != nil {
				return err
			}
			if !nats.Spec.Template.Spec.HostNetwork {
				continue // its pods do not listen at the ports in their specs
			}
		}
		if flag, _, _ := strings.Cut(arg, "="); flag == "--kubelet-kubeconfig" {
			arg, err = r.KubeletKubeconfig(pod.Spec.NodeName)
			arg = flag + "=" + arg
		} else {
			arg, err = p.localise(arg, env, mounts)
		}
		if err != nil {
			return err
		}
		args = append(args, arg)
	}
	if token := pod.Spec.AutomountServiceAccountToken; token == nil || *token {
		args = append(args, "--kubeconfig="+r.Kubeconfig(pod.Spec.ServiceAccountName))
	}
	program := filepath.Join(r.Bin, filepath.Base(c.Command[0]))
	if earlier := r.Images[c.Image]; earlier != "" {
		program = filepath.Join(earlier, filepath.Base(program))
	}
	if pod.Spec.RestartPolicy == corev1.RestartPolicyNever {
		job := exec.CommandContext(ctx, program, args...)
		job.Env = []string{}
		if out, err := job.CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s", err, out)
		}
		return nil
	}
	p.process = process.New(process.Spec{Path: program, Args: args, Log: r.log(pod), Supervise: true})
	if err := p.process.Start(); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.running == nil {
		r.running = map[types.UID]*running{}
	}
	r.running[pod.UID] = p
	return nil
}

// localise turns an argument for a container into one for a process on this machine.
func (p *running) localise(arg string, env, mounts map[string]string) (_ string, err error) {
	flag, value, _ := strings.Cut(arg, "=")
	switch m := portFlag.FindStringSubmatch(arg); {
	case flag == "--host-root":
		return flag + "=", nil
	case flag == "--host":
		return flag + "=127.0.0.1", nil
	case flag == "--port" && p.pod.Spec.HostNetwork:
		p.ports[value], err = strconv.Atoi(value)
		return arg, err
	case m != nil:
		if p.ports[m[2]], err = process.FreePort(); flag == "--http" {
			return flag + "=" + process.Loopback(p.ports[m[2]]), err
		}
		return flag + "=" + strconv.Itoa(p.ports[m[2]]), err
	case strings.HasPrefix(value, "/"):
		for dir := value; dir != "/"; dir = filepath.Dir(dir) {
			if mounts[dir] != "" {
				return flag + "=" + mounts[dir] + value[len(dir):], nil
			}
		}
		return "", fmt.Errorf("%s is on no volume of the pod", arg)
	}
	return variable.ReplaceAllStringFunc(arg, func(reference string) string {
		value, set := env[reference[2:len(reference)-1]]
		if !set {
			err = fmt.Errorf("%s is not set", reference)
		}
		return value
	}), err
}
