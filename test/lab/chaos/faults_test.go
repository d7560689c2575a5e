//go:build chaos

package chaos

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/nats/conn"
	"github.com/refit-k8s/refit/test/lab"
	"github.com/refit-k8s/refit/test/lab/host"
	"github.com/refit-k8s/refit/test/lab/process"
	"github.com/refit-k8s/refit/test/lab/workload"
)

// fault is a failure to inject. Its inject returns once it has healed. Two faults with the same target are never injected together.
type fault struct {
	target, name string
	inject       func(*injection) error
}

type injection struct {
	*chaosLab
	rand *rand.Rand
	// timed is set if only NATS can delay a takeover. A standby also needs the API server, so other takeovers are not timed.
	natsHealthy, timed bool
}

var faults = []fault{
	{"service", "kill -9 of the orchestrator", func(s *injection) error { return s.stopLeader(lab.Orchestrator, kill) }},
	{"service", "kill -9 of the drain service", func(s *injection) error { return s.stopLeader(lab.Drain, kill) }},
	{"service", "kill -9 of the skew service", func(s *injection) error { return s.stopLeader(lab.Skew, kill) }},
	{"service", "SIGSTOP of the orchestrator", func(s *injection) error { return s.stopLeader(lab.Orchestrator, freeze) }},
	{"service", "SIGSTOP of the drain service", func(s *injection) error { return s.stopLeader(lab.Drain, freeze) }},
	{"service", "SIGSTOP of the skew service", func(s *injection) error { return s.stopLeader(lab.Skew, freeze) }},
	{"agent", "kill -9 of an agent in its host's work", func(s *injection) error { return s.stopAgent(kill) }},
	{"agent", "SIGSTOP of an agent in its host's work", func(s *injection) error { return s.stopAgent(freeze) }},
	{"nats", "kill -9 of a stream's leader", func(s *injection) error { return s.stopStreamLeader(kill) }},
	{"nats", "SIGSTOP of a stream's leader", func(s *injection) error { return s.stopStreamLeader(freeze) }},
	{"nats", "kill -9 of a stream's leader and a service together", func(s *injection) error { return s.stopStreamLeaderAndService(kill) }},
	{"nats", "SIGSTOP of a stream's leader, and kill -9 of a service",
		func(s *injection) error { return s.stopStreamLeaderAndService(freeze) }},
	{"nats", "loss of quorum", (*injection).loseQuorum},
	{"nats", "a full store", (*injection).fillStore},
	{"api", "the API server is down, and its watches expire", (*injection).restartAPI},
	{"api", "the API server throttles", (*injection).throttle},
}

// stopper stops a process, and returns a function that brings it back.
type stopper func(*process.Process) (heal func() error)

func kill(p *process.Process) func() error {
	p.Kill()
	return p.Start
}

func freeze(p *process.Process) func() error {
	pid := p.PID()
	if pid == 0 {
		return p.Start
	}
	err := syscall.Kill(pid, syscall.SIGSTOP)
	return func() error { return cmp.Or(err, syscall.Kill(pid, syscall.SIGCONT)) }
}

func (s *injection) holdFor(least time.Duration) {
	time.Sleep(least + time.Duration(s.rand.Int64N(int64(least))))
}

func (s *injection) await(what string, check func() error) error {
	return workload.Await(s.T.Context(), what, func(context.Context) error { return check() })
}

func (a *chaosLab) leads(name string) bool {
	response, err := (&http.Client{Timeout: time.Second}).Get(a.metrics[name])
	if err != nil {
		return false
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return leading.Match(text)
}

var leading = regexp.MustCompile(`(?m)^refit_leader\S* 1$`)

func (a *chaosLab) leaderOf(service string) string {
	for _, name := range []string{service, lab.Standby(service)} {
		if a.leads(name) {
			return name
		}
	}
	return ""
}

// stopLeader stops a service's leader, and measures how long its standby takes to take over.
func (s *injection) stopLeader(service string, stop stopper, also ...func()) error {
	s.deposing.Lock()
	defer s.deposing.Unlock()
	var leader string
	if err := s.await("a leader", func() error {
		if leader = s.leaderOf(service); leader == "" {
			return errors.New("there is none")
		}
		return nil
	}); err != nil {
		return err
	}
	standby := map[string]string{service: lab.Standby(service), lab.Standby(service): service}[leader]
	heal, struck := stop(s.Process(leader)), time.Now()
	for _, do := range also {
		do()
	}
	err := s.await(standby+" to take over", func() error {
		if !s.leads(standby) {
			return errors.New("it has not")
		}
		return nil
	})
	if s.timed {
		s.takeovers[s.natsHealthy] = append(s.takeovers[s.natsHealthy], time.Since(struck))
		s.T.Logf("    %s took over in %.1f s", standby, time.Since(struck).Seconds())
	}
	return errors.Join(err, heal())
}

// stopAgent stops an agent until its host has finished the work that it was doing.
func (s *injection) stopAgent(stop stopper) error {
	var working *host.Operation
	ctx, cancel := context.WithTimeout(s.T.Context(), 10*time.Second)
	defer cancel()
	for working == nil && conn.Sleep(ctx, 20*time.Millisecond) == nil {
		for _, o := range s.Operations() {
			if o.End.IsZero() && o.Op != host.Stage {
				working = &o
			}
		}
	}
	if working == nil {
		s.T.Log("    no host was at work")
		return nil
	}
	heal := stop(s.Process(lab.Agent(working.Node)))
	s.holdFor(2 * time.Second)
	return heal()
}

func (s *injection) streamLeader() (leader *process.Process, err error) {
	name := []string{events.StreamLog, events.StreamJournal, events.StreamStatus, "KV_REFIT_LEASES"}[s.rand.IntN(4)]
	err = s.await("the leader of "+name, func() error {
		stream, err := s.bus.JS.Stream(s.T.Context(), name)
		if err == nil {
			if leader = s.NATS.Servers[stream.CachedInfo().Cluster.Leader]; leader == nil {
				err = errors.New("it has none")
			}
		}
		return err
	})
	return leader, err
}

func (s *injection) stopStreamLeader(stop stopper) error {
	leader, err := s.streamLeader()
	if err != nil {
		return err
	}
	heal := stop(leader)
	s.holdFor(6 * time.Second)
	return heal()
}

func (s *injection) stopStreamLeaderAndService(stop stopper) error {
	leader, err := s.streamLeader()
	if err != nil {
		return err
	}
	heal := func() error { return nil }
	err = s.stopLeader(services[s.rand.IntN(len(services))], kill, func() { heal = stop(leader) })
	return errors.Join(err, heal())
}

func (s *injection) loseQuorum() error {
	names := slices.Sorted(maps.Keys(s.NATS.Servers))
	spared := s.rand.IntN(len(names))
	one, other := kill(s.NATS.Servers[names[(spared+1)%3]]), kill(s.NATS.Servers[names[(spared+2)%3]])
	s.holdFor(3 * time.Second)
	return errors.Join(one(), other())
}

const maxStore = 128 << 20

// fillStore fills the store with another stream, until Refit's own streams refuse an event.
func (s *injection) fillStore() error {
	ctx := s.T.Context()
	if _, err := s.bus.JS.CreateStream(ctx, jetstream.StreamConfig{Name: "BALLAST", Replicas: 3}); err != nil {
		return err
	}
	var refusal error
	for ballast := make([]byte, 900<<10); refusal == nil; {
		_, refusal = s.bus.JS.Publish(ctx, "BALLAST", ballast)
	}
	s.T.Logf("    the store is full: %v", refusal)
	s.holdFor(2 * time.Second)
	return s.await("the ballast to go", func() error {
		if err := s.bus.JS.DeleteStream(ctx, "BALLAST"); !errors.Is(err, jetstream.ErrStreamNotFound) {
			return cmp.Or(err, errors.New("it was there"))
		}
		return nil
	})
}

func (s *injection) restartAPI() error {
	ctx, instance := s.T.Context(), s.ControlPlane().Instances()[0]
	before, err := s.Client.CoreV1().Nodes().List(ctx, metav1.ListOptions{Limit: 1})
	if err != nil {
		return err
	}
	s.holdFor(300 * time.Millisecond) // so that more is written after that version
	instance.Stop(ctx)
	s.holdFor(time.Second)
	if err := instance.Start(ctx); err != nil {
		return err
	}
	watch, err := s.Client.CoreV1().Nodes().Watch(ctx, metav1.ListOptions{ResourceVersion: before.ResourceVersion})
	if err == nil {
		defer watch.Stop()
		err = apierrors.FromObject((<-watch.ResultChan()).Object)
	}
	if !apierrors.IsResourceExpired(err) {
		return fmt.Errorf("a watch from before has not expired: %w", err)
	}
	return nil
}

// throttling gives Refit's accounts a priority level with no seats, so that the API server answers 429 to all but one request at a time.
const throttling = `
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata: {name: jail}
spec: {type: Limited, limited: {nominalConcurrencyShares: 0, borrowingLimitPercent: 0, limitResponse: {type: Reject}}}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {name: jail}
spec:
  matchingPrecedence: 2
  priorityLevelConfiguration: {name: jail}
  rules:
    - subjects: [{kind: ServiceAccount, serviceAccount: {namespace: refit-system, name: "*"}}]
      resourceRules: [{verbs: ["*"], apiGroups: ["*"], resources: ["*"], namespaces: ["*"], clusterScope: true}]
`

func (s *injection) throttle() error {
	kubectl := func(args ...string) ([]byte, error) {
		cmd := s.Kubectl(s.T.Context(), args...)
		cmd.Stdin = strings.NewReader(throttling)
		return cmd.CombinedOutput()
	}
	if out, err := kubectl("apply", "--validate=false", "-f", "-"); err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	s.holdFor(3 * time.Second)
	metrics, _ := kubectl("get", "--raw", "/metrics")
	s.T.Logf("    refused so far: %s",
		regexp.MustCompile(`apiserver_flowcontrol_rejected_requests_total{flow_schema="jail".*`).Find(metrics))
	_, err := kubectl("delete", "-f", "-")
	return err
}
