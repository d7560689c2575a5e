package auth_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/nats/auth"
)

func TestTheLogNamesOnlyTheUserThatKubernetesAuthenticated(t *testing.T) {
	s := newSite(t)
	unrecorded := auth.Digest(nil)
	s.must(s.all[auth.Skew].VouchForUsers(s.ctx, s.services.Conn, func(_ context.Context, digest string) (string, error) {
		if digest == unrecorded {
			return "", errors.New("no such record")
		}
		return "ann", nil
	}))
	s.must(s.services.Conn.Flush())
	nc := s.as(auth.Operator)
	if _, err := auth.AskForVoucher(s.ctx, nc, unrecorded); err == nil || !strings.Contains(err.Error(), "no such record") {
		t.Errorf("with no record in the API server, got %v", err)
	}
	voucherFor := func(text []byte) string {
		voucher, err := auth.AskForVoucher(s.ctx, nc, auth.Digest(text))
		s.must(err)
		return voucher
	}
	renamed := func(text []byte) string { return "Ym9i" + strings.TrimPrefix(voucherFor(text), "YW5u") } // bob for ann, in base64
	for _, c := range []struct {
		claim   string
		voucher func([]byte) string
		want    string
	}{
		{"ann (laptop)", voucherFor, "ann (laptop)"},
		{"", voucherFor, "ann"},
		{"bob", voucherFor, "ann (bob)"},
		{"bob", func([]byte) string { return "" }, "unverified: bob"},
		{"bob", renamed, "unverified: bob"},
		{"ann", func([]byte) string { return voucherFor([]byte("another request")) }, "unverified: ann"},
	} {
		for _, data := range []events.Payload{
			&events.RolloutRequested{User: c.claim}, &events.Instruction{User: c.claim}, &events.Pool{Name: "gpu", User: c.claim},
		} {
			e := events.New("cli", data)
			subject, _ := e.Subject()
			text, _ := e.MarshalJSON()
			stored, err := s.services.Conn.SubscribeSync(subject)
			s.must(errors.Join(err, s.services.Conn.Flush()))
			s.must(nc.PublishMsg(&nats.Msg{Subject: subject, Data: text, Header: nats.Header{auth.VoucherHeader: {c.voucher(text)}}}))
			m, err := stored.NextMsgWithContext(s.ctx)
			s.must(err)
			if got, err := events.Decode(m.Subject, m.Data); err != nil || got.ID != e.ID ||
				!strings.Contains(string(m.Data), `"user":"`+c.want+`"`) {
				t.Errorf("%q should be logged as %q, and got %s, %v", c.claim, c.want, m.Data, err)
			}
		}
	}

	text, _ := events.New("cli", &events.Pool{Name: "gpu", User: "ann"}).MarshalJSON()
	header := []byte("NATS/1.0\r\n" + auth.VoucherHeader + ": " + voucherFor(text) + "\r\n\r\n")
	late := s.all[auth.Server].NameUser(auth.Message{
		Subject: "refit.cluster.pool.gpu", Header: header, Data: text,
	}, time.Now().Add(time.Hour))
	if !strings.Contains(string(late), auth.Unverified) {
		t.Errorf("a voucher still serves after an hour: %s", late)
	}
}
