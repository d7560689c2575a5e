package timeline

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/eviction"
)

// Workload is a controller, or a pod that has none, with what the drains cost it.
type Workload struct {
	Kind string `json:"kind"`
	// Name is "namespace/name".
	Name string `json:"name"`
	// Removed counts the pods that left a node that was being drained.
	Removed int `json:"removed"`
	// Wanted is its replica count, or else how many pods it had at the first removal.
	Wanted int `json:"wanted"`
	// Ready is how many pods are Ready at the end of the timeline, and FewestReady the least since the first removal.
	Ready       int `json:"ready"`
	FewestReady int `json:"fewestReady"`
	// DownSeconds is for how long it had no Ready pod.
	DownSeconds float64 `json:"downSeconds"`
	// DownAtMost says that DownSeconds is an upper bound, because the orchestrator was not running for some of that time.
	DownAtMost bool `json:"downAtMost,omitempty"`
	// Failure is why a Job has failed for good.
	Failure string `json:"failure,omitempty"`

	pods map[string]*pod // by UID
	// scaled is set if Wanted is the controller's own replica count. refusal is why the controller cannot create pods.
	scaled  bool
	refusal string
	// outages are the times in which it had no Ready pod.
	outages []*Wait
	// lost is the last Ready pod that a drain took from it.
	lost *pod
}

// pod is the part of a Pod that a timeline keeps. A large cluster has too many to keep them whole.
type pod struct {
	workload             *Workload
	node, problem        string
	ready, live, removed bool
	// changed is when the log last showed ready change.
	changed time.Time
}

var builtinRules, _ = eviction.Compile(events.DrainOptions{})

const kindPod, kindJob = "Pod", "Job"

func (w *Workload) String() string { return w.Kind + " " + w.Name }

func (s *Timeline) workload(kind, name string) *Workload {
	w := s.workloads[kind+" "+name]
	if w == nil {
		w = &Workload{Kind: kind, Name: name, pods: map[string]*pod{}}
		s.workloads[w.String()] = w
	}
	return w
}

func (s *Timeline) podChanged(p *cluster.Pod, gone bool) {
	known := s.pods[p.UID]
	if known == nil {
		// A guard pod represents a static pod, and is expected to be absent while its node is cordoned.
		if gone || p.Mirror || p.OwnerKind == "DaemonSet" || (p.OwnerKind == "" && builtinRules.IsGuard(p)) {
			return
		}
		known = &pod{workload: s.workload(cmp.Or(p.OwnerKind, kindPod), p.Namespace+"/"+cmp.Or(p.OwnerName, p.Name))}
		s.pods[p.UID], known.workload.pods[p.UID] = known, known
	}
	w, leaves := known.workload, gone || cluster.Terminating(p)
	if n := s.cache.Nodes[known.node]; leaves && n != nil && n.Managed.Cordoned && n.Managed.Owner.Rollout == s.Rollout {
		s.remove(known)
	}
	known.node, known.problem, known.live = p.Node, p.Trouble, !leaves && !known.removed && !cluster.Finished(p)
	s.setReady(known, known.live && p.Ready)
	if w.Kind == kindJob && !leaves && p.Phase == "Succeeded" {
		s.close(last(w.outages))
	}
	if gone {
		delete(s.pods, p.UID)
		delete(w.pods, p.UID)
	}
}

func (s *Timeline) setReady(p *pod, ready bool) {
	w := p.workload
	switch {
	case ready && !p.ready:
		w.Ready, p.changed = w.Ready+1, s.Now
		s.close(last(w.outages))
	case !ready && p.ready:
		w.Ready, p.changed = w.Ready-1, s.Now
		if w.FewestReady = min(w.FewestReady, w.Ready); p.removed {
			w.lost = p
		}
		if w.Ready == 0 && p.removed {
			s.beginOutage(w)
		}
	}
	p.ready = ready
}

func (s *Timeline) beginOutage(w *Workload) *Wait {
	down := &Wait{Kind: Harm, Node: w.lost.node, From: s.Now, Reason: "WorkloadDown", Message: w.String() + " had no Ready pod."}
	w.outages, s.Waits = append(w.outages, down), append(s.Waits, down)
	return down
}

// boundUnseenOutages runs once a new leader has listed the pods. The list dates every change since the last leader to now,
// so a workload none of whose pods stayed Ready may have been down for all of that time.
func (s *Timeline) boundUnseenOutages() {
	const negligible = time.Second
	if s.Now.Sub(s.watched) < negligible {
		return
	}
	for _, w := range s.Workloads() {
		down := last(w.outages)
		seen := down != nil && (down.From.After(s.watched) || down.To.After(s.watched))
		if !seen && (w.lost == nil || !w.lost.changed.After(s.watched) || w.readySince(s.watched)) {
			continue
		}
		if !seen {
			down = s.beginOutage(w)
			down.To, down.Message, w.FewestReady = s.Now, w.String()+" may have had no Ready pod.", 0
		}
		if w.DownAtMost = true; down.From.After(s.watched) {
			down.From = s.watched
		}
		down.Chain = []string{"the orchestrator was not running then, so this is the longest that it can have lasted"}
	}
}

func (w *Workload) readySince(since time.Time) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(w.pods)), func(p *pod) bool { return p.ready && !p.changed.After(since) })
}

// remove notes that a drain has taken a pod. The drain's event and the journal may report it in either order.
func (s *Timeline) remove(p *pod) {
	if p == nil || p.removed || !p.live {
		return
	}
	w := p.workload
	if w.Removed++; w.Removed == 1 {
		if w.FewestReady = w.Ready; !w.scaled {
			w.Wanted = w.live()
		}
	}
	p.removed, p.live = true, false
	s.setReady(p, false)
}

func (w *Workload) live() (n int) {
	for _, p := range w.pods {
		if p.live {
			n++
		}
	}
	return n
}

func (s *Timeline) workloadChanged(object *cluster.Workload, gone bool) {
	w := s.workload(object.Kind, object.Namespace+"/"+object.Name)
	if w.Wanted, w.scaled, w.refusal = object.Scale.Undone().Replicas, true, object.Refusal; gone || w.Wanted == 0 {
		w.Wanted = 0
		s.close(last(w.outages))
	}
}

func (s *Timeline) jobChanged(j *cluster.Job) {
	if w := s.workloads[kindJob+" "+j.Namespace+"/"+j.Name]; w != nil && j.Failure != "" && s.synced {
		w.Failure = j.Failure
	}
}

// Workloads returns, by name, those that a drain took a pod from.
func (s *Timeline) Workloads() []*Workload {
	all := slices.DeleteFunc(slices.Collect(maps.Values(s.workloads)), func(w *Workload) bool { return w.Removed == 0 })
	for _, w := range all {
		w.DownSeconds = 0
		for _, outage := range w.outages {
			w.DownSeconds += s.until(outage.To).Sub(outage.From).Seconds()
		}
	}
	slices.SortFunc(all, func(a, b *Workload) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Kind, b.Kind)) })
	return all
}

// problem returns why a workload's missing pods cannot start, or "" if they may only be slow.
func (w *Workload) problem() string {
	problem := ""
	for _, p := range w.pods {
		if p.live && p.problem != "" && (problem == "" || p.problem < problem) {
			problem = p.problem
		}
	}
	return cmp.Or(problem, w.refusal)
}

// addLosses records the workloads that are still short of pods when the rollout ends.
func (s *Timeline) addLosses() {
	for _, w := range s.Workloads() {
		outage := last(w.outages)
		down := outage != nil && outage.To.IsZero()
		loss := s.instant(Harm, "", "WorkloadShort", fmt.Sprintf("%s was left at %d of %d Ready pods.", w, w.Ready, w.Wanted))
		switch {
		case w.Failure != "":
			loss.Kind, loss.Reason = Failure, "JobFailed"
			loss.Message = fmt.Sprintf("%s failed for good, having lost a pod to a drain: %s", w, w.Failure)
			loss.Fix = "Run it again. To let Jobs finish before a drain, give them a wait rule with --rules."
		case w.Kind == kindPod && w.live() == 0:
			loss.Reason, loss.Message = "PodLost", w.String()+" has no controller, and had not been recreated when the rollout ended."
		case w.Kind == kindJob && down && w.live() == 0:
			loss.Reason, loss.Message = "JobInterrupted", w.String()+" lost its running pod, and had no other when the rollout ended."
		case w.Ready >= w.Wanted || (!down && w.problem() == ""):
			continue
		case w.problem() != "":
			loss.Chain = []string{w.problem()}
		}
		if down {
			loss.Node, loss.From = outage.Node, outage.From
			*outage = *loss
		} else {
			s.Waits = append(s.Waits, loss)
		}
	}
}

func workloadRows(workloads []*Workload) [][]string {
	rows := [][]string{{"WORKLOAD", "PODS REMOVED", "FEWEST READY", "NONE READY FOR", "AT THE END"}}
	for _, w := range workloads {
		down, end := "-", fmt.Sprintf("%d of %d Ready", w.Ready, w.Wanted)
		if len(w.outages) > 0 {
			down = either(w.DownAtMost, "up to ", "") + formatDuration(time.Duration(w.DownSeconds*float64(time.Second)))
		}
		if w.Failure != "" {
			end = "failed"
		}
		rows = append(rows, []string{w.String(), strconv.Itoa(w.Removed), strconv.Itoa(w.FewestReady), down, end})
	}
	return rows
}
