package e2e

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/refit-k8s/refit/test/lab/labtest"
)

// Each file is refused by name within 512 MiB of memory and 20 seconds of a processor.
func TestHostileFilesAreRefusedUnderACap(t *testing.T) {
	dir, bomb := t.TempDir(), "a0: &a0 [x, x, x, x, x, x, x, x, x, x]\n"
	for n := 1; n < 12; n++ {
		bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", n, strings.Repeat(fmt.Sprintf("*a%d, ", n-1), 10))
	}
	file := func(name, text string, size int64) string {
		path := filepath.Join(dir, name)
		if err := cmp.Or(os.WriteFile(path, []byte(text), 0o600), os.Truncate(path, max(size, int64(len(text))))); err != nil {
			t.Fatal(err)
		}
		return path
	}
	nodes := file("nodes.txt", "NAME STATUS ROLES AGE VERSION\ncp-1 Ready control-plane 1d v1.33.4\n", 0)
	for _, path := range []string{
		file("aliases.yaml", "kind: Node\n"+bomb+"via: *a11\npods: *a11\n", 0),
		file("wide-aliases.yaml", "kind: Node\nto: &a "+strings.Repeat("x", 1<<16)+"\nvia: ["+strings.Repeat("*a,", 1<<15)+"]\n", 0),
		file("deep.json", `{"kind":"Node","metadata":`+strings.Repeat("[", 500_000), 0),
		file("deep.yaml", "kind: Node\nvia: "+strings.Repeat("[", 500_000), 0),
		file("deep-block.yaml", "via:\n"+strings.Repeat("- ", 400_000), 0),
		file("huge.json", `{"refitLog":1}`+"\n", 20<<30),
	} {
		for _, args := range [][]string{
			{"check", "-f", path}, {"plan", "-f", nodes, "--rollout", path}, {"plan", "-f", nodes, "--to", "1.34", "--rules", path},
			{"check", "-f", nodes, "--policy", path}, {"upgrade", "--plan", path}, {"replay", path}, {"replay", path, "--verify"},
		} {
			cmd := exec.Command("sh", append([]string{
				"-c", `ulimit -d 524288 && ulimit -t 20 && exec "$@"`, "sh", filepath.Join(labtest.Bin(), "refit"),
			}, args...)...)
			cmd.Env = []string{"HOME=" + dir}
			out, _ := cmd.CombinedOutput()
			if cmd.ProcessState.ExitCode() != 2 || !strings.HasPrefix(string(out), "refit: ") ||
				!strings.Contains(string(out), filepath.Base(path)) || len(out) > 2000 {
				t.Errorf("refit %q ended with %s: %.300s", args, cmd.ProcessState, out)
			}
		}
	}
}
