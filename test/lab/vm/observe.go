package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"
	kcache "k8s.io/client-go/tools/cache"

	"github.com/refit-k8s/refit/test/lab/process"
)

const (
	callEvery   = time.Second
	callTimeout = 10 * time.Second
)

// observed is what the API server and a client of the workload have shown since the scenario began.
type observed struct {
	stop         func()
	mu           sync.Mutex
	cordoned     map[string]bool
	mostCordoned int
	cordons      int
	calls        int
	failedCalls  []string
}

func (r *rig) observe(ctx context.Context) error {
	if r.observed != nil {
		r.observed.stop()
	}
	ctx, stop := context.WithCancel(ctx)
	r.onClose(stop)
	o := &observed{stop: stop, cordoned: map[string]bool{}}
	r.observed = o
	nodes := informers.NewSharedInformerFactory(r.client, 0).Core().V1().Nodes().Informer()
	_, err := nodes.AddEventHandler(kcache.ResourceEventHandlerFuncs{UpdateFunc: func(_, node any) { o.saw(node.(*corev1.Node)) }})
	// An upgrade restarts the API server, so a broken watch is no news.
	err = errors.Join(err, nodes.SetWatchErrorHandler(func(*kcache.Reflector, error) {}))
	go nodes.RunWithContext(ctx)
	if err != nil || !slices.ContainsFunc(r.scenario.Steps, func(s step) bool { return s.Check != nil && s.Check.Served }) {
		return err
	}
	return onEach(ctx, r.guests, func(g *guest, starting context.Context) error {
		// kube-proxy's pod is Ready before it has written its rules.
		err := await(starting, "the workload answer through "+g.name, g.callWorkload)
		if err == nil {
			go o.keepCalling(ctx, g)
		}
		return err
	})
}

func (o *observed) saw(node *corev1.Node) {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case !node.Spec.Unschedulable:
		delete(o.cordoned, node.Name)
	case !o.cordoned[node.Name]:
		o.cordoned[node.Name] = true
		o.cordons++
		o.mostCordoned = max(o.mostCordoned, len(o.cordoned))
	}
}

func (o *observed) keepCalling(ctx context.Context, g *guest) {
	for ticks := time.Tick(callEvery); ctx.Err() == nil; <-ticks {
		err := g.callWorkload()
		o.mu.Lock()
		if o.calls++; err != nil {
			o.failedCalls = append(o.failedCalls, fmt.Sprintf("%s through %s: %v", time.Now().Format(time.TimeOnly), g.name, err))
		}
		o.mu.Unlock()
	}
}

// callWorkload calls the guest's NodePort, on a new connection and with no retry.
func (g *guest) callWorkload() error {
	client := &http.Client{Timeout: callTimeout, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get("http://" + process.Loopback(g.ports[webPort]))
	if err != nil {
		return err
	}
	if err = response.Body.Close(); response.StatusCode != http.StatusOK {
		err = fmt.Errorf("the answer is %s", response.Status)
	}
	return err
}
