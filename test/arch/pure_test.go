package arch

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	impureImport = regexp.MustCompile(`^(os|syscall|context|log|net|net/http|io/fs|io/ioutil|crypto/rand|math/rand)$|^(os|log)/|` +
		`^(k8s\.io/client-go|github\.com/(nats-io|rs/zerolog|google/uuid)|golang\.org/x/sync)`)
	// impureName is what a core may not use of the packages that it may import.
	impureName = regexp.MustCompile(`^(time\.(Now|Since|Until|Sleep|After|AfterFunc|Tick|NewTimer|NewTicker)|` +
		`events\.(New|NewID|Log|Open|Setup)|fmt\.(Print|Scan)\w*|rand\.(N|Int\w*|Uint\w*|\w*Float\d+|Perm|Shuffle))$`)
)

// impurities lists the I/O, clocks, randomness and goroutines in a file.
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

// The cores take their types from events, which also holds the log's client. So the names used from it are checked, and not its imports.
func TestTheCoresAndTheModelArePure(t *testing.T) {
	for _, pure := range packagesIn(t, "services/*/core agent/command internal/model/... internal/runtime/decision") {
		for dir, files := range reach(t, pure, "events") {
			for name, file := range files {
				if found := impurities(file); len(found) > 0 {
					t.Errorf("%s reaches %s/%s, which has %q: make it an input or an effect", pure, dir, name, found)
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
