//go:build unix

package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/refit-k8s/refit/agent/internal/driver"
	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/version"
	"github.com/refit-k8s/refit/internal/nats/conn"
)

// This file finds the patch versions that the host can install. It does so only when a plan asks, and does not delay host work.

const (
	// maxLookups bounds the lookups that are running or whose answers are kept.
	maxLookups = 64
	// keepOffer is how long an answer is kept, for a repeat of its question.
	keepOffer = time.Minute
)

// lookups runs one lookup at a time, and keeps the answers.
type lookups struct {
	find func(minor int) cluster.Offer

	turn sync.Mutex
	mu   sync.Mutex
	all  map[conn.Question]*lookup
}

type lookup struct {
	done  chan struct{}
	offer cluster.Offer
}

// start returns a question's lookup, which it begins if the question is new, or nil if there are too many.
func (l *lookups) start(q conn.Question) *lookup {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.all[q] != nil || len(l.all) >= maxLookups {
		return l.all[q]
	}
	one := &lookup{done: make(chan struct{})}
	l.all[q] = one
	go func() {
		l.turn.Lock()
		one.offer = l.find(q.Minor)
		l.turn.Unlock()
		close(one.done)
		time.AfterFunc(keepOffer, func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			delete(l.all, q)
		})
	}()
	return one
}

func (l *lookups) answer(q conn.Question) (answer conn.Answer) {
	if one := l.start(q); one != nil {
		select {
		case <-one.done:
			answer.Offer = &one.offer
		case <-time.After(conn.AnswerWithin):
		}
	}
	return answer
}

// answerPings answers an empty request at once, and a question about versions from a goroutine of its own.
func (a *agent) answerPings(ctx context.Context) nats.MsgHandler {
	folder := filepath.Join(a.StateDir, "lookups")
	_ = os.RemoveAll(folder) // files from an earlier run only waste space
	l := &lookups{all: map[conn.Question]*lookup{}, find: func(minor int) cluster.Offer {
		offer, err := a.findVersions(ctx, folder, minor)
		if err != nil {
			return cluster.Offer{Error: err.Error()}
		}
		return offer
	}}
	return func(m *nats.Msg) {
		var q conn.Question
		valid := json.Unmarshal(m.Data, &q) == nil && validID.MatchString(q.ID) && version.OfMinor(q.Minor).Known()
		if !valid || a.Driver.builtin == nil {
			_ = m.Respond(nil)
			return
		}
		go func() {
			// An agent that is starting over says nothing, and is asked again.
			if text, err := json.Marshal(l.answer(q)); err == nil && ctx.Err() == nil {
				_ = m.Respond(text)
			}
		}()
	}
}

// findVersions runs the driver's search as it runs host work, so that it has the host's network, certificates
// and memory, and the configured proxy. It changes nothing on the host, and so is in no journal.
func (a *agent) findVersions(ctx context.Context, folder string, minor int) (offer cluster.Offer, err error) {
	ctx, cancel := context.WithTimeout(ctx, conn.LookupTime)
	defer cancel()
	e := &entry{delivery: delivery{Command: events.Command{ID: events.NewID(), Kind: driver.FindVersions}}}
	e.dir = filepath.Join(folder, e.Command.ID)
	defer func() { _ = os.RemoveAll(e.dir) }()
	p := a.Driver.lookup(e.dir, minor)
	if err := errors.Join(os.MkdirAll(e.dir, 0o700), writeFile(e.path(commandFile), e.delivery)); err != nil {
		return offer, fmt.Errorf("%w: check the agent's state folder", err)
	}
	if err := a.launchSupervisor(ctx, e, p); err != nil {
		return offer, err
	}
	select {
	case <-ctx.Done():
		return offer, fmt.Errorf("the search took over %s: check the repository, and the host's access to it", conn.LookupTime)
	case <-e.unlocked():
	}
	switch result := e.result(); {
	case result == nil:
		return offer, errors.New("the search was interrupted: plan again")
	case result.Status != events.CommandSucceeded:
		return offer, errors.New(result.Reason)
	}
	_, err = readFile(e.path(driver.OfferFile), &offer)
	return offer, err
}

// lookup returns the program that finds a minor's versions, and keeps its files in a folder of its own.
func (d *Driver) lookup(folder string, minor int) program {
	job := driver.Job{Driver: *d.builtin, Kind: driver.FindVersions, Version: version.OfMinor(minor).String(), StateDir: folder}
	return program{Job: &job, Env: d.environment(true)}
}
