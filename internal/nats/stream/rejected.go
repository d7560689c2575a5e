package stream

import (
	"encoding/json"
	"fmt"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// rejected has the JSON form of events.Rejected, which this package cannot import.
type rejected struct {
	Stream   string `json:"stream"`
	Sequence uint64 `json:"sequence"`
	Subject  string `json:"subject"`
	Cause    string `json:"cause"`
	Head     string `json:"head"`
}

// SetAside records an unreadable message in the stream of rejected ones. It waits for no acknowledgement,
// so a reader that may not publish is not delayed.
func SetAside(js jetstream.JetStream, m Message, cause error) {
	const head = 2 << 10
	note := nats.NewMsg(fmt.Sprintf("refit.rejected.%s.%d", m.Stream, m.Sequence))
	note.Header.Set(jetstream.ExpectedLastSubjSeqHeader, "0") // stored once, however many readers meet the message
	start := string(m.Data[:min(head, len(m.Data))])
	note.Data, _ = json.Marshal(rejected{m.Stream, m.Sequence, m.Subject, fmt.Sprintf("%.*s", head, cause), start})
	_ = js.Conn().PublishMsg(note)
}
