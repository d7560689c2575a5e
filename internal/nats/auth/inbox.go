package auth

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/refit-k8s/refit/events"
)

// The prefixes under which each role receives answers. Viewers have the prefix that NATS clients use by default.
const (
	viewersInbox   = "_INBOX"
	operatorsInbox = "_OPERATOR"
	agentsInbox    = "_AGENT"
)

// Client is what a connection says of itself in its CONNECT message. The NATS server then checks that claim.
type Client struct {
	User  Role   `json:"user"`
	Token string `json:"auth_token"`
}

// Role returns the role that the connection has if the server admits it. A token admits only agents, whatever user it names.
func (c Client) Role() Role {
	if c.Token != "" {
		return Agent
	}
	return c.User
}

func (c Client) owns(subject string) bool {
	inboxes := []string{servicesInbox}
	switch c.Role() {
	case Agent:
		inboxes = []string{agentsInbox}
	case Operator:
		inboxes = []string{operatorsInbox, viewersInbox}
	case Viewer:
		inboxes = []string{viewersInbox}
	}
	prefix, _, _ := strings.Cut(subject, ".")
	return slices.Contains(inboxes, prefix)
}

// Message is what a client publishes. Header is in the protocol's own form, and may be empty.
type Message struct {
	Subject, Reply string
	Header, Data   []byte
}

// ForeignReply finds a reply, trace or delivery subject in a message that lies outside the client's own inbox.
// NATS applies no permission to such a subject, because it is the server that publishes there.
func (c Client) ForeignReply(m Message) (subject string, found bool) {
	if m.Reply != "" && !c.owns(m.Reply) {
		return m.Reply, true
	}
	for line := range strings.Lines(string(m.Header)) {
		if _, to, traced := strings.Cut(line, "Nats-Trace-Dest"); traced {
			return strings.Trim(to, ": \t\r\n"), true
		}
	}
	config, err := consumerConfig(m)
	return config.DeliverSubject, err != nil || (config.DeliverSubject != "" && !c.owns(config.DeliverSubject))
}

// WebhookConsumer is the durable consumer that keeps the orchestrator's place in the notices for the webhook.
const WebhookConsumer = "webhook"

// TouchesWebhookConsumer reports whether a user's message would read, acknowledge, change or delete the [WebhookConsumer].
func (c Client) TouchesWebhookConsumer(m Message) bool {
	if role := c.Role(); role != Operator && role != Viewer {
		return false
	}
	config, _ := consumerConfig(m) // ForeignReply refuses what does not decode
	return config.Name == WebhookConsumer || config.Durable == WebhookConsumer ||
		(strings.HasPrefix(m.Subject, "$JS.") && strings.Contains(m.Subject+".", "."+events.StreamLog+"."+WebhookConsumer+"."))
}

// consumerConfig returns the settings in a request to create or update a consumer, and none for any other message.
func consumerConfig(m Message) (jetstream.ConsumerConfig, error) {
	var request struct {
		Config jetstream.ConsumerConfig `json:"config"`
	}
	if !strings.HasPrefix(m.Subject, "$JS.API.CONSUMER.CREATE.") || len(m.Data) == 0 {
		return request.Config, nil
	}
	err := json.Unmarshal(m.Data, &request)
	return request.Config, err
}
