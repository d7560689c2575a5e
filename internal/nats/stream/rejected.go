package stream

import (
	"encoding/json"
	"fmt"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// rejected is a message that could not be read, as [events.Rejected] documents it.
type rejected struct {
	Stream   string `json:"stream"`
	Sequence uint64 `json:"sequence"`
	Subject  string `json:"subject"`
	Cause    string `json:"cause"`
	Head     string `json:"head"`
}

// SetAside notes a message that cannot be read. It waits for no answer, so a reader without the right to publish goes on at once.
func SetAside(js jetstream.JetStream, m Message, cause error) {
	const head = 2 << 10
	note, _ := json.Marshal(rejected{m.Stream, m.Sequence, m.Subject, fmt.Sprintf("%.*s", head, cause), string(m.Data[:min(head, len(m.Data))])})
	// One subject per message, written once, however many readers trip over it.
	msg := &nats.Msg{Subject: fmt.Sprintf("refit.rejected.%s.%d", m.Stream, m.Sequence), Data: note, Header: nats.Header{jetstream.ExpectedLastSubjSeqHeader: {"0"}}}
	_ = js.Conn().PublishMsg(msg)
}
