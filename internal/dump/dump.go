// Package dump reads what kubectl prints into a cluster state: YAML, JSON, and the table of nodes.
// It never touches the network.
package dump

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/input"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

// The limits on input, each for all files together.
const (
	// MaxBytes is the limit on input of any format.
	MaxBytes = 2 << 30
	// MaxYAMLBytes is the limit on YAML and tables, which cost far more to read than JSON.
	MaxYAMLBytes = 256 << 20
)

var (
	errEmpty   = errors.New("it is empty: check that the command which wrote it succeeded")
	errCutOff  = errors.New("it is cut off")
	errTooMuch = fmt.Errorf("the input is past the limit of %s in all: dump only the kinds that Refit needs, or run against the cluster",
		input.Size(MaxBytes))
	errTooSlow = fmt.Errorf("the input is past the limit of %s for YAML and tables: dump with -o json, for which it is %s",
		input.Size(MaxYAMLBytes), input.Size(MaxBytes))
)

const takeAgain = "give the whole output of `kubectl get`, unchanged"

func cutOff(where string) error { return fmt.Errorf("%w %s: %s", errCutOff, where, takeAgain) }

// Read loads files, folders and "-", which is stdin. Of a folder it takes the
// files named *.yaml, *.yml, *.json and *.txt, and no subfolders.
func Read(paths []string, stdin io.Reader) (*cluster.State, error) {
	sources, err := sourcesOf(paths)
	if err != nil {
		return nil, err
	}
	l := &loader{state: cluster.New(), origins: map[string]origin{}, components: map[string]events.Component{}, seen: map[string]bool{}}
	left := allowance{all: MaxBytes, yaml: MaxYAMLBytes}
	for _, s := range sources {
		if err := load(l, s, stdin, &left); err != nil {
			return nil, fmt.Errorf("reading %s: %w", s, err)
		}
	}
	if len(l.state.Nodes) == 0 {
		names := make([]string, len(paths))
		for i, path := range paths {
			names[i] = source{path: path}.String()
		}
		return nil, fmt.Errorf("reading %s: found no nodes: add the output of `kubectl get nodes -o yaml`", strings.Join(names, ", "))
	}
	return l.finish(), nil
}

func load(l *loader, s source, stdin io.Reader, left *allowance) error {
	text, err := s.text(stdin, left.all)
	if err != nil {
		return err
	}
	f := formatOf(text)
	if err := left.spend(int64(len(text)), f == formatJSON); err != nil {
		return err
	}
	objects, err := parse(text, f)
	if err != nil {
		return err
	}
	return l.add(s.String(), objects)
}

func parse(text []byte, f format) ([]object, error) {
	switch {
	case len(bytes.TrimSpace(text)) == 0:
		return nil, errEmpty
	case f == formatJSON:
		documents, err := splitJSON(text)
		if err != nil {
			return nil, err
		}
		return decodeAll(documents)
	case f == formatYAML:
		return parseYAML(text)
	}
	if err := strayLine(text); err != nil {
		return nil, err
	}
	return parseTable(string(text))
}

// allowance is what is left of the limits.
type allowance struct{ all, yaml int64 }

func (a *allowance) spend(bytes int64, isJSON bool) error {
	a.all -= bytes
	if !isJSON {
		a.yaml -= bytes
	}
	switch {
	case a.yaml < 0:
		return errTooSlow
	case a.all < 0:
		return errTooMuch
	}
	return nil
}

type format uint8

const (
	formatTable format = iota
	formatJSON
	formatYAML
)

var (
	jsonStart = regexp.MustCompile(`^(\[\s*)?\{\s*("|\}|$)|^\[\s*\]?$`)
	yamlStart = regexp.MustCompile(`^(---|%YAML|\{|["']?(apiVersion|kind|items|metadata|[a-z]\w*)["']?:(\s|$))`)
	dumpLine  = regexp.MustCompile(`^(apiVersion:|kind:|\{\s*("|$))`)
	// terminalNoise is what a terminal shows around a command's output: the command, a prompt, a warning, a code fence.
	terminalNoise = regexp.MustCompile(`(^|[\s$#%>/\\])(kubectl|oc|k|kc)(\.exe)?\s(.*\s)?get\s` +
		`|^[$#%>❯➜](\s|$)|^(\[.*\]|PS .*|(\(.*\) )?\S*[@~]\S*( \S+)? ?|[\w.-]+)[$#%>](\s|$)|[$#%❯]$` +
		"|^Warning: |^[IWE]\\d{4} \\d\\d:|^```")
)

// maxNoiseLength also keeps the patterns away from a line that holds a whole document.
const maxNoiseLength = 1024

func isTerminalNoise(line []byte) bool {
	line = bytes.TrimSpace(line)
	return len(line) <= maxNoiseLength && !jsonStart.Match(line) && terminalNoise.Match(line)
}

// formatOf goes by the first line that is not terminal noise, since a name says little about a pasted file.
func formatOf(text []byte) format {
	for line := range bytes.Lines(text) {
		line = bytes.TrimSpace(line)
		switch head := line[:min(len(line), maxNoiseLength)]; {
		case jsonStart.Match(head):
			return formatJSON
		case len(line) == 0 || line[0] == '#' || isTerminalNoise(line):
		case yamlStart.Match(head):
			return formatYAML
		default:
			return formatTable
		}
	}
	return formatTable
}

// strayLine returns an error for a file that is YAML or JSON but for a line at its top, which made it look like a table.
func strayLine(text []byte) error {
	var stray error
	number := 0
	for line := range bytes.Lines(text) {
		switch number++; {
		case stray != nil && dumpLine.Match(line[:min(len(line), maxNoiseLength)]):
			return stray
		case stray == nil && !isBlankOrComment(line) && !isTerminalNoise(line):
			stray = fmt.Errorf("line %d is not part of the YAML or JSON that follows it: correct or remove %.60q", number,
				bytes.TrimSpace(line))
		}
	}
	return nil
}

func firstLine(text []byte) []byte {
	line, _, _ := bytes.Cut(text, []byte("\n"))
	return line
}

// inParallel converts inputs on all cores. Inputs are taken in order, so the error is always the earliest input's.
func inParallel[In, Out any](inputs []In, convert func(*In) (Out, error)) ([]Out, error) {
	outputs, errs := make([]Out, len(inputs)), make([]error, len(inputs))
	var next atomic.Int64
	var workers sync.WaitGroup
	for range min(runtime.GOMAXPROCS(0), len(inputs)) {
		workers.Go(func() {
			for i := next.Add(1) - 1; i < int64(len(inputs)); i = next.Add(1) - 1 {
				if outputs[i], errs[i] = convert(&inputs[i]); errs[i] != nil {
					next.Store(int64(len(inputs)))
				}
			}
		})
	}
	workers.Wait()
	return outputs, cmp.Or(errs...)
}
