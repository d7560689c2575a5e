package arch

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
)

const (
	root   = "../.."
	module = "github.com/refit-k8s/refit/"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// goFiles lists the Go files of all the repository's modules, relative to its root.
var goFiles = sync.OnceValues(func() (files []string, _ error) {
	err := fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && name != "." && (strings.HasPrefix(entry.Name(), ".") || entry.Name() == "testdata"):
			return fs.SkipDir
		case name == "out": // make test-mixed unpacks an earlier release there
			return fs.SkipDir
		case strings.HasSuffix(name, ".go"):
			files = append(files, name)
		}
		return nil
	})
	return files, err
})

// filesIn returns a package's files, without its tests.
func filesIn(t *testing.T, dir string) []string {
	files, err := goFiles()
	must(t, err)
	return slices.DeleteFunc(slices.Clone(files), func(f string) bool { return path.Dir(f) != dir || strings.HasSuffix(f, "_test.go") })
}

// matches reports whether a package matches any of some patterns, which are separated by spaces.
func matches(patterns, dir string) bool {
	return slices.ContainsFunc(strings.Fields(patterns), func(pattern string) bool {
		tree, isTree := strings.CutSuffix(pattern, "/...")
		matched, _ := path.Match(tree, dir) // a bad pattern matches nothing, which packagesIn reports
		return matched || (isTree && strings.HasPrefix(dir, tree+"/"))
	})
}

// packagesIn returns the packages that match some patterns. Each pattern must match one, so that a move cannot disable a rule.
func packagesIn(t *testing.T, patterns string) (dirs []string) {
	t.Helper()
	files, err := goFiles()
	must(t, err)
	for pattern := range strings.FieldsSeq(patterns) {
		before := len(dirs)
		for _, file := range files {
			if matches(pattern, path.Dir(file)) {
				dirs = append(dirs, path.Dir(file))
			}
		}
		if len(dirs) == before {
			t.Fatalf("no package matches %s", pattern)
		}
	}
	slices.Sort(dirs)
	return slices.Compact(dirs)
}

func imported(spec *ast.ImportSpec) string { return strings.Trim(spec.Path.Value, `"`) }

// target returns an import's folder if it is in this module, and otherwise its whole path.
func target(spec *ast.ImportSpec) string { return strings.TrimPrefix(imported(spec), module) }

// parsed caches each package's files, by folder and name. The tests do not run in parallel.
var parsed = map[string]map[string]*ast.File{}

func parse(t *testing.T, dir string) map[string]*ast.File {
	if parsed[dir] == nil {
		parsed[dir] = map[string]*ast.File{}
		for _, name := range filesIn(t, dir) {
			file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(root, name), nil, parser.SkipObjectResolution)
			must(t, err)
			parsed[dir][path.Base(name)] = file
		}
	}
	return parsed[dir]
}

// reach returns a package, and those of this module that it imports directly or indirectly. It does not enter the given leaves.
func reach(t *testing.T, from string, leaves ...string) map[string]map[string]*ast.File {
	packages := map[string]map[string]*ast.File{}
	for queue := []string{from}; len(queue) > 0; queue = queue[1:] {
		dir := queue[0]
		if packages[dir] != nil || slices.Contains(leaves, dir) {
			continue
		}
		packages[dir] = parse(t, dir)
		for _, file := range packages[dir] {
			for _, spec := range file.Imports {
				if strings.HasPrefix(imported(spec), module) {
					queue = append(queue, target(spec))
				}
			}
		}
	}
	return packages
}
