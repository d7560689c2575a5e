package auth_test

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/nats/auth"
	"github.com/refit-k8s/refit/internal/nats/conn"
	natsserver "github.com/refit-k8s/refit/internal/nats/server"
	"github.com/refit-k8s/refit/test/natstest"
)

// site is a real nats-server with Refit's roles. The API server's review of tokens is simulated: "token-of-N" proves node N.
type site struct {
	*testing.T
	ctx      context.Context
	all      map[auth.Role]*auth.Credentials
	url      string
	services *conn.Client
	apiDown  atomic.Bool
}

func newSite(t *testing.T) *site {
	s := &site{T: t, ctx: natstest.Context(t)}
	var err error
	s.all, err = auth.Generate()
	s.must(err)
	running, err := natsserver.New(s.all[auth.Server], natsserver.Settings{Store: t.TempDir(), Host: "127.0.0.1", Port: server.RANDOM_PORT})
	s.must(err)
	if running.Start(); !running.ReadyForConnections(time.Minute) {
		t.Fatal("nats-server did not start")
	}
	t.Cleanup(func() { running.Shutdown(); running.WaitForShutdown() })
	s.url = running.ClientURL()
	nc := s.as(auth.Services)
	s.services, err = conn.Setup(s.ctx, nc, conn.Options{})
	s.must(err)
	before := nc.NumSubscriptions()
	go func() { _ = s.all[auth.Services].AdmitAgents(s.ctx, nc, s.identify) }()
	for nc.NumSubscriptions() < before+2 {
		s.must(conn.Sleep(s.ctx, time.Millisecond))
	}
	s.must(nc.Flush())
	return s
}

func (s *site) identify(_ context.Context, token string) (string, error) {
	node, valid := strings.CutPrefix(token, "token-of-")
	if !valid || s.apiDown.Load() {
		return "", errors.New("not reviewed")
	}
	return node, nil
}

func (s *site) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *site) dial(options []nats.Option, err error) (*nats.Conn, error) {
	s.must(err)
	nc, err := nats.Connect(s.url,
		append(options, nats.Timeout(time.Minute), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))...)
	if err == nil {
		s.Cleanup(nc.Close)
	}
	return nc, err
}

func (s *site) as(role auth.Role) *nats.Conn {
	if role == auth.Agent {
		return s.connected(s.dial(s.pass("w-1.example", "token-of-w-1.example").Options()))
	}
	return s.connected(s.dial(s.all[role].Options()))
}

func (s *site) connected(nc *nats.Conn, err error) *nats.Conn {
	s.must(err)
	return nc
}

func (s *site) pass(node, token string) *auth.AgentLogin {
	dir := filepath.Join(s.TempDir(), "agent")
	s.must(errors.Join(s.all[auth.Agent].Save(dir), os.WriteFile(filepath.Join(dir, "token"), []byte(token+"\r\n"), 0o600)))
	c, err := auth.Load(dir)
	s.must(err)
	return c.AgentLogin(node)
}

func TestNobodyGetsInWithoutCredentials(t *testing.T) {
	s := newSite(t)
	viewer, err := s.all[auth.Viewer].Options()
	s.must(err)
	tls := viewer[0]
	other, err := auth.Generate()
	s.must(err)
	strangers, err := other[auth.Operator].Options()
	s.must(err)
	for name, options := range map[string][]nats.Option{
		"no credentials":            {tls},
		"a wrong password":          {tls, nats.UserInfo("operator", "guess")},
		"another install's":         {tls, strangers[1]},
		"a token that is not valid": {tls, nats.Token("- guess")},
		"a ticket of its own make":  {tls, nats.Token(fmt.Sprintf("w-1/%d/00 guess", time.Now().Add(time.Hour).Unix()))},
	} {
		if _, err := s.dial(options, nil); !errors.Is(err, nats.ErrAuthorization) {
			t.Errorf("with %s, connecting gave %v", name, err)
		}
	}
	if _, err := s.dial(strangers, nil); err == nil || !strings.Contains(err.Error(), "certificate") {
		t.Errorf("a client trusted another install's server: %v", err)
	}
	plain, err := net.Dial("tcp", strings.TrimPrefix(s.url, "tls://"))
	s.must(err)
	defer plain.Close()
	_, err = fmt.Fprintf(plain, "CONNECT {\"user\":\"viewer\",\"pass\":%q}\r\nPING\r\n", s.all[auth.Viewer].Files["password"])
	s.must(err)
	if said, _ := io.ReadAll(plain); !strings.Contains(string(said), `"tls_required":true`) || strings.Contains(string(said), "PONG") {
		t.Errorf("the server does not require TLS: %s", said)
	}
}

func TestEachRoleHasItsRightsAndNoOthers(t *testing.T) {
	s := newSite(t)
	const agent, operator, viewer = auth.Agent, auth.Operator, auth.Viewer
	for _, c := range []struct {
		verb, subject string
		allowed       []auth.Role
	}{
		{"publish", "refit.status.w-1_example.kubelet", []auth.Role{agent}},
		{"publish", "refit.status.w-2.kubelet", nil},
		{"publish", "refit.result.w-1_example.finished", []auth.Role{agent, operator}},
		{"publish", "refit.result.w-2.finished", []auth.Role{operator}},
		{"publish", "refit.command.w-1_example.reboot", nil},
		{"publish", "refit.command.w-2.reboot", nil},
		{"publish", "refit.log.r._.rollout.requested", []auth.Role{operator}},
		{"publish", "refit.log.r.w-2.instruction.given", []auth.Role{operator}},
		{"publish", "refit.log.r.w-2.drain.finished", nil},
		{"publish", "refit.cluster.status", nil},
		{"publish", "refit.journal.orchestrator.r", nil},
		{"publish", "$KV.REFIT_LEASES.orchestrator", nil},
		{"publish", "$JS.API.STREAM.PURGE.REFIT_LOG", nil},
		{"publish", "$JS.API.STREAM.DELETE.REFIT_LOG", nil},
		{"publish", "$JS.API.CONSUMER.CREATE.REFIT_LOG.c", []auth.Role{operator, viewer}},
		{"publish", "$JS.API.STREAM.MSG.GET.REFIT_LOG", []auth.Role{operator, viewer}},
		{"publish", "$JS.API.DIRECT.GET.REFIT_LOG.refit.command.w-2.reboot", []auth.Role{operator, viewer}},
		{"subscribe", "refit.command.w-1_example.*", []auth.Role{agent, operator, viewer}},
		{"subscribe", "refit.command.w-2.*", []auth.Role{operator, viewer}},
		{"subscribe", "refit.>", []auth.Role{operator, viewer}},
		{"subscribe", "_AGENT.w-2.>", nil},
		{"subscribe", "_TICKET", nil},
		{"subscribe", "$SYS.REQ.USER.AUTH", nil},
	} {
		for _, role := range []auth.Role{agent, operator, viewer} {
			nc := s.as(role)
			if c.verb == "publish" {
				s.must(nc.Publish(c.subject, nil))
			} else {
				_, err := nc.SubscribeSync(c.subject)
				s.must(err)
			}
			s.must(nc.Flush())
			want := strings.Contains(fmt.Sprint(c.allowed), string(role))
			if got := !errors.Is(nc.LastError(), nats.ErrPermissionViolation); got != want {
				t.Errorf("the %s may %s on %s: %t, want %t", role, c.verb, c.subject, got, want)
			}
			nc.Close()
		}
	}
}

func TestATicketLetsAnAgentBackInWithoutTheAPIServer(t *testing.T) {
	s := newSite(t)
	pass := s.pass("w-1", "token-of-w-1")
	s.must(pass.Renew(s.ctx, s.connected(s.dial(pass.Options()))))
	s.apiDown.Store(true)
	if _, err := s.dial(s.pass("w-1", "token-of-w-1").Options()); err == nil {
		t.Error("an agent with no ticket got in unreviewed")
	}
	log, err := events.Open(s.ctx, s.connected(s.dial(pass.Options())))
	s.must(err)
	e := events.New("agent", &events.KubeletStatus{})
	e.Node = "w-1"
	s.must(log.Publish(s.ctx, e))
}

func TestOnlyTheServicesKeySignsACommand(t *testing.T) {
	s := newSite(t)
	verifying, err := s.all[auth.Agent].VerifyingKey()
	s.must(err)
	own, err := s.all[auth.Services].SigningKey()
	s.must(err)
	_, strangers, err := ed25519.GenerateKey(nil)
	s.must(err)
	agent := s.as(auth.Agent)
	heard, err := agent.SubscribeSync("refit.command.w-1_example.*")
	s.must(errors.Join(err, agent.Flush()))
	for _, key := range []ed25519.PrivateKey{own, strangers, nil} {
		e := events.New("orchestrator", &events.Command{Kind: events.CommandUpgradeKubelet, Version: "1.34.3"})
		e.Node, s.services.SigningKey = "w-1.example", key
		s.must(s.services.Publish(s.ctx, e))
		m, err := heard.NextMsgWithContext(s.ctx)
		s.must(err)
		if got := conn.Signed(verifying, m.Header, m.Data); got != own.Equal(key) {
			t.Errorf("signed with the services' key: %t, and taken for signed: %t", own.Equal(key), got)
		}
		if conn.Signed(verifying, m.Header, []byte(strings.Replace(string(m.Data), "1.34.3", "1.34.4", 1))) {
			t.Error("an altered command is taken for signed")
		}
	}
}

func TestIncompleteCredentialsNameWhatIsMissing(t *testing.T) {
	all, err := auth.Generate()
	if err != nil {
		t.Fatal(err)
	}
	delete(all[auth.Operator].Files, "password")
	delete(all[auth.Viewer].Files, "ca.crt")
	for want, try := range map[string]func() error{
		"no password":                      func() error { _, err := all[auth.Operator].Options(); return err },
		"no certificate in ca.crt":         func() error { _, err := all[auth.Viewer].Options(); return err },
		"no token":                         func() error { _, err := all[auth.Agent].AgentLogin("w-1").Options(); return err },
		"no Ed25519 key":                   func() error { _, err := all[auth.Operator].SigningKey(); return err },
		`are for "viewer": give those for`: func() error { return all[auth.Viewer].Require(auth.Services) },
		"never overwritten":                func() error { return all[auth.Agent].Save(t.TempDir()) },
	} {
		if err := try(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
