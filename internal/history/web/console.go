package web

import (
	"crypto/rand"
	"encoding/json"
	"net/http"
	"strconv"
	"sync"

	"github.com/refit-k8s/refit/internal/history/export"
	"github.com/refit-k8s/refit/internal/history/timeline"
)

// Console serves the page for a story that is still being told. It is safe for concurrent use.
type Console struct {
	// Path is where the page is. It is a secret, which keeps out the machine's other users, and web sites that aim at loopback.
	Path string

	mu    sync.Mutex
	story *timeline.Timeline
	// trouble is why the story may be out of date.
	trouble string
}

// NewConsole returns a console with no rollout.
func NewConsole() *Console { return &Console{Path: "/" + rand.Text() + "/", story: timeline.New("")} }

// Begin replaces the story with that of another rollout.
func (c *Console) Begin(rollout string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.story = timeline.New(rollout)
}

// Add takes in the rollout's next record.
func (c *Console) Add(r export.Record) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.story.Add(r)
	return nil
}

// Warn has the page say why it may be out of date, until it is called with "".
func (c *Console) Warn(trouble string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.trouble = trouble
}

// Handler serves the page, and what is new since the page last asked.
func (c *Console) Handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+c.Path+"{$}", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		_ = write(w, nil, "'self'") // it fails only if the browser has gone
	})
	mux.HandleFunc("GET "+c.Path+"story", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Cache-Control", "no-store")
		_, _ = w.Write(c.news(r))
	})
	return mux
}

func (c *Console) news(r *http.Request) []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	var revision, standings int
	if r.FormValue("rollout") == c.story.Rollout { // with anything unreadable, it gets the whole
		revision, _ = strconv.Atoi(r.FormValue("revision"))
		standings, _ = strconv.Atoi(r.FormValue("versions"))
	}
	if c.story.Notes = nil; c.trouble != "" {
		c.story.Notes = []string{c.trouble}
	}
	text, _ := json.Marshal(tell(c.story, revision, standings)) // its times come from NATS, and so are in range
	return text
}
