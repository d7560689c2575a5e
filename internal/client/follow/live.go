package follow

import (
	"os"
	"strings"

	tea "github.com/charmbracelet/bubbletea"
	"github.com/charmbracelet/lipgloss"
	"golang.org/x/term"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/history/status"
	"github.com/refit-k8s/refit/internal/render"
)

// live redraws a table of the nodes, and prints above it what should stay on the screen.
type live struct {
	to      *os.File
	program *tea.Program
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

// Live returns a live table on a terminal, and the other display anywhere else.
func Live(to *os.File, otherwise Display) Display {
	if !term.IsTerminal(int(to.Fd())) || os.Getenv("TERM") == "dumb" {
		return otherwise
	}
	// With no input the terminal stays as it is, and Ctrl-C stays a signal.
	l := &live{to: to, done: make(chan struct{}), colours: lipgloss.NewRenderer(to),
		program: tea.NewProgram(frame(""), tea.WithOutput(to), tea.WithInput(nil), tea.WithoutSignalHandler())}
	go func() {
		defer close(l.done)
		_, _ = l.program.Run() // a screen that cannot be drawn must not stop a rollout
	}()
	return l
}

var phaseColours = map[events.Phase]lipgloss.Color{events.PhaseReturned: "2", events.PhaseFailed: "1", events.PhaseHandedOver: "1", events.PhaseStaged: "8"}

func (l *live) Show(r *status.Rollout, e events.Event) {
	const margin = 8
	var page, above render.Page
	switch data := e.Data.(type) {
	case *events.StepStarted, *events.DrainBlocked, *events.RolloutPaused:
		if _, blocked := data.(*events.DrainBlocked); !blocked || render.Notable(e) {
			above.Event(e)
		}
	case *events.RolloutFinished:
		above.Findings(data.Findings)
	}
	if text := above.String(); text != "" {
		l.program.Send(tea.Println(strings.TrimSuffix(text, "\n"))())
	}
	_, height, _ := term.GetSize(int(l.to.Fd()))
	page.Rollout(r, max(height-margin, margin))
	lines := strings.Split(page.String(), "\n")
	for at, line := range lines {
		name, _, _ := strings.Cut(line, " ")
		if n := r.Node(name); n != nil {
			lines[at] = l.colours.NewStyle().Foreground(phaseColours[n.Phase]).Bold(n.InProgress()).Render(line)
		}
	}
	l.program.Send(frame(strings.Join(lines, "\n")))
}

func (l *live) Close() {
	l.program.Quit()
	<-l.done
}
