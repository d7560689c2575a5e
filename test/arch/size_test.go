package arch

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf8"
)

func linesOf(t *testing.T, file string) []string {
	text, err := os.ReadFile(filepath.Join(root, file))
	must(t, err)
	return strings.Split(string(text), "\n")
}

func TestMainsAreThin(t *testing.T) {
	const most = 120
	for _, dir := range packagesIn(t, "cmd/*") {
		lines := 0
		for _, file := range filesIn(t, dir) {
			lines += len(linesOf(t, file))
		}
		if lines > most {
			t.Errorf("%s has %d lines, and may have %d: keep only its flags there, and move the rest to a package", dir, lines, most)
		}
	}
}

func TestNoLineIsTooLong(t *testing.T) {
	const most, tab = 140, "    "
	files, err := goFiles()
	must(t, err)
	for _, file := range files {
		for at, line := range linesOf(t, file) {
			if columns := utf8.RuneCountInString(strings.ReplaceAll(line, "\t", tab)); columns > most {
				t.Errorf("%s:%d has %d columns, and may have %d", file, at+1, columns, most)
			}
		}
	}
}
