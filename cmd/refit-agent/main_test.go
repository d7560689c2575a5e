//go:build unix

package main

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/refit-k8s/refit/events"
)

func TestTheAgentReportsItsNode(t *testing.T) {
	h := newHost(t)
	h.api.Put(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "here", UID: "pod-1"}, Spec: corev1.PodSpec{NodeName: nodeName}})
	h.api.Put(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "elsewhere", UID: "pod-2"}, Spec: corev1.PodSpec{NodeName: "w-2"}})
	h.start("--heartbeat", "20ms")
	h.until("three heartbeats", func() bool { return len(h.statuses()) >= 3 })
	if s := h.statuses()[0]; s.Reporter != events.ReporterAgent || s.Version != "v1.33.4" || s.Installed != "v1.33.4" ||
		s.BootID != "boot-1" || !s.Ready || s.Driver.Name != "exec" {
		t.Errorf("got %+v", s)
	}
	if pages := heard(h, func(p *events.PodStatus) bool { return len(p.Pods) == 1 && p.Pods[0].Name == "here" }); len(pages) != 1 {
		t.Errorf("want its one pod reported once, got %d reports", len(pages))
	}
	if pods := h.sync().Pods; !slices.Equal(pods, []string{"pod-1"}) {
		t.Errorf("confirm-empty lists %q", pods)
	}
}

func TestAProbeIsAnsweredWithAReport(t *testing.T) {
	h := started(t)
	h.until("the first report", func() bool { return len(h.statuses()) == 1 })
	h.send(h.command("a", events.CommandProbe))
	h.until("the second report", func() bool { return len(h.statuses()) == 2 })
}

func TestAnAgentWarnsOfANodeThatDoesNotExist(t *testing.T) {
	h := newHost(t)
	h.launch("--node", "w-9")
	h.until("the warning", func() bool { return strings.Contains(h.read("log"), "no such node yet: check --node") })
}

func TestAnAgentThatCannotStartSaysWhy(t *testing.T) {
	h := started(t)
	h.fails(1, "another agent is using")
	h.fails(1, "check --state-dir", "--state-dir", h.path("script"))
	h.fails(2, "--state-dir is empty", "--state-dir", "")
	h.fails(2, `--node is ""`, "--node", "")
	h.fails(2, `--node is "Worker_1"`, "--node", "Worker_1")
	h.fails(2, "--heartbeat above zero", "--heartbeat", "0")
	h.fails(2, "absent.yaml: no such file", "--config", h.path("absent.yaml"))
}
