package auth_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/refit-k8s/refit/internal/nats/auth"
)

func TestEachServiceKeepsToItsOwnSubjects(t *testing.T) {
	s := newSite(t)
	publish := func(subject string) func(*nats.Conn) error {
		return func(nc *nats.Conn) error { return nc.Publish(subject, nil) }
	}
	subscribe := func(subject string) func(*nats.Conn) error {
		return func(nc *nats.Conn) error { _, err := nc.SubscribeSync(subject); return err }
	}
	services := []auth.Role{auth.Skew, auth.Drain, auth.Orchestrator}
	for name, test := range map[string]struct {
		try func(*nats.Conn) error
		may []auth.Role
	}{
		"publish a decision":               {publish("refit.log.r.w-1.drain.finished"), services},
		"request a rollout":                {publish("refit.log.r._.rollout.requested"), services[2:]},
		"write the orchestrator's journal": {publish("refit.journal.orchestrator.r"), services[2:]},
		"hear of an agent that connects":   {subscribe("$SYS.REQ.USER.AUTH"), services[:1]},
		"hear an agent ask for its ticket": {subscribe("_TICKET"), services[:1]},
	} {
		for _, role := range services {
			nc := s.as(role)
			s.must(errors.Join(test.try(nc), nc.Flush()))
			if refused := errors.Is(nc.LastError(), nats.ErrPermissionViolation); refused == slices.Contains(test.may, role) {
				t.Errorf("%s tried to %s, and got %v", role, name, nc.LastError())
			}
		}
	}
}
