//go:build unix

package agent

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/refit-k8s/refit/agent/command"
	"github.com/refit-k8s/refit/agent/internal/host"
	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

const (
	journalFormat = 1
	maxPending    = 32
	// retention is how long a finished command is remembered. It is far longer than any command stays valid.
	retention = 30 * 24 * time.Hour
)

var (
	validID        = regexp.MustCompile(`^[A-Za-z0-9-]{1,64}$`)
	errJournalFull = fmt.Errorf("the agent already has %d commands waiting", maxPending)
)

// delivery is a command as it arrived, with the rollout and the event that carried it.
type delivery struct {
	Format   int            `json:"format"`
	Command  events.Command `json:"command"`
	Rollout  string         `json:"rollout,omitempty"`
	Event    string         `json:"event,omitempty"`
	Accepted time.Time      `json:"accepted"`
	// Reported is set once the result has been published since the command was last delivered.
	Reported bool `json:"reported,omitempty"`
}

// journal keeps a folder for each command. Every file in it is written atomically.
type journal struct {
	dir  string
	lock *os.File
	mu   sync.Mutex
}

func openJournal(stateDir string) (*journal, error) {
	j := &journal{dir: filepath.Join(stateDir, "commands")}
	if err := os.MkdirAll(j.dir, 0o700); err != nil {
		return nil, err
	}
	var err error
	if j.lock, err = lock(filepath.Join(stateDir, "lock")); errors.Is(err, syscall.EWOULDBLOCK) {
		return nil, fmt.Errorf("another agent is using %s", stateDir)
	} else if err != nil {
		return nil, err
	}
	if _, err := j.pending(); err != nil {
		j.close()
		return nil, err
	}
	return j, nil
}

func (j *journal) close() { _ = j.lock.Close() }

func (j *journal) read(id string) (*entry, error) {
	e := &entry{dir: filepath.Join(j.dir, id)}
	found, err := readFile(e.path(commandFile), &e.delivery)
	switch {
	case e.Format > journalFormat:
		return nil, fmt.Errorf("%s has journal format %d, and this release reads up to %d: upgrade the agent",
			e.dir, e.Format, journalFormat)
	case err != nil:
		return nil, fmt.Errorf("%w: remove that file alone, since the rest of its folder keeps the command from running twice", err)
	case !found:
		return nil, nil
	}
	return e, nil
}

func (j *journal) has(id string) bool {
	e, _ := j.read(id) // what cannot be read stops the worker, which says so
	return e != nil
}

// accept records a command. For one that is known and not replaced, it only arranges for the result to be published again.
func (j *journal) accept(d delivery) error {
	pending, err := j.pending()
	if err != nil {
		return err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	e, err := j.read(d.Command.ID)
	full := e == nil && len(pending) >= maxPending
	switch {
	case err != nil:
		return err
	case e == nil || command.Replaces(e.state(), d.Command):
		d.Format, d.Accepted = journalFormat, time.Now().UTC()
		e = &entry{delivery: d, dir: filepath.Join(j.dir, d.Command.ID)}
		if err := errors.Join(os.MkdirAll(e.dir, 0o700), host.SyncDir(j.dir)); err != nil {
			return err
		}
	}
	if e.Reported = full && !e.started(); !e.Reported {
		return writeFile(e.path(commandFile), e.delivery)
	}
	// The refusal is recorded, or a later delivery would run what its sender was told had not begun.
	if err := e.record(refusal(d.Command, errJournalFull)); err != nil {
		return err
	}
	return cmp.Or(writeFile(e.path(commandFile), e.delivery), errJournalFull)
}

// reported notes that a result is published, unless a later leader's copy of the command has come meanwhile.
func (j *journal) reported(done *entry) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	e, err := j.read(done.Command.ID)
	if e == nil || e.Command.Epoch != done.Command.Epoch {
		return err
	}
	e.Reported = true
	return writeFile(e.path(commandFile), e.delivery)
}

// pending returns the commands whose results are not yet published, oldest first, and removes those that are past retention.
func (j *journal) pending() ([]*entry, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	folders, err := os.ReadDir(j.dir)
	if err != nil {
		return nil, err
	}
	var pending []*entry
	for _, folder := range folders {
		if !folder.IsDir() {
			continue
		}
		e, err := j.read(folder.Name())
		switch {
		case e == nil:
		case !e.Reported:
			pending = append(pending, e)
		case time.Since(e.Accepted) > retention && time.Now().After(e.Command.Expires):
			err = os.RemoveAll(e.dir)
		}
		if err != nil {
			return nil, err
		}
	}
	slices.SortFunc(pending, func(a, b *entry) int { return a.Accepted.Compare(b.Accepted) })
	return pending, nil
}

// permit refuses a command that must not start, and otherwise remembers its leader.
func (j *journal) permit(cmd events.Command, log string, n *cluster.Node) error {
	var latest command.Leader
	path := filepath.Join(filepath.Dir(j.dir), "epoch.json")
	if _, err := readFile(path, &latest); err != nil {
		return fmt.Errorf("%w: remove that file", err)
	}
	latest, err := command.Permit(cmd, log, n, latest, time.Now())
	if err != nil {
		return err
	}
	return writeFile(path, latest)
}
