package arch

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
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
