package dump

import (
	"bytes"
	"fmt"
	"regexp"
)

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
