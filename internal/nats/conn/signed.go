package conn

import (
	"context"
	"crypto/ed25519"
	"encoding/base64"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/refit-k8s/refit/events"
)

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
