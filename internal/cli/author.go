package cli

import (
	"cmp"
	"context"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/nats/auth"
)

// voucherTime is short, because a user must be able to pause or abort a rollout while the API server is down.
const voucherTime = 4 * time.Second

// publishAsUser stores a request, an instruction or a pool, with proof of who the user is to Kubernetes.
func (a *app) publishAsUser(ctx context.Context, s *session, e events.Event) error {
	if a.route.role != auth.Operator {
		return s.Publish(ctx, e)
	}
	subject, subjectErr := e.Subject()
	text, err := e.MarshalJSON()
	if err = cmp.Or(subjectErr, err); err != nil {
		return err
	}
	voucher, err := a.voucher(ctx, s, auth.Digest(text))
	if err != nil {
		say("The log will show your name as unverified: %v", err)
		return s.Publish(ctx, e)
	}
	m := &nats.Msg{Subject: subject, Data: text, Header: nats.Header{auth.VoucherHeader: {voucher}}}
	_, err = s.JS.PublishMsg(ctx, m, jetstream.WithMsgID(e.ID))
	return err
}

func (a *app) voucher(ctx context.Context, s *session, digest string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, voucherTime)
	defer cancel()
	client, err := a.client()
	if err == nil {
		err = client.RecordAuthor(ctx, digest)
	}
	if err != nil {
		return "", err
	}
	return auth.AskForVoucher(ctx, s.Conn, digest)
}
