package auth_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/nats/auth"
)

func TestNoClientHasTheServerPublishOutsideItsInbox(t *testing.T) {
	s := newSite(t)
	s.must(s.services.Publish(s.ctx, events.New("test", &events.RolloutWaiting{})))
	s.must(s.services.Publish(s.ctx, events.New("test", &events.Pool{Name: "gpu", Selector: "gpu", Paused: true})))
	const info = "$JS.API.STREAM.INFO." + events.StreamLog
	for _, target := range []string{
		"refit.cluster.pool.gpu", "refit.journal.orchestrator.r", "refit.status.w-2.kubelet", "refit.command.w-2.reboot",
		"$KV.REFIT_LEASES.orchestrator", "_SERVICES.a.b", "_INBOXES.a",
	} {
		arrived, err := s.services.Conn.SubscribeSync(target)
		s.must(errors.Join(err, s.services.Conn.Flush()))
		push := `{"stream_name":"REFIT_LOG","config":{"name":"c","ack_policy":"none","deliver_subject":"` + target + `"}}`
		for way, m := range map[string]*nats.Msg{
			"a reply":         {Subject: info, Reply: target},
			"a trace":         {Subject: info, Header: nats.Header{"Nats-Trace-Dest": {target}}},
			"a push consumer": {Subject: "$JS.API.CONSUMER.CREATE.REFIT_LOG.c", Data: []byte(push)},
		} {
			for _, role := range []auth.Role{auth.Agent, auth.Viewer, auth.Operator} {
				nc := s.as(role)
				s.must(nc.PublishMsg(m))
				_, err := nc.RequestWithContext(s.ctx, info, nil) // the connection still works, and the server has got this far
				s.must(errors.Join(err, s.services.Conn.Flush()))
				if err := nc.LastError(); !errors.Is(err, nats.ErrPermissionViolation) ||
					!strings.Contains(err.Error(), "not-your-inbox."+target) {
					t.Errorf("the %s directed %s to %s, and was told: %v", role, way, target, err)
				}
				nc.Close()
			}
		}
		if count, _, _ := arrived.Pending(); count > 0 {
			t.Errorf("%d messages arrived on %s", count, target)
		}
	}
	paused := false
	s.must(s.services.Replay(s.ctx, events.Query{Stream: events.StreamStatus}, func(e events.Event) error {
		pool, is := e.Data.(*events.Pool)
		paused = is && pool.Paused
		return nil
	}))
	if !paused {
		t.Error("the pool's pause is gone")
	}
}

func TestAViewerCannotReachAnOperatorsInbox(t *testing.T) {
	s := newSite(t)
	inbox := s.as(auth.Operator).NewInbox()
	for verb, try := range map[string]func(*nats.Conn) error{
		"read":  func(nc *nats.Conn) error { _, err := nc.SubscribeSync(inbox); return err },
		"write": func(nc *nats.Conn) error { return nc.PublishRequest("$JS.API.INFO", inbox, nil) },
	} {
		nc := s.as(auth.Viewer)
		if s.must(errors.Join(try(nc), nc.Flush())); !errors.Is(nc.LastError(), nats.ErrPermissionViolation) {
			t.Errorf("a viewer may %s there: %v", verb, nc.LastError())
		}
	}
}

func TestAViewerReadsThroughAPushConsumerOfItsOwn(t *testing.T) {
	s := newSite(t)
	s.must(s.services.Publish(s.ctx, events.New("test", &events.RolloutWaiting{Message: strings.Repeat("x", 300<<10)})))
	nc := s.as(auth.Viewer)
	js, err := jetstream.New(nc)
	s.must(err)
	inbox, err := nc.SubscribeSync(nc.NewInbox())
	s.must(err)
	_, err = js.CreatePushConsumer(s.ctx, events.StreamLog, jetstream.ConsumerConfig{DeliverSubject: inbox.Subject})
	s.must(err)
	m, err := inbox.NextMsgWithContext(s.ctx)
	s.must(err)
	_, err = events.Decode(m.Subject, m.Data)
	s.must(err)
}

func TestNoUserTakesTheWebhooksNotices(t *testing.T) {
	s := newSite(t)
	for subject, data := range map[string]string{
		"$JS.API.CONSUMER.DELETE.REFIT_LOG.webhook":   "",
		"$JS.API.CONSUMER.MSG.NEXT.REFIT_LOG.webhook": "1",
		"$JS.ACK.REFIT_LOG.webhook.1.1.1.0.0":         "+ACK",
		"$JS.API.CONSUMER.CREATE.REFIT_LOG.webhook.a": "{}",
		"$JS.API.CONSUMER.CREATE." + events.StreamLog: `{"stream_name":"REFIT_LOG","config":{"name":"webhook"}}`,
	} {
		for _, role := range []auth.Role{auth.Viewer, auth.Operator} {
			nc := s.as(role)
			if s.must(errors.Join(nc.Publish(subject, []byte(data)), nc.Flush())); !errors.Is(nc.LastError(), nats.ErrPermissionViolation) {
				t.Errorf("the %s may publish on %s: %v", role, subject, nc.LastError())
			}
		}
	}
}
