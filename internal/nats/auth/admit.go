package auth

import (
	"cmp"
	"context"
	"crypto/hmac"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"
	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"
)

const (
	calloutSubject = "$SYS.REQ.USER.AUTH"
	// ticketSubject is outside refit.>, since a request on it holds a token.
	ticketSubject = "_TICKET"
	// ticketLife bounds the life of a ticket, and of each connection of an agent.
	ticketLife    = 24 * time.Hour
	reviewTimeout = 5 * time.Second
	maxReviews    = 64
)

// Identify returns the node whose agent holds a service-account token.
type Identify func(ctx context.Context, token string) (node string, err error)

type authenticator struct {
	*Credentials
	key      nkeys.KeyPair
	identify Identify
}

// AdmitAgents answers the NATS server's auth callouts for agents until the context ends. Any number of processes may do so.
//
// An agent proves its node with a service-account token, and checking that needs the API server. The agent then gets
// a ticket, an HMAC that can be checked offline, so that it can reconnect while the API server is being upgraded.
func (c *Credentials) AdmitAgents(ctx context.Context, nc *nats.Conn, identify Identify) error {
	key, err := c.issuer()
	if err != nil {
		return err
	}
	a := authenticator{c, key, identify}
	requests := make(chan *nats.Msg, 8192)
	for _, subject := range []string{calloutSubject, ticketSubject} {
		subscription, err := nc.ChanQueueSubscribe(subject, "doorkeepers", requests)
		if err != nil {
			return err
		}
		defer func() { _ = subscription.Unsubscribe() }()
	}
	var answering errgroup.Group
	answering.SetLimit(maxReviews)
	for {
		select {
		case <-ctx.Done():
			return answering.Wait()
		case m := <-requests:
			answering.Go(func() error {
				if err := a.answer(ctx, m); err != nil {
					zerolog.Ctx(ctx).Warn().Err(err).Msg("an agent was not admitted")
				}
				return nil
			})
		}
	}
}

func (a authenticator) answer(ctx context.Context, m *nats.Msg) error {
	ctx, cancel := context.WithTimeout(ctx, reviewTimeout)
	defer cancel()
	if m.Subject == ticketSubject {
		return a.giveTicket(ctx, m)
	}
	request, err := jwt.DecodeAuthorizationRequestClaims(string(m.Data))
	if err != nil {
		return err
	}
	response := jwt.NewAuthorizationResponseClaims(request.UserNkey)
	response.Audience = request.Server.ID
	var refusal error
	if response.Jwt, refusal = a.admit(ctx, request); refusal != nil {
		refusal = fmt.Errorf("%.100q from %s: %w", request.ConnectOptions.Name, request.ClientInformation.Host, refusal)
		response.Error = refusal.Error()
	}
	signed, err := response.Encode(a.key)
	if err == nil {
		err = m.Respond([]byte(signed))
	}
	return errors.Join(refusal, err)
}

func (a authenticator) admit(ctx context.Context, request *jwt.AuthorizationRequestClaims) (string, error) {
	ticket, token, found := strings.Cut(request.ConnectOptions.Token, " ")
	if !found {
		return "", errors.New("it has neither a role's password nor an agent's token")
	}
	node := a.ticketNode(ticket, time.Now())
	if node == "" {
		var err error
		if node, err = a.identify(ctx, token); err != nil {
			return "", err
		}
	}
	user := jwt.NewUserClaims(request.UserNkey)
	user.Name, user.Audience, user.Permissions = "agent "+node, account, agentPermissions(node)
	user.Expires = time.Now().Add(ticketLife).Unix()
	return user.Encode(a.key)
}

func (a authenticator) giveTicket(ctx context.Context, m *nats.Msg) error {
	node, err := a.identify(ctx, string(m.Data))
	if err != nil {
		return err
	}
	// The requester chooses the reply's subject, and this connection may publish on any.
	if !strings.HasPrefix(m.Reply, agentInbox(node)+".") {
		return fmt.Errorf("the agent of %s asked for its ticket to be sent elsewhere: check its --node", node)
	}
	return m.Respond([]byte(a.ticket(node, time.Now().Add(ticketLife).Unix())))
}

func (c *Credentials) ticket(node string, expires int64) string {
	claim := node + "/" + strconv.FormatInt(expires, 10)
	return claim + "/" + hex.EncodeToString(c.derive("ticket "+claim))
}

// ticketNode returns the node that a ticket is valid for, or "".
func (c *Credentials) ticketNode(ticket string, now time.Time) string {
	node, rest, _ := strings.Cut(ticket, "/")
	digits, _, _ := strings.Cut(rest, "/")
	expires, err := strconv.ParseInt(digits, 10, 64)
	if err != nil || now.Unix() > expires || !hmac.Equal([]byte(ticket), []byte(c.ticket(node, expires))) {
		return ""
	}
	return node
}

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
