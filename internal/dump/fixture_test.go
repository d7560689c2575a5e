package dump

import (
	"bytes"
	_ "embed"
	"encoding/json"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/refit-k8s/refit/internal/model/cluster"
)

var (
	//go:embed testdata/node.yaml
	nodeTemplate string
	//go:embed testdata/pod.yaml
	podTemplate string
)

func numbered(template string, count int) []string {
	objects := make([]string, count)
	for i := range objects {
		objects[i] = strings.ReplaceAll(template, "NUMBER", strconv.Itoa(i+1))
	}
	return objects
}

func asJSON(t testing.TB, text string) string {
	t.Helper()
	compact, err := yaml.YAMLToJSON([]byte(text))
	var out bytes.Buffer
	if err != nil || json.Indent(&out, compact, "        ", "    ") != nil {
		t.Fatalf("converting a fixture: %v", err)
	}
	return out.String()
}

func yamlList(objects ...string) string {
	var text strings.Builder
	for _, o := range objects {
		text.WriteString("- " + strings.ReplaceAll(strings.TrimSpace(o), "\n", "\n  ") + "\n")
	}
	return "apiVersion: v1\nitems:\n" + text.String() + "kind: List\nmetadata:\n  resourceVersion: \"\"\n"
}

func jsonList(objects ...string) string {
	return "{\n\"apiVersion\": \"v1\",\n\"items\": [\n" + strings.Join(objects, ",\n") + "\n],\n\"kind\": \"List\"\n}\n"
}

func read(text string) (*cluster.State, error) { return Read([]string{"-"}, strings.NewReader(text)) }

func mustRead(t *testing.T, text string) *cluster.State {
	t.Helper()
	d, err := read(text)
	if err != nil {
		t.Fatal(err)
	}
	return d
}

func write(t testing.TB, folder, name, text string) string {
	t.Helper()
	path := filepath.Join(folder, name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}
