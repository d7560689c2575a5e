package server

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/refit-k8s/refit/internal/nats/auth"
)

// refusedPrefix begins a subject that no role may publish on. A refused message is replaced by an empty one there,
// so that the server itself reports a permissions violation, to the client and in its log.
const refusedPrefix = "_REFUSED.not-your-inbox."

var errProtocol = errors.New("it does not follow the NATS protocol")

// forward passes a client's operations to the server until either side fails.
// It writes each one anew from what it has parsed, so that the server cannot read it otherwise.
func (s *Server) forward(to io.Writer, from io.Reader) error {
	var client *auth.Client
	for r := bufio.NewReaderSize(from, server.MAX_CONTROL_LINE_SIZE); ; {
		line, err := r.ReadSlice('\n')
		if errors.Is(err, bufio.ErrBufferFull) {
			return fmt.Errorf("%w: a line is too long", errProtocol)
		} else if err != nil {
			return err
		}
		words := strings.Fields(string(line))
		if len(words) == 0 {
			continue
		}
		var out []byte
		switch op := strings.ToUpper(words[0]); {
		case op == "CONNECT" && client == nil:
			client = &auth.Client{}
			options := strings.TrimSpace(strings.TrimSpace(string(line))[len(words[0]):])
			if strings.Contains(options, "\r") || json.Unmarshal([]byte(options), client) != nil {
				return fmt.Errorf("%w: CONNECT holds no JSON object", errProtocol)
			}
			out = []byte("CONNECT " + options + "\r\n")
		case client == nil:
			return fmt.Errorf("%w: %.20q came before CONNECT", errProtocol, op)
		case op == "PUB" || op == "HPUB":
			m, err := readMessage(r, words[1:], op == "HPUB")
			if err != nil {
				return err
			}
			out = encode(s.check(*client, m))
		case op == "SUB" || op == "UNSUB" || op == "PING" || op == "PONG":
			out = []byte(op + strings.TrimSuffix(" "+strings.Join(words[1:], " "), " ") + "\r\n")
		default:
			return fmt.Errorf("%w: %.20q is not expected", errProtocol, op)
		}
		if _, err := to.Write(out); err != nil {
			return err
		}
	}
}

// check returns the message that the server gets in place of a client's.
func (s *Server) check(client auth.Client, m auth.Message) auth.Message {
	if subject, found := client.ForeignReply(m); found {
		return auth.Message{Subject: fmt.Sprintf("%s%.200s", refusedPrefix, strings.Join(strings.Fields(subject), "_"))}
	}
	if client.TouchesWebhookConsumer(m) {
		return auth.Message{Subject: "_REFUSED.not-your-consumer." + auth.WebhookConsumer}
	}
	if client.Role() == auth.Operator {
		m.Data = s.credentials.NameUser(m, time.Now())
	}
	return m
}

// readMessage reads the rest of PUB SUBJECT [REPLY] SIZE, or of HPUB SUBJECT [REPLY] HEADER-SIZE SIZE.
func readMessage(r io.Reader, args []string, hasHeader bool) (m auth.Message, _ error) {
	if !hasHeader && len(args) > 0 {
		args = append(args[:len(args)-1:len(args)-1], "0", args[len(args)-1])
	}
	if len(args) != 3 && len(args) != 4 {
		return m, fmt.Errorf("%w: a message needs a subject and a size", errProtocol)
	}
	if m.Subject = args[0]; len(args) == 4 {
		m.Reply = args[1]
	}
	header, headerErr := strconv.Atoi(args[len(args)-2])
	size, sizeErr := strconv.Atoi(args[len(args)-1])
	if headerErr != nil || sizeErr != nil || header < 0 || size < header || size > server.MAX_PAYLOAD_SIZE {
		return m, fmt.Errorf("%w: the size of a message is not from 0 to %d", errProtocol, server.MAX_PAYLOAD_SIZE)
	}
	body := make([]byte, size+len("\r\n"))
	if _, err := io.ReadFull(r, body); err != nil {
		return m, err
	}
	if string(body[size:]) != "\r\n" {
		return m, fmt.Errorf("%w: a message is longer than its size", errProtocol)
	}
	m.Header, m.Data = body[:header], body[header:size]
	return m, nil
}

func encode(m auth.Message) []byte {
	subjects := strings.TrimSpace(m.Subject + " " + m.Reply)
	if len(m.Header) == 0 {
		return fmt.Appendf(nil, "PUB %s %d\r\n%s\r\n", subjects, len(m.Data), m.Data)
	}
	return fmt.Appendf(nil, "HPUB %s %d %d\r\n%s%s\r\n", subjects, len(m.Header), len(m.Header)+len(m.Data), m.Header, m.Data)
}
