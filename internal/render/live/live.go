// Package live shows a rollout's progress on standard error. It is apart from render so that only the CLI links the terminal libraries.
package live

import (
	"errors"
	"os"
	"strings"
	"syscall"

	tea "github.com/charmbracelet/bubbletea"
	"github.com/charmbracelet/lipgloss"
	"golang.org/x/term"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/history/status"
	"github.com/refit-k8s/refit/internal/render"
)

// Progress shows an upgrade on a terminal as a table that is redrawn, and anything else as a line for each event.
type Progress struct {
	// OnBrokenPipe, if set, is called when the lines have no reader, as after | head.
	OnBrokenPipe func()

	table   *tea.Program
	done    chan struct{}
	colours *lipgloss.Renderer
}

// frame is both the message that replaces the screen, and the model that draws it.
type frame string

func (frame) Init() tea.Cmd  { return nil }
func (f frame) View() string { return string(f) }
func (f frame) Update(message tea.Msg) (tea.Model, tea.Cmd) {
	if next, ok := message.(frame); ok {
		return next, nil
	}
	return f, nil
}

// Show takes an event, and the rollout's status after it.
func (p *Progress) Show(r *status.Rollout, e events.Event) {
	if r.Spec.Kind == events.KindUpgrade && term.IsTerminal(int(os.Stderr.Fd())) && os.Getenv("TERM") != "dumb" {
		p.redraw(r, e)
	} else if render.Notable(e) {
		_, err := os.Stderr.WriteString(render.Text(func(page *render.Page) { page.Event(e) }))
		if errors.Is(err, syscall.EPIPE) && p.OnBrokenPipe != nil {
			p.OnBrokenPipe()
		}
	}
}

var phaseColours = map[events.Phase]lipgloss.Color{
	events.PhaseReturned: "2", events.PhaseFailed: "1", events.PhaseHandedOver: "1", events.PhaseStaged: "8",
}

// redraw draws the table of nodes, and prints above it the events that should stay on the screen.
func (p *Progress) redraw(r *status.Rollout, e events.Event) {
	const margin = 8
	if p.table == nil {
		// With no input, the terminal does not enter raw mode, and Ctrl-C stays a signal.
		p.table = tea.NewProgram(frame(""), tea.WithOutput(os.Stderr), tea.WithInput(nil), tea.WithoutSignalHandler())
		p.done, p.colours = make(chan struct{}), lipgloss.NewRenderer(os.Stderr)
		go func() { _, _ = p.table.Run(); close(p.done) }() // a screen that cannot be drawn must not stop a rollout
	}
	var page, above render.Page
	switch data := e.Data.(type) {
	case *events.StepStarted, *events.DrainBlocked, *events.RolloutPaused:
		if render.Notable(e) {
			above.Event(e)
		}
	case *events.RolloutFinished:
		above.Findings(data.Findings)
	}
	if text := above.String(); text != "" {
		p.table.Send(tea.Println(strings.TrimSuffix(text, "\n"))())
	}
	_, height, _ := term.GetSize(int(os.Stderr.Fd()))
	page.Rollout(r, max(height-margin, margin))
	lines := strings.Split(page.String(), "\n")
	for at, line := range lines {
		name, _, _ := strings.Cut(line, " ")
		if n := r.Node(name); n != nil {
			lines[at] = p.colours.NewStyle().Foreground(phaseColours[n.Phase]).Bold(n.InProgress()).Render(line)
		}
	}
	p.table.Send(frame(strings.Join(lines, "\n")))
}

// Close stops redrawing, and must come before any other output. It may be called more than once.
func (p *Progress) Close() {
	if p.table != nil {
		p.table.Quit()
		<-p.done
		p.table = nil
	}
}
