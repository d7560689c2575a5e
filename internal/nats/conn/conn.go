// Package conn is the NATS client that Refit's programs share. To the event log it adds leader
// election, signed commands, pings and questions to agents, and a rate limit on what agents send.
package conn

import (
	"context"
	"crypto/ed25519"
	"encoding/base64"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/nats/stream"
)

const connectTimeout = 3 * time.Second

// Client is safe for concurrent use.
type Client struct {
	*events.Log
	Conn *nats.Conn
	JS   jetstream.JetStream
	// SigningKey may be set before the client is used.
	SigningKey ed25519.PrivateKey

	lease time.Duration
}

// Dial connects, or fails within seconds. Once connected, it reconnects for as long as it takes.
func Dial(address, name string, options ...nats.Option) (*nats.Conn, error) {
	nc, err := nats.Connect(address, append([]nats.Option{
		nats.Name(name), nats.Timeout(connectTimeout), nats.MaxReconnects(-1),
		nats.ReconnectWait(250 * time.Millisecond), nats.PingInterval(2 * time.Second),
	}, options...)...)
	// The parser's own error would repeat the password.
	if _, malformed := errors.AsType[*url.Error](err); malformed {
		return nil, errors.New("--nats is not a URL: write it like nats://host:4222, and percent-encode any password")
	}
	if err != nil {
		return nil, fmt.Errorf("cannot reach NATS at %s (check --nats, and that the server is running): %w", Redact(address), err)
	}
	return nc, nil
}

// Redact drops the credentials from a list of addresses. In doubt it drops too much: a password may hold any character.
func Redact(addresses string) string {
	const separator = "://"
	parts := strings.Split(addresses, separator)
	for at, part := range parts {
		parts[at] = part[strings.LastIndex(part, "@")+1:]
	}
	return strings.Join(parts, separator)
}

// Open opens a log that has been set up.
func Open(ctx context.Context, nc *nats.Conn) (*Client, error) {
	log, err := events.Open(ctx, nc)
	if err != nil {
		return nil, err
	}
	js, err := jetstream.New(nc)
	return &Client{Log: log, Conn: nc, JS: js}, err
}

// Options configure the streams and buckets that [Setup] creates.
type Options struct {
	// Replicas applies to the streams that have to be created. It defaults to 1.
	Replicas int
	// Lease defaults to [DefaultLease].
	Lease time.Duration
}

// Setup creates whatever is missing, and opens the log.
func Setup(ctx context.Context, nc *nats.Conn, options Options) (*Client, error) {
	if _, err := events.Setup(ctx, nc, events.SetupOptions{Replicas: options.Replicas}); err != nil {
		return nil, err
	}
	c, err := Open(ctx, nc)
	if err != nil {
		return nil, err
	}
	return c, c.setupLeases(ctx, options)
}

// AwaitClosed returns when the connection is closed for good, or the context ends.
func (c *Client) AwaitClosed(ctx context.Context) {
	closed := c.Conn.StatusChanged(nats.CLOSED)
	defer c.Conn.RemoveStatusListener(closed)
	if !c.Conn.IsClosed() {
		select {
		case <-closed:
		case <-ctx.Done():
		}
	}
}

func (c *Client) LastSequence(ctx context.Context, name string) (uint64, error) {
	stream, err := c.JS.Stream(ctx, name)
	if err != nil {
		return 0, fmt.Errorf("reading stream %s: %w", name, err)
	}
	return stream.CachedInfo().State.LastSeq, nil
}

func (c *Client) Purge(ctx context.Context, name, subject string, options ...jetstream.StreamPurgeOpt) error {
	stream, err := c.JS.Stream(ctx, name)
	if err != nil {
		return err
	}
	return stream.Purge(ctx, append(options, jetstream.WithPurgeSubject(subject))...)
}

// Forget removes a node's status, or with "" that of every node.
func (c *Client) Forget(ctx context.Context, node string) error {
	if node == "" {
		return c.Purge(ctx, events.StreamStatus, "refit.status.>")
	}
	return c.Purge(ctx, events.StreamStatus, "refit.status."+events.NodeToken(node)+".>")
}

// PingSubject is where a node's agent answers an empty request. No stream keeps it.
func PingSubject(node string) string { return "refit.ping." + events.NodeToken(node) }

// Silent returns those of the nodes whose agents do not answer now.
func (c *Client) Silent(ctx context.Context, nodes []string) []string {
	silent := slices.Clone(nodes)
	var group errgroup.Group
	group.SetLimit(256)
	for at, node := range nodes {
		group.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, connectTimeout)
			defer cancel()
			if _, err := c.Conn.RequestWithContext(ctx, PingSubject(node), nil); err == nil {
				silent[at] = ""
			}
			return nil
		})
	}
	_ = group.Wait() // silence is the result, not an error
	return slices.DeleteFunc(silent, func(node string) bool { return node == "" })
}

// signatureHeader holds the Ed25519 signature of a command's whole message, in base64.
// A subject does not prove who sent a message: a client can have the server publish a reply on any.
const signatureHeader = "Refit-Signature"

// Publish stores an event. With a SigningKey, it signs each command for an agent.
func (c *Client) Publish(ctx context.Context, e events.Event) error {
	if cmd, ok := e.Data.(*events.Command); !ok || !cmd.Kind.ForAgent() || c.SigningKey == nil {
		return c.Log.Publish(ctx, e)
	}
	subject, subjectErr := e.Subject()
	data, err := e.MarshalJSON()
	if err = errors.Join(subjectErr, err); err != nil {
		return err
	}
	header := nats.Header{signatureHeader: {base64.StdEncoding.EncodeToString(ed25519.Sign(c.SigningKey, data))}}
	if _, err := c.JS.PublishMsg(ctx, &nats.Msg{Subject: subject, Header: header, Data: data}, jetstream.WithMsgID(e.ID)); err != nil {
		return fmt.Errorf("publishing on %s: %w", subject, err)
	}
	return nil
}

// Signed reports whether a message has a valid signature for the key.
func Signed(key ed25519.PublicKey, header nats.Header, data []byte) bool {
	signature, err := base64.StdEncoding.DecodeString(header.Get(signatureHeader))
	return err == nil && ed25519.Verify(key, data, signature)
}

// Rollout is a request in the log, and how far it got.
type Rollout struct {
	ID   string
	Spec events.Spec
	// Sequence and Began say where and when its first event was stored, and Ended when its last was.
	Sequence     uint64
	Began, Ended time.Time
	Started      bool
	Finished     bool
}

// Rollouts lists the rollouts in the log, oldest first.
func (c *Client) Rollouts(ctx context.Context) ([]Rollout, error) {
	var all []Rollout
	index := map[string]int{}
	subjects := []string{"refit.log.*._.rollout.requested", "refit.log.*._.rollout.started", "refit.log.*._.rollout.finished"}
	err := stream.Stored(ctx, c.JS, stream.Selection{Stream: events.StreamLog, Subjects: subjects}, func(m stream.Message) error {
		e, err := events.Decode(m.Subject, m.Data)
		if err != nil || e.Rollout == "" {
			return nil // whoever reads the log sets it aside
		}
		if _, known := index[e.Rollout]; !known {
			index[e.Rollout], all = len(all), append(all, Rollout{ID: e.Rollout, Sequence: m.Sequence, Began: m.Time})
		}
		switch r := &all[index[e.Rollout]]; data := e.Data.(type) {
		case *events.RolloutRequested:
			if r.Sequence == m.Sequence {
				r.Spec = data.Spec
			}
		case *events.RolloutStarted:
			r.Started, r.Spec = true, data.Spec
		case *events.RolloutFinished:
			r.Finished, r.Ended = true, m.Time
		}
		return nil
	})
	return all, err
}
