// Package web is the one read-only page that shows a story: as a file that holds it, or served while it grows.
//
// The page loads nothing from elsewhere, and its script writes only text. Its policy lets no other script run.
package web

import (
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"io"

	"github.com/refit-k8s/refit/internal/history/timeline"
)

var (
	//go:embed page.html
	markup string
	//go:embed page.css
	style string
	//go:embed page.js
	script string

	layout = template.Must(template.New("page").Parse(markup))
)

// telling is a story, or what is new in it, as the script reads it.
type telling struct {
	*timeline.Timeline
	Nodes     []*timeline.Node     `json:"nodes"`
	Budgets   []*timeline.PDB      `json:"budgets"`
	Versions  []timeline.Standing  `json:"versions"`
	Workloads []*timeline.Workload `json:"workloads"`
	Spent     timeline.Spent       `json:"spent"`
	// Zone and Offset, in seconds, have the page give times as the command line does.
	Zone   string `json:"zone"`
	Offset int    `json:"offset"`
}

// tell returns what has changed since a revision, and the standings after the first few.
func tell(s *timeline.Timeline, revision, standings int) *telling {
	t := &telling{Timeline: s, Nodes: s.Nodes(revision), Budgets: s.Budgets(revision), Versions: s.Versions[min(max(standings, 0), len(s.Versions)):], Spent: s.Spent()}
	t.Workloads = s.Workloads()
	t.Zone, t.Offset = s.Began.Local().Zone()
	return t
}

// Write writes the page with a story in it.
func Write(w io.Writer, s *timeline.Timeline) error { return write(w, tell(s, 0, 0), "'none'") }

func write(w io.Writer, t *telling, connect string) error {
	digest := func(text string) string {
		sum := sha256.Sum256([]byte(text))
		return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
	}
	return layout.Execute(w, struct {
		Policy string
		Style  template.CSS
		Script template.JS
		Story  *telling
	}{
		fmt.Sprintf("default-src 'none'; img-src data:; base-uri 'none'; form-action 'none'; style-src %s; script-src %s; connect-src %s", digest(style), digest(script), connect),
		template.CSS(style), template.JS(script), t,
	})
}
