package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/refit-k8s/refit/events"
)

func file(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "settings.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestAPolicyFileAsPeopleSaveIt(t *testing.T) {
	const clean = "name: strict\nbase: openshift\nkubelet: 1\nkubeProxy: 2\n"
	want := events.Policy{Name: "strict", Base: "openshift", Kubelet: 1, KubeProxy: 2}
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	for name, text := range map[string]string{
		"clean":         clean,
		"CRLF and BOM":  "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n\r\n"),
		"UTF-16":        utf16,
		"markers":       "# ours\n---\n" + clean + "---\n",
		"letter case":   "Name: strict\nBASE: ' OpenShift '\nKubelet: 1\nkubeproxy: 2",
		"JSON":          `{"name": "strict", "base": "openshift", "kubelet": 1, "kubeProxy": 2}`,
		"an empty line": clean + "scheduler:\n",
	} {
		if got, err := Policy(file(t, text)); err != nil || *got != want {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestPolicyDefaults(t *testing.T) {
	for given, want := range map[string]events.Policy{
		" OpenShift":          {Name: "openshift", Base: "openshift"},
		"upstream":            {Name: "upstream", Base: "upstream"},
		file(t, "kubelet: 2"): {Name: "custom", Base: "upstream", Kubelet: 2},
	} {
		if got, err := Policy(given); err != nil || *got != want {
			t.Errorf("%s: got %+v, %v", given, got, err)
		}
	}
	if got, err := Policy(""); got != nil || err != nil {
		t.Errorf("with none chosen: got %+v, %v", got, err)
	}
}

func TestABadPolicyFileNamesTheCause(t *testing.T) {
	for text, want := range map[string]string{
		"":                           "it is empty",
		"# only this":                "it is empty",
		"- kubelet: 1":               "keys and values",
		"kublet: 1":                  `there is no key "kublet"`,
		"kubelet: two":               "kubelet is given as string, and must be a whole number",
		"kubelet: 1.5":               "must be a whole number",
		"kubelet: 0":                 "a lag of 0 would forbid every minor upgrade",
		"kubelet: -1":                "kubelet is -1: give a lag of 1 to 10",
		"scheduler: 11":              "scheduler is 11",
		"base: eks":                  "use upstream or openshift",
		"name: upstream\nkubelet: 5": "the name of a built-in policy",
		"kubelet: 1\nkubelet: 2":     "already set",
		"kubelet: 1\nKubelet: 2":     "already set",
		"kubelet: 1\n---\nbase: x":   "a second document begins at line 2",
		"kubelet: 1\n\tbase: x":      "line 2",
		"```yaml\nkubelet: 1\n```":   "remove any text around it",
		"a: &a [*a]":                 "aliases expand",

		strings.Repeat("#", MaxSize+1): "size limit of 1 MiB",
	} {
		path := file(t, text)
		if _, err := Policy(path); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), path) {
			t.Errorf("%.40q: got %v, want %q and the file's name", text, err, want)
		}
	}
}

func TestLoadKeepsDefaultsAndTheZeroOfAVersion(t *testing.T) {
	got := struct{ To, Kept string }{Kept: "default"}
	if err := Load(file(t, "to: 1.30\n"), &got); err != nil || got.To != "1.30" || got.Kept != "default" {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestTextStaysAsItWasTyped(t *testing.T) {
	type inner struct {
		Mode string `json:"fileMode,omitempty"`
	}
	for _, text := range strings.Fields("yes No on OFF y True 0755 0x1F 1_000 1e3 +1 12:30 2026-01-02 " + strings.Repeat("0", 64)) {
		var got struct {
			inner
			List   []string
			ByName map[string]*inner
			On     bool `json:"enabled"`
		}
		err := Load(file(t, strings.ReplaceAll("filemode: @\nlist:\n- @\nbyName:\n  @:\n    fileMode: @\nenabled: yes\n", "@", text)), &got)
		if err != nil || got.Mode != text || got.List[0] != text || got.ByName[text] == nil || got.ByName[text].Mode != text || !got.On {
			t.Errorf("%s: got %+v, %v", text, got, err)
		}
	}
}
