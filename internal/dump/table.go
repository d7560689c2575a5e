package dump

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// wideColumns is how many cells a whole row of -o wide has at least.
const wideColumns = 10

var (
	errNoTable = errors.New("found no nodes, since it is neither YAML, JSON nor a table of nodes: " +
		"give the output of `kubectl get nodes`")
	lineEnds         = strings.NewReplacer("\r\n", "\n", "\r", "\n")
	truncatedVersion = regexp.MustCompile(`^v(\d+\.?\d*\.?)?$|^v\d.*[+.-]$`)
)

// table reads the output of `kubectl get nodes`, line by line.
type table struct {
	headed, wide bool
	objects      []object
}

// parseTable passes over anything above the table, since prompts come in every style.
// Below its start, a line that is neither a row nor terminal noise is an error: it may be a mangled node.
func parseTable(text string) ([]object, error) {
	var t table
	number := 0
	text = lineEnds.Replace(text)
	for line := range strings.Lines(text) {
		number++
		text = text[len(line):]
		if err := t.read(line, number, text); err != nil {
			return nil, err
		}
	}
	if len(t.objects) == 0 && !t.headed {
		return nil, errNoTable
	}
	return t.objects, nil
}

func (t *table) read(line string, number int, rest string) error {
	cells := strings.Fields(line)
	r, isRow := rowOf(cells)
	switch {
	case len(cells) == 0:
	case isHeader(cells) && slices.ContainsFunc(cells, isStatus), isRow && slices.ContainsFunc(cells[2:], isStatus):
		return fmt.Errorf("line %d holds more than one row: paste the table again, with its line breaks", number)
	case isHeader(cells):
		t.headed, t.wide = true, hasCell(cells, "INTERNAL-IP")
	case isRow:
		if r.truncated(t.wide, strings.HasSuffix(line, "\n")) && strings.TrimSpace(rest) == "" {
			return cutOff(fmt.Sprintf("in its last row, on line %d", number))
		}
		t.wide = len(cells) >= wideColumns
		t.objects = append(t.objects, r.object())
	case !t.headed && len(t.objects) == 0, isTerminalNoise([]byte(line)):
	case len(cells) <= 2 && nodeName.MatchString(cells[0]) && strings.TrimSpace(rest) == "":
		return cutOff(fmt.Sprintf("in its last row, on line %d", number))
	default:
		return fmt.Errorf("line %d is not a row of `kubectl get nodes`: correct or remove %.60q", number, strings.TrimSpace(line))
	}
	return nil
}

func isHeader(cells []string) bool {
	return len(cells) > 2 && strings.EqualFold(cells[0], "NAME") && strings.EqualFold(cells[1], "STATUS") &&
		(hasCell(cells, "VERSION") || hasCell(cells, "ROLES"))
}

// isStatus goes by kubectl's own letter case, so that a role or a label called "ready" is none.
func isStatus(cell string) bool {
	first, _, _ := strings.Cut(cell, ",")
	return first == "Ready" || first == "NotReady"
}

func hasCell(cells []string, text string) bool {
	return slices.ContainsFunc(cells, func(cell string) bool { return strings.EqualFold(cell, text) })
}

// truncated reports whether a last row was cut. One that only lacks its version, and ends its line, was not.
func (r *row) truncated(wide, endsLine bool) bool {
	switch {
	case !r.hasAge && r.version == "":
		return true
	case endsLine:
		return false
	case wide:
		return len(r.cells) < wideColumns-1 || r.version != "" && len(r.cells) < wideColumns
	}
	return r.version == "" || r.version == r.cells[len(r.cells)-1] && truncatedVersion.MatchString(r.version)
}
