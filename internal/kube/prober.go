package kube

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

const (
	probeTimeout = 4 * time.Second
	// rediscover is how long the addresses behind the kubernetes Service are remembered.
	rediscover = 30 * time.Second
)

// Prober asks each API server instance about itself: behind a load balancer, /version answers for only one.
// It is safe for concurrent use.
type Prober struct {
	client *Client
	// byNode gives the endpoints that kubeadm's static pods advertise.
	byNode func() map[string]string

	mu         sync.Mutex
	clients    map[string]rest.Interface
	service    []events.APIServerInstance
	discovered time.Time
	// direct is set once an instance has answered at its own address. From then on, an instance that does not answer is down.
	direct bool
}

// NewProber returns a prober of the given endpoints or, while there are none, of those behind the kubernetes Service.
func (c *Client) NewProber(byNode func() map[string]string) *Prober {
	return &Prober{client: c, byNode: byNode, clients: map[string]rest.Interface{}}
}

// Versions asks every instance. If none can be reached directly, as from outside the cluster's network, the result is empty
// when there are kube-apiserver pods to read versions from, and otherwise holds the answer of the kubeconfig's server.
func (p *Prober) Versions(ctx context.Context) *cluster.APIServers {
	p.mu.Lock()
	defer p.mu.Unlock()
	instances := p.instances(ctx)
	var asking sync.WaitGroup
	for at := range instances {
		client := p.clientFor(instances[at].Endpoint)
		asking.Go(func() { fill(ctx, &instances[at], client) })
	}
	asking.Wait()
	p.direct = p.direct || slices.ContainsFunc(instances, func(i events.APIServerInstance) bool { return i.Version != "" })
	switch {
	case p.direct && len(instances) > 0:
		return &cluster.APIServers{Instances: instances}
	case len(p.byNode()) > 0:
		return &cluster.APIServers{}
	}
	front := events.APIServerInstance{}
	fill(ctx, &front, p.client.Discovery().RESTClient())
	return &cluster.APIServers{Instances: []events.APIServerInstance{front}}
}

func fill(ctx context.Context, instance *events.APIServerInstance, client rest.Interface) {
	if client == nil {
		return
	}
	if info, err := askVersion(ctx, client); err == nil {
		instance.Version = info.GitVersion
		if info.EmulationMinor != "" && info.EmulationMinor != strings.TrimSuffix(info.Minor, "+") {
			instance.Emulates = info.EmulationMajor + "." + info.EmulationMinor
		}
	}
}

func askVersion(ctx context.Context, client rest.Interface) (info version.Info, err error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	text, err := client.Get().AbsPath("/version").MaxRetries(0).Do(ctx).Raw()
	if err != nil {
		return info, err
	}
	return info, json.Unmarshal(text, &info)
}

func (p *Prober) instances(ctx context.Context) []events.APIServerInstance {
	var instances []events.APIServerInstance
	byNode := p.byNode()
	for _, node := range slices.Sorted(maps.Keys(byNode)) {
		instances = append(instances, events.APIServerInstance{Node: node, Endpoint: byNode[node]})
	}
	if len(instances) > 0 {
		return instances
	}
	if time.Since(p.discovered) > rediscover {
		p.discovered = time.Now()
		if found, err := p.behindService(ctx); err == nil {
			p.service = found
		}
	}
	return slices.Clone(p.service)
}

func (p *Prober) behindService(ctx context.Context) ([]events.APIServerInstance, error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	addresses, err := p.client.apiServerAddresses(ctx)
	if len(addresses) == 0 {
		return nil, err
	}
	nodes, err := p.client.CoreV1().Nodes().List(ctx, metav1.ListOptions{LabelSelector: "node-role.kubernetes.io/control-plane"})
	if err != nil {
		return nil, err
	}
	var instances []events.APIServerInstance
	for _, address := range addresses {
		i := events.APIServerInstance{Endpoint: address}
		ip, _, _ := net.SplitHostPort(address)
		for _, n := range nodes.Items {
			if slices.ContainsFunc(n.Status.Addresses, func(a corev1.NodeAddress) bool { return a.Address == ip }) {
				i.Node = n.Name
			}
		}
		instances = append(instances, i)
	}
	return instances, nil
}

// clientFor returns nil where credentials could not be sent safely. The address comes from
// the cluster, so the peer has to prove to the cluster's authority that it is an API server.
func (p *Prober) clientFor(endpoint string) rest.Interface {
	if _, known := p.clients[endpoint]; !known && !p.client.Config.Insecure && rest.IsConfigTransportTLS(*p.client.Config) {
		config := rest.CopyConfig(p.client.Config)
		config.Host, config.ServerName = "https://"+endpoint, apiServerName
		if client, err := discovery.NewDiscoveryClientForConfig(config); err == nil {
			p.clients[endpoint] = client.RESTClient()
		}
	}
	return p.clients[endpoint]
}

// Kubelets lists the nodes afresh, and returns each one's kubelet version.
func (p *Prober) Kubelets(ctx context.Context) (map[string]string, error) {
	kubelets := map[string]string{}
	err := p.client.each(ctx, Nodes, func(object runtime.Object) {
		n := object.(*corev1.Node)
		kubelets[n.Name] = n.Status.NodeInfo.KubeletVersion
	})
	return kubelets, err
}

var metricLabel = regexp.MustCompile(`(\w+)="([^"]*)"`)

// Deprecations reads each instance's apiserver_requested_deprecated_apis metric.
func (p *Prober) Deprecations(ctx context.Context) *cluster.Deprecations {
	p.mu.Lock()
	d, clients := &cluster.Deprecations{}, []rest.Interface{p.client.Discovery().RESTClient()}
	switch instances := p.instances(ctx); {
	case !p.direct && len(instances) > 1:
		d.Unchecked = fmt.Sprintf("only one of %d API servers was asked, since none answers at its own address", len(instances))
	case p.direct && len(instances) > 0:
		clients = nil
		for _, i := range instances {
			if client := p.clientFor(i.Endpoint); client != nil {
				clients = append(clients, client)
			}
		}
	}
	p.mu.Unlock()
	removedIn := map[string]string{}
	for _, client := range clients {
		if err := readDeprecations(ctx, client, removedIn); err != nil {
			d.Unchecked = cluster.Clip("reading /metrics: " + err.Error())
		}
	}
	for _, resource := range slices.Sorted(maps.Keys(removedIn)) {
		d.APIs = append(d.APIs, cluster.DeprecatedAPI{Resource: resource, RemovedIn: removedIn[resource]})
	}
	return d
}

func readDeprecations(ctx context.Context, client rest.Interface, removedIn map[string]string) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	body, err := client.Get().AbsPath("/metrics").SetHeader("Accept", "text/plain").MaxRetries(0).Stream(ctx)
	if err != nil {
		return err
	}
	defer body.Close()
	lines := bufio.NewScanner(body)
	for lines.Scan() {
		if !strings.HasPrefix(lines.Text(), "apiserver_requested_deprecated_apis{") {
			continue
		}
		labels := map[string]string{}
		for _, pair := range metricLabel.FindAllStringSubmatch(lines.Text(), -1) {
			labels[pair[1]] = pair[2]
		}
		if labels["removed_release"] != "" {
			resource := strings.TrimSuffix(labels["resource"]+"."+labels["version"]+"."+labels["group"], ".")
			removedIn[resource] = labels["removed_release"]
		}
	}
	return lines.Err()
}
