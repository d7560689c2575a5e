package main

import (
	"archive/zip"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	cdx "github.com/CycloneDX/cyclonedx-go"
	"go.yaml.in/yaml/v3"
)

var native = platform{"linux", runtime.GOARCH}

// tiny returns a release that really compiles, from a new folder with one small program in Refit's place.
func tiny(t *testing.T) *release {
	r := &release{source: t.TempDir(), dist: t.TempDir(), out: io.Discard}
	r.compile = r.goBuild
	for name, text := range map[string]string{
		"go.mod":                        "module " + home + "\ngo 1.26\nrequire example.com/dep v1.4.0\nreplace example.com/dep => ./dep",
		"dep/go.mod":                    "module example.com/dep",
		"dep/dep.go":                    "package dep\nfunc Say(text string) { print(text) }",
		"internal/buildinfo/release.go": "package release\nvar stamp string\nfunc Version() string { return stamp }",
		"cmd/refit/main.go": `package main; import ("example.com/dep"; "` + home + `/internal/buildinfo")
			func main() { dep.Say(release.Version()) }`,
		"deploy/chart/Chart.yaml":  "version: 0.1.0\nappVersion: dev\n",
		"deploy/chart/values.yaml": "image:\n  repository: refit\n",
		"LICENSE":                  "", "README.md": "", "docker-compose.yaml": "", "docs/install.md": "",
	} {
		put(t, r.source, name, text)
	}
	return r
}

func TestAnotherBuilderGetsTheSameBytes(t *testing.T) {
	build := func(r *release) string {
		r.do(t, "image", native.arch)
		r.do(t, "chart")
		r.do(t, "dist", native.String())
		return string(r.read(t, "refit-v1.2.3.sha256"))
	}
	first := build(tiny(t))

	other := tiny(t)
	license := filepath.Join(other.source, "LICENSE")
	must(0, os.Chmod(license, 0o600))
	must(0, os.Chtimes(license, time.Time{}, time.Now().AddDate(-1, 0, 0)))
	put(t, other.source, "docs/.install.md.swp", "an editor's")
	put(t, other.dist, "refit-v1.2.3-rc.1-chart.tgz", "another version's")
	t.Setenv("GOFLAGS", "-tags=own")
	t.Setenv("GOAMD64", "v2")
	t.Setenv("CGO_ENABLED", "1")
	if second := build(other); second != first || strings.Count(first, "\n") != 5 {
		t.Errorf("want the same five checksums, got\n%s\nand\n%s", first, second)
	}
	for line := range strings.Lines(first) {
		sum, name, _ := strings.Cut(strings.TrimSpace(line), "  ")
		if sum != fmt.Sprintf("%x", sha256.Sum256(other.read(t, name))) {
			t.Errorf("the checksum of %s is wrong", name)
		}
	}
}

func TestAProgramKnowsItsVersion(t *testing.T) {
	r := tiny(t)
	r.version = "v1.2.3"
	path := filepath.Join(r.dist, "refit")
	must(0, os.WriteFile(path, must(r.compile(t.Context(), platform{runtime.GOOS, runtime.GOARCH}))[0].data, 0o755))
	if got := must(exec.Command(path).CombinedOutput()); string(got) != "v1.2.3" {
		t.Errorf("it says %q", got)
	}
}

func TestTheKrewManifestAndTheSBOMDescribeTheArchives(t *testing.T) {
	program := must(tiny(t).compile(t.Context(), native))[0].data
	r := standIn(t)
	named := r.compile
	r.compile = func(ctx context.Context, p platform) ([]file, error) {
		return []file{{must(named(ctx, p))[0].name, executable, program}}, nil
	}
	r.do(t, "-downloads", "https://example.com/v1.2.3/", "dist", "linux/amd64", "darwin/arm64", "windows/amd64")

	var manifest struct {
		Spec struct {
			Version   string
			Platforms []struct {
				URI, SHA256, Bin string
				Files            []struct{ From string }
			}
		}
	}
	must(0, yaml.Unmarshal(r.read(t, "refit.yaml"), &manifest))
	if manifest.Spec.Version != "v1.2.3" || len(manifest.Spec.Platforms) != 3 {
		t.Fatalf("the manifest is %+v", manifest)
	}
	for _, p := range manifest.Spec.Platforms {
		data := r.read(t, strings.TrimPrefix(p.URI, "https://example.com/v1.2.3/"))
		var contents fs.FS
		if p.Bin == "refit.exe" {
			contents = must(zip.NewReader(bytes.NewReader(data), int64(len(data))))
		} else {
			contents = os.DirFS(unpack(t, gunzip(data)))
		}
		if p.SHA256 != fmt.Sprintf("%x", sha256.Sum256(data)) || !bytes.Equal(must(fs.ReadFile(contents, p.Files[0].From)), program) ||
			!bytes.Contains(must(fs.ReadFile(contents, p.Files[1].From)), []byte("Apache License")) {
			t.Errorf("the archive is not as %+v says", p)
		}
	}

	var bom cdx.BOM
	must(0, json.Unmarshal(r.read(t, "refit-v1.2.3.cdx.json"), &bom))
	var refs []string
	for _, component := range *bom.Components {
		refs = append(refs, component.BOMRef)
	}
	modules := []string{"pkg:golang/example.com/dep@v1.4.0", "pkg:golang/stdlib@v" + strings.TrimPrefix(runtime.Version(), "go")}
	if !slices.Equal(refs, append([]string{"darwin/arm64/refit", "linux/amd64/refit", "windows/amd64/refit.exe"}, modules...)) ||
		!slices.Equal(*(*bom.Dependencies)[0].Dependencies, modules) {
		t.Errorf("the SBOM has %q, and %+v", refs, *bom.Dependencies)
	}
}
