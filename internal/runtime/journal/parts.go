package journal

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/nats-io/nats.go"

	"github.com/refit-k8s/refit/internal/nats/stream"
)

const (
	// partSize stays under NATS's default message limit of 1 MiB.
	partSize = 768 << 10
	// partHeader, as in "2/3", marks each message of an entry that needs several.
	partHeader = "Refit-Part"
)

// split returns the messages that hold an entry.
func split(subject string, text []byte) (messages []*nats.Msg) {
	parts := slices.Collect(slices.Chunk(text, partSize))
	for at, part := range parts {
		m := nats.NewMsg(subject)
		if m.Data = part; len(parts) > 1 {
			m.Header.Set(partHeader, fmt.Sprintf("%d/%d", at+1, len(parts)))
		}
		messages = append(messages, m)
	}
	return messages
}

// Joiner puts the messages of journals together into entries. The zero value is ready to use.
type Joiner struct {
	// begun holds, by subject, the parts so far.
	begun map[string][][]byte
}

// Join returns an entry's text once all its parts have arrived. An entry whose writer died partway is dropped.
func (j *Joiner) Join(m stream.Message) (text []byte, whole bool) {
	var part, parts int
	if header := m.Header.Get(partHeader); header == "" {
		return m.Data, true
	} else if _, err := fmt.Sscanf(header, "%d/%d", &part, &parts); err != nil {
		return nil, false
	}
	if j.begun == nil {
		j.begun = map[string][][]byte{}
	}
	begun := j.begun[m.Subject]
	if delete(j.begun, m.Subject); part == 1 {
		begun = nil
	}
	switch begun = append(begun, m.Data); {
	case len(begun) != part:
	case part == parts:
		return bytes.Join(begun, nil), true
	default:
		j.begun[m.Subject] = begun
	}
	return nil, false
}
