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

// AgentLogin connects one node's agent to NATS, with its service-account token and its latest ticket.
type AgentLogin struct {
	credentials *Credentials
	node        string
	ticket      atomic.Pointer[string]
}

// AgentLogin returns the login of a node's agent. The credentials must come from [Load], since the token file is read at each use.
func (c *Credentials) AgentLogin(node string) *AgentLogin {
	l := &AgentLogin{credentials: c, node: node}
	l.ticket.Store(new("-"))
	return l
}

// Options connects over TLS, as the node's agent.
func (l *AgentLogin) Options() ([]nats.Option, error) {
	secure, err := l.credentials.secure()
	return []nats.Option{
		secure, nats.CustomInboxPrefix(agentInbox(l.node)), nats.Timeout(reviewTimeout + 2*time.Second),
		nats.TokenHandler(func() string { return *l.ticket.Load() + " " + l.token() }),
	}, cmp.Or(err, l.credentials.need(fileToken))
}

func (l *AgentLogin) token() string {
	text, _ := os.ReadFile(filepath.Join(l.credentials.Source, fileToken)) // without one the server refuses, and says so
	return strings.TrimSpace(string(text))
}

// Renew gets a fresh ticket.
func (l *AgentLogin) Renew(ctx context.Context, nc *nats.Conn) error {
	ctx, cancel := context.WithTimeout(ctx, reviewTimeout+time.Second)
	defer cancel()
	answer, err := nc.RequestWithContext(ctx, ticketSubject, []byte(l.token()))
	if err == nil {
		l.ticket.Store(new(string(answer.Data)))
	}
	return err
}

// Keep renews the ticket until the context ends.
func (l *AgentLogin) Keep(ctx context.Context, nc *nats.Conn) {
	for wait := time.Duration(0); ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
		if wait = ticketLife / 24; l.Renew(ctx, nc) != nil && ctx.Err() == nil {
			wait = 2 * reviewTimeout
			zerolog.Ctx(ctx).Warn().Msg("no fresh ticket for reconnecting without the API server: see the skew service's log")
		}
	}
}
