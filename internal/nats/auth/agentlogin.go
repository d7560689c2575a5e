package auth

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"
)

// AgentLogin is how one node's agent gets in.
type AgentLogin struct {
	credentials *Credentials
	node        string
	ticket      atomic.Pointer[string]
}

// AgentLogin returns the pass of a node's agent. The credentials must be from [Load], since their token is read again each time.
func (c *Credentials) AgentLogin(node string) *AgentLogin {
	p := &AgentLogin{credentials: c, node: node}
	p.ticket.Store(new("-"))
	return p
}

// Options connects over TLS, as the node's agent.
func (p *AgentLogin) Options() ([]nats.Option, error) {
	secure, err := p.credentials.secure()
	return []nats.Option{
		secure, nats.CustomInboxPrefix(agentInbox(p.node)), nats.Timeout(reviewTimeout + 2*time.Second),
		nats.TokenHandler(func() string { return *p.ticket.Load() + " " + p.token() }),
	}, cmp.Or(err, p.credentials.need(fileToken))
}

func (p *AgentLogin) token() string {
	text, _ := os.ReadFile(filepath.Join(p.credentials.Source, fileToken)) // without one the server refuses, and says so
	return strings.TrimSpace(string(text))
}

// Renew gets a fresh ticket.
func (p *AgentLogin) Renew(ctx context.Context, nc *nats.Conn) error {
	ctx, cancel := context.WithTimeout(ctx, reviewTimeout+time.Second)
	defer cancel()
	answer, err := nc.RequestWithContext(ctx, ticketSubject, []byte(p.token()))
	if err == nil {
		p.ticket.Store(new(string(answer.Data)))
	}
	return err
}

// Keep renews the ticket until the context ends.
func (p *AgentLogin) Keep(ctx context.Context, nc *nats.Conn) {
	for wait := time.Duration(0); ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
		if wait = ticketLife / 24; p.Renew(ctx, nc) != nil && ctx.Err() == nil {
			wait = 2 * reviewTimeout
			zerolog.Ctx(ctx).Warn().Msg("no fresh ticket for reconnecting without the API server: see the skew service's log")
		}
	}
}
