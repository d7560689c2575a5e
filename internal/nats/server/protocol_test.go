package server

import (
	"crypto/tls"
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/refit-k8s/refit/internal/nats/auth"
)

func TestTheProxyPassesOnOnlyWhatItHasChecked(t *testing.T) {
	const viewer, agent = "CONNECT {\"user\":\"viewer\"}\r\n", "CONNECT {\"user\":\"services\",\"auth_token\":\"t\"}\r\n"
	for _, c := range []struct {
		name, in, want string
		closes         bool
	}{
		{"any case and spacing", viewer + "pub\ta  _INBOX.b 2\nhi\r\nsub a 1\r\nping\r\n",
			viewer + "PUB a _INBOX.b 2\r\nhi\r\nSUB a 1\r\nPING\r\n", false},
		{"a header", viewer + "HPUB a 2 3\r\nhhd\r\n", viewer + "HPUB a 2 3\r\nhhd\r\n", false},
		{"a payload that looks like an operation", viewer + "PUB a 11\r\nPUB a b 0\r\n\r\n", viewer + "PUB a 11\r\nPUB a b 0\r\n\r\n",
			false},
		{"a token beside a user's name", agent + "PUB a _SERVICES.b 0\r\n\r\n", agent + "PUB " + refusedPrefix + "_SERVICES.b 0\r\n\r\n",
			false},
		{"a second CONNECT", viewer + agent, viewer, true},
		{"no CONNECT", "PUB a 0\r\n\r\n", "", true},
		{"a route's operation", viewer + "RMSG REFIT a b 0\r\n\r\n", viewer, true},
		{"no size", viewer + "PUB\r\n", viewer, true},
		{"a negative size", viewer + "HPUB a -1 0\r\n\r\n", viewer, true},
		{"a huge size", viewer + "PUB a 99999999999\r\n", viewer, true},
		{"a wrong size", viewer + "PUB a 1\r\nhello\r\n", viewer, true},
		{"an endless line", strings.Repeat("x", 10_000), "", true},
	} {
		var got strings.Builder
		err := new(Server).forward(&got, strings.NewReader(c.in))
		if got.String() != c.want || errors.Is(err, errProtocol) != c.closes || errors.Is(err, io.EOF) == c.closes {
			t.Errorf("%s: the server got %q, and the connection ended with: %v", c.name, got.String(), err)
		}
	}
}

func TestClientsGetInOnlyThroughTheProxy(t *testing.T) {
	all, err := auth.Generate()
	if err != nil {
		t.Fatal(err)
	}
	s, err := New(all[auth.Server], Settings{Store: t.TempDir(), Host: "127.0.0.1"})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Shutdown(); s.WaitForShutdown() })
	if s.Start(); !s.ReadyForConnections(time.Minute) {
		t.Fatal("nats-server did not start")
	}
	options, _ := all[auth.Viewer].Options()
	options = append(options, nats.Timeout(time.Minute))
	nc, err := nats.Connect(s.ClientURL(), options...)
	if err != nil {
		t.Fatal(err)
	}
	defer nc.Close()
	if state, _ := nc.TLSConnectionState(); state.Version != tls.VersionTLS13 {
		t.Errorf("the connection has TLS version %x", state.Version)
	}
	if all, err := s.Connz(nil); err != nil || len(all.Conns) != 1 || all.Conns[0].IP != "127.0.0.1" {
		t.Errorf("the server does not know where its client is: %+v, %v", all, err)
	}
	if direct, err := nats.Connect(s.Server.ClientURL(), options...); err == nil {
		direct.Close()
		t.Error("a client got in at the server's own port")
	}
}
