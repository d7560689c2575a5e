package events

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/google/uuid"
)

const (
	// SchemaVersion is the format that this package writes, and the newest that it reads.
	SchemaVersion = 1
	// MaxSize is the largest encoded event, in bytes, that is published or read.
	MaxSize = 512 << 10

	specVersion = "1.0"
	typePrefix  = "dev.refit."
)

var (
	// ErrUnknownType marks an event of a type that this release does not have.
	ErrUnknownType = errors.New("unknown event type")
	// ErrNewerSchema marks an event whose schema version is above [SchemaVersion].
	ErrNewerSchema = errors.New("upgrade Refit")
)

// Event is one observation, decision or command.
type Event struct {
	ID string
	// Source names the sender: "agent", "skew", "drain", "orchestrator" or "cli".
	Source string
	Time   time.Time
	// Node is the node that the event is about, if any. It is the CloudEvent's subject.
	Node string
	// Rollout is the rollout that the event belongs to, if any.
	Rollout string
	// Cause is the id of the event that led to this one, if any.
	Cause string
	// Data is a pointer to one of this package's payload types.
	Data Payload

	// Stream and Sequence say where the event is stored. Reading sets them.
	Stream   string
	Sequence uint64
}

// Payload is the body of an event. Only this package's types implement it.
type Payload interface{ name() string }

var payloads = indexPayloads(
	&KubeletStatus{}, &PodStatus{}, &ClusterStatus{}, &Pool{},
	&Command{}, &CommandProgress{}, &CommandResult{},
	&RolloutRequested{}, &RolloutStarted{}, &RolloutWaiting{}, &RolloutPaused{}, &RolloutResumed{},
	&RolloutFinished{}, &StepStarted{}, &NodeChanged{}, &Instruction{}, &InstructionAnswered{},
	&VerdictRequested{}, &Verdict{}, &VersionsChanged{},
	&DrainRequested{}, &DrainCancelled{}, &DrainBlocked{}, &PodRemoved{}, &SurgeChanged{}, &DrainFinished{},
)

func indexPayloads(all ...Payload) map[string]reflect.Type {
	index := make(map[string]reflect.Type, len(all))
	for _, p := range all {
		index[typePrefix+p.name()] = reflect.TypeOf(p).Elem()
	}
	return index
}

// Types lists the CloudEvent types that this release has, in order.
func Types() []string { return slices.Sorted(maps.Keys(payloads)) }

// New returns an event with a fresh id and the present time.
func New(source string, data Payload) Event {
	return Event{ID: NewID(), Source: source, Time: time.Now().UTC(), Data: data}
}

// NewID returns a UUID that sorts by time.
func NewID() string { return uuid.Must(uuid.NewV7()).String() }

// Type returns the CloudEvent type, such as "dev.refit.node.changed".
func (e Event) Type() string { return typePrefix + e.Data.name() }

type envelope struct {
	SpecVersion   string          `json:"specversion"`
	ID            string          `json:"id"`
	Source        string          `json:"source"`
	Type          string          `json:"type"`
	Subject       string          `json:"subject,omitempty"`
	Time          time.Time       `json:"time"`
	SchemaVersion int             `json:"schemaversion"`
	Rollout       string          `json:"rollout,omitempty"`
	Cause         string          `json:"causeid,omitempty"`
	ContentType   string          `json:"datacontenttype"`
	Data          json.RawMessage `json:"data"`
}

// MarshalJSON writes the event as a structured CloudEvent.
func (e Event) MarshalJSON() ([]byte, error) {
	if e.Data == nil || reflect.ValueOf(e.Data).IsNil() || e.ID == "" || e.Source == "" {
		return nil, errors.New("an event needs an id, a source and data: make it with events.New")
	}
	data, err := json.Marshal(e.Data)
	if err != nil {
		return nil, err
	}
	return json.Marshal(envelope{
		SpecVersion: specVersion, ID: e.ID, Source: e.Source, Type: e.Type(), Subject: e.Node, Time: e.Time,
		SchemaVersion: SchemaVersion, Rollout: e.Rollout, Cause: e.Cause, ContentType: "application/json", Data: data,
	})
}

// UnmarshalJSON reads a structured CloudEvent. Fields that it does not know are ignored.
func (e *Event) UnmarshalJSON(text []byte) error {
	if len(text) > MaxSize {
		return fmt.Errorf("the event has %d bytes, and the limit is %d", len(text), MaxSize)
	}
	var env envelope
	if err := jsonv2.Unmarshal(text, &env); err != nil {
		return err
	}
	payload, known := payloads[env.Type]
	switch {
	case env.SpecVersion != specVersion || env.ID == "" || env.Source == "" || len(env.Data) == 0 || string(env.Data) == "null":
		return errors.New("not a CloudEvent 1.0 with an id, a source and data")
	case env.SchemaVersion > SchemaVersion:
		const newer = "the event has schema version %d, and this release reads up to %d: %w"
		return fmt.Errorf(newer, env.SchemaVersion, SchemaVersion, ErrNewerSchema)
	case !known:
		return fmt.Errorf("%w %q", ErrUnknownType, env.Type)
	}
	data := reflect.New(payload).Interface().(Payload)
	if err := jsonv2.Unmarshal(env.Data, data); err != nil {
		return fmt.Errorf("reading the data of a %s event: %w", env.Type, err)
	}
	*e = Event{ID: env.ID, Source: env.Source, Time: env.Time, Node: env.Subject, Rollout: env.Rollout, Cause: env.Cause, Data: data}
	return nil
}

// Duration is a time.Duration that reads and writes as text, such as "30m0s".
type Duration time.Duration

// MarshalText implements encoding.TextMarshaler.
func (d Duration) MarshalText() ([]byte, error) { return []byte(time.Duration(d).String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := time.ParseDuration(string(text))
	if err != nil {
		return fmt.Errorf("%.40q is not a duration: write it like 90s, 30m or 24h", text)
	}
	*d = Duration(parsed)
	return nil
}
