// Package web shows a timeline as a read-only web page: a self-contained file, or a console that follows a live rollout.
//
// The page loads nothing from elsewhere, and its script inserts only text. Its Content-Security-Policy allows no other script.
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

// pageData is a timeline, or what has changed in it, in the form that page.js reads.
type pageData struct {
	*timeline.Timeline
	Nodes     []*timeline.Node         `json:"nodes"`
	PDBs      []*timeline.PDB          `json:"budgets"`
	Versions  []timeline.VersionStatus `json:"versions"`
	Workloads []*timeline.Workload     `json:"workloads"`
	Spent     timeline.Spent           `json:"spent"`
	// Zone and Offset, in seconds, make the page show times in the same zone as the CLI.
	Zone   string `json:"zone"`
	Offset int    `json:"offset"`
}

// changesSince returns the nodes and PDBs that have changed since a revision, and the version statuses that the page lacks.
func changesSince(s *timeline.Timeline, revision, knownVersions int) *pageData {
	t := &pageData{Timeline: s, Nodes: s.Nodes(revision), PDBs: s.PDBs(revision), Workloads: s.Workloads(), Spent: s.Spent()}
	t.Versions = s.Versions[min(max(knownVersions, 0), len(s.Versions)):]
	t.Zone, t.Offset = s.Began.Local().Zone()
	return t
}

// Write writes the page with a timeline embedded in it.
func Write(w io.Writer, s *timeline.Timeline) error { return write(w, changesSince(s, 0, 0), "'none'") }

func write(w io.Writer, t *pageData, connect string) error {
	digest := func(text string) string {
		sum := sha256.Sum256([]byte(text))
		return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
	}
	const policy = "default-src 'none'; img-src data:; base-uri 'none'; form-action 'none'; style-src %s; script-src %s; connect-src %s"
	return layout.Execute(w, struct {
		Policy string
		Style  template.CSS
		Script template.JS
		Data   *pageData
	}{fmt.Sprintf(policy, digest(style), digest(script), connect), template.CSS(style), template.JS(script), t})
}
