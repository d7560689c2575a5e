package auth

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"
)

// This file attributes a request to a Kubernetes user, although everyone in the Operator role shares one password.
//
// The user has the API server record who they are, beside the digest of the request. The skew service reads that record, and
// answers with a voucher that only it and the NATS server can compute. The server then writes the name into the request.

const (
	// VoucherHeader carries the voucher with the request.
	VoucherHeader = "Refit-Voucher"
	// Unverified is the prefix of the user of a request that came without a valid voucher.
	Unverified = "unverified: "

	voucherSubject = "_VOUCHER"
	voucherLife    = time.Minute
)

// namesUser matches the subjects of the events that have a user.
var namesUser = regexp.MustCompile(`^refit\.(log\..*\.(rollout\.requested|instruction\.given)|cluster\.pool\..*)$`)

var validDigest = regexp.MustCompile(`^[0-9a-f]{64}$`)

// Digest identifies a request by its bytes.
func Digest(request []byte) string {
	sum := sha256.Sum256(request)
	return hex.EncodeToString(sum[:])
}

// Author returns the user whom Kubernetes authenticated as the author of the request with a digest.
type Author func(ctx context.Context, digest string) (user string, err error)

// AskForVoucher returns the voucher for a request whose author the API server has recorded.
func AskForVoucher(ctx context.Context, nc *nats.Conn, digest string) (string, error) {
	answer, err := nc.RequestWithContext(ctx, voucherSubject, []byte(digest))
	if err != nil {
		return "", fmt.Errorf("asking the skew service: %w", err)
	}
	if len(answer.Data) == 0 {
		return "", fmt.Errorf("the skew service says: %s", answer.Header.Get("Error"))
	}
	return string(answer.Data), nil
}

// VouchForUsers answers [AskForVoucher] until the connection ends. Any number of processes may do so.
func (c *Credentials) VouchForUsers(ctx context.Context, nc *nats.Conn, author Author) error {
	_, err := nc.QueueSubscribe(voucherSubject, "vouchers", func(m *nats.Msg) {
		if !validDigest.Match(m.Data) || !(Client{User: Operator}).owns(m.Reply) {
			return
		}
		go func() {
			ctx, cancel := context.WithTimeout(ctx, reviewTimeout)
			defer cancel()
			answer := nats.NewMsg(m.Reply)
			if user, err := author(ctx, string(m.Data)); err != nil {
				zerolog.Ctx(ctx).Warn().Err(err).Msg("a user's name was not verified")
				answer.Header.Set("Error", err.Error())
			} else {
				answer.Data = []byte(c.voucher(user, string(m.Data), time.Now().Add(voucherLife).Unix()))
			}
			_ = m.RespondMsg(answer) // the user then goes on without one
		}()
	})
	return err
}

func (c *Credentials) voucher(user, digest string, expires int64) string {
	claim := base64.RawURLEncoding.EncodeToString([]byte(user)) + "/" + strconv.FormatInt(expires, 10)
	return claim + "/" + hex.EncodeToString(c.derive("voucher "+digest+" "+claim))
}

// vouchedFor returns the user that a message's voucher is valid for, or "".
func (c *Credentials) vouchedFor(m Message, now time.Time) string {
	_, rest, _ := bytes.Cut(m.Header, []byte("\r\n"+VoucherHeader+": "))
	voucher, _, _ := strings.Cut(string(rest), "\r\n")
	parts := strings.Split(voucher, "/")
	if len(parts) != 3 {
		return ""
	}
	user, _ := base64.RawURLEncoding.DecodeString(parts[0]) // what does not decode fails the comparison
	expires, _ := strconv.ParseInt(parts[1], 10, 64)
	if now.Unix() > expires || !hmac.Equal([]byte(voucher), []byte(c.voucher(string(user), Digest(m.Data), expires))) {
		return ""
	}
	return string(user)
}

// NameUser returns a message with its user set to the one that its voucher proves, or else prefixed with [Unverified].
// It leaves a message that is no event as it is, since every reader sets that aside.
func (c *Credentials) NameUser(m Message, now time.Time) []byte {
	var event, data map[string]json.RawMessage
	if !namesUser.MatchString(m.Subject) || json.Unmarshal(m.Data, &event) != nil ||
		json.Unmarshal(event["data"], &data) != nil || data == nil {
		return m.Data
	}
	var user string
	_ = json.Unmarshal(data["user"], &user) // it may be missing
	switch proven := c.vouchedFor(m, now); {
	case proven == "":
		user = Unverified + user
	case user == "":
		user = proven
	case user != proven && !strings.HasPrefix(user, proven+" ("):
		user = proven + " (" + user + ")"
	}
	// These were all decoded from JSON, so they encode.
	data["user"], _ = json.Marshal(user)
	event["data"], _ = json.Marshal(data)
	named, _ := json.Marshal(event)
	return named
}
