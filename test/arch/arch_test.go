package arch

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const (
	root   = "../.."
	module = "github.com/refit-k8s/refit/"
)

var (
	impureImport = regexp.MustCompile(`^(os|syscall|context|log|net|net/http|io/fs|io/ioutil|crypto/rand|math/rand)$|^(os|log)/|` +
		`^(k8s\.io/client-go|github\.com/(nats-io|rs/zerolog|google/uuid)|golang\.org/x/sync)`)
	// impureName is what a core may not use of the packages that it may import.
	impureName = regexp.MustCompile(`^(time\.(Now|Since|Until|Sleep|After|AfterFunc|Tick|NewTimer|NewTicker)|events\.(New|NewID|Log|Open|Setup)|` +
		`fmt\.(Print|Scan)\w*|rand\.(N|Int\w*|Uint\w*|\w*Float\d+|Perm|Shuffle))$`)
	heavy = regexp.MustCompile(`(?m)^(github\.com/(nats-io/nats-server|spf13/cobra|charmbracelet|chromedp)|k8s\.io/cli-runtime).*`)
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func imported(spec *ast.ImportSpec) string { return strings.Trim(spec.Path.Value, `"`) }

// reach parses the module's packages that one leads to, itself included and tests left out. It does not enter the given ones.
func reach(t *testing.T, from string, except ...string) map[string]map[string]*ast.File {
	t.Helper()
	packages := map[string]map[string]*ast.File{}
	for queue := []string{from}; len(queue) > 0; queue = queue[1:] {
		dir := queue[0]
		if packages[dir] != nil || slices.Contains(except, dir) {
			continue
		}
		packages[dir] = map[string]*ast.File{}
		entries, err := os.ReadDir(filepath.Join(root, dir))
		must(t, err)
		for _, entry := range entries {
			if name := entry.Name(); strings.HasSuffix(name, ".go") && !strings.HasSuffix(name, "_test.go") {
				file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(root, dir, name), nil, parser.SkipObjectResolution)
				must(t, err)
				packages[dir][name] = file
				for _, spec := range file.Imports {
					if own, is := strings.CutPrefix(imported(spec), module); is {
						queue = append(queue, own)
					}
				}
			}
		}
	}
	return packages
}

// impurities lists the I/O, clocks, chance and goroutines in a file.
func impurities(file *ast.File) (found []string) {
	names := map[string]string{}
	for _, spec := range file.Imports {
		if impureImport.MatchString(imported(spec)) {
			found = append(found, "import "+imported(spec))
		}
		own := path.Base(strings.TrimSuffix(imported(spec), "/v2"))
		if spec.Name == nil {
			names[own] = own
		} else {
			names[spec.Name.Name] = own
		}
	}
	ast.Inspect(file, func(n ast.Node) bool {
		switch n := n.(type) {
		case *ast.GoStmt:
			found = append(found, "a goroutine")
		case *ast.SelectorExpr:
			if x, is := n.X.(*ast.Ident); is && impureName.MatchString(names[x.Name]+"."+n.Sel.Name) {
				found = append(found, names[x.Name]+"."+n.Sel.Name)
			}
		}
		return true
	})
	return found
}

// The cores take their types from events, which also holds the log's client. So its names are judged, and not its imports.
func TestTheCoresArePure(t *testing.T) {
	for _, core := range []string{"services/skew/core", "services/drain/core", "services/orchestrator/core", "agent/command"} {
		for dir, files := range reach(t, core, "events") {
			for name, file := range files {
				if found := impurities(file); len(found) > 0 {
					t.Errorf("the %s core reaches %s/%s, which has %q: make it an input or an effect", core, dir, name, found)
				}
			}
		}
	}
}

func TestImpuritiesAreFound(t *testing.T) {
	const source = `package p
		import ("net/http"; "net/url"; "math/rand/v2"; clock "time"; %q)
		func f(now clock.Time) { now.After(clock.Now()); go f(now); events.NewID(); events.Duration(0); rand.IntN(2); rand.NewPCG(1, 2) }`
	file, err := parser.ParseFile(token.NewFileSet(), "", fmt.Sprintf(source, module+"events"), 0)
	must(t, err)
	if got := impurities(file); !slices.Equal(got, []string{"import net/http", "time.Now", "a goroutine", "events.NewID", "rand.IntN"}) {
		t.Errorf("got %q", got)
	}
}

func TestEachProgramHoldsOnlyItsOwnPart(t *testing.T) {
	parts := map[string]string{
		"cmd/refit-agent": "agent", "cmd/refit-skew": "services/skew", "cmd/refit-drain": "services/drain", "cmd/refit-orchestrator": "services/orchestrator",
	}
	for program, own := range parts {
		reached := reach(t, program)
		for _, part := range parts {
			if (reached[part] != nil) != (part == own) {
				t.Errorf("%s imports %s: %t. The parts share only NATS", program, part, part != own)
			}
		}
	}
}

func TestThePublicContractStandsAlone(t *testing.T) {
	if got := slices.Sorted(maps.Keys(reach(t, "events"))); !slices.Equal(got, []string{"events", "internal/nats/stream"}) {
		t.Errorf("a subscriber would link %q", got)
	}
}

func TestTheAgentLinksNeitherTheServerNorTheCommandLinesLibraries(t *testing.T) {
	for program, want := range map[string]bool{"cmd/refit-agent": false, "cmd/refit": true} {
		reach(t, program) // the test cache sees these files being read, and not what go list reads
		packages, err := exec.CommandContext(t.Context(), "go", "list", "-deps", module+program).Output()
		must(t, err)
		if found := heavy.Find(packages); (found != nil) != want {
			t.Errorf("%s links %q, and want is %t", program, found, want)
		}
	}
}

func TestTheModuleCanBeInstalled(t *testing.T) {
	text, err := os.ReadFile(filepath.Join(root, "go.mod"))
	must(t, err)
	if found := regexp.MustCompile(`(?m)^\s*(replace|exclude)\b.*|k8s\.io/kubernetes .*`).Find(text); found != nil {
		t.Errorf("go.mod has %q, which go install refuses", found)
	}
}
