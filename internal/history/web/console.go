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

// Console serves the page for a live rollout. It is safe for concurrent use.
type Console struct {
	// Path is the page's URL path. It is random, which keeps out the machine's other users and web sites that probe loopback.
	Path string

	mu       sync.Mutex
	timeline *timeline.Timeline
	// warning is why the timeline may be out of date.
	warning string
}

func NewConsole() *Console {
	return &Console{Path: "/" + rand.Text() + "/", timeline: timeline.New("")}
}

// Begin replaces the timeline with that of another rollout.
func (c *Console) Begin(rollout string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.timeline = timeline.New(rollout)
}

func (c *Console) Add(r export.Record) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.timeline.Add(r)
	return nil
}

// Warn makes the page say why it may be out of date, until it is called with "".
func (c *Console) Warn(warning string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.warning = warning
}

// Handler serves the page, and what is new since the page last asked.
func (c *Console) Handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+c.Path+"{$}", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		_ = write(w, nil, "'self'") // it fails only if the browser has gone
	})
	mux.HandleFunc("GET "+c.Path+"data", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Cache-Control", "no-store")
		_, _ = w.Write(c.changes(r))
	})
	return mux
}

func (c *Console) changes(r *http.Request) []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	var revision, versions int
	if r.FormValue("rollout") == c.timeline.Rollout { // a number that does not parse is 0, which gives everything
		revision, _ = strconv.Atoi(r.FormValue("revision"))
		versions, _ = strconv.Atoi(r.FormValue("versions"))
	}
	if c.timeline.Notes = nil; c.warning != "" {
		c.timeline.Notes = []string{c.warning}
	}
	text, _ := json.Marshal(changesSince(c.timeline, revision, versions)) // its times come from NATS, and so are in range
	return text
}
