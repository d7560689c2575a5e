package conn

import (
	"context"
	"encoding/json"
	"time"

	"github.com/refit-k8s/refit/internal/model/cluster"
)

const (
	// AnswerWithin is how long an agent may hold a [Question] before it says that it is still looking.
	AnswerWithin = 2 * time.Second
	// LookupTime is how long an agent looks for a minor's versions.
	LookupTime = 8 * time.Minute
)

// Question asks an agent, on its [PingSubject], which patches of a minor its host can install.
// It is repeated until the answer is there. The agent looks once for each ID.
type Question struct {
	ID    string `json:"id"`
	Minor int    `json:"minor"`
}

// Answer has no Offer while the agent is still looking.
type Answer struct {
	Offer *cluster.Offer `json:"offer,omitempty"`
}

// Offer asks a node's agent a question until it answers, or has been silent for the given time. A failure is in the offer's Error.
func (c *Client) Offer(ctx context.Context, node string, q Question, silence time.Duration) cluster.Offer {
	ctx, cancel := context.WithTimeout(ctx, LookupTime+time.Minute)
	defer cancel()
	question, _ := json.Marshal(q) // text and a number always encode
	for heard := time.Now(); time.Since(heard) < silence; {
		attempt, stop := context.WithTimeout(ctx, AnswerWithin+15*time.Second)
		reply, err := c.Conn.RequestWithContext(attempt, PingSubject(node), question)
		stop()
		var answer Answer
		if err == nil && json.Unmarshal(reply.Data, &answer) == nil {
			if heard = time.Now(); answer.Offer != nil {
				return *answer.Offer
			}
		}
		if Sleep(ctx, 200*time.Millisecond) != nil {
			break
		}
	}
	return cluster.Offer{Error: "the agent does not answer: check that refit-agent runs there, or leave the node out with --exclude"}
}
