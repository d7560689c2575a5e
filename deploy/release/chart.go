package main

import (
	"cmp"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"
)

// semanticVersion returns the version as SemVer, which Helm and krew require. A commit hash or the like becomes a pre-release of 0.0.0.
func (r *release) semanticVersion() string {
	if v, err := semver.StrictNewVersion(strings.TrimPrefix(r.version, "v")); err == nil {
		return v.String()
	}
	return "0.0.0-dev-" + strings.NewReplacer(".", "-", "_", "-").Replace(r.version)
}

// chartFiles returns the chart, with this release's version, and its image as the default.
func (r *release) chartFiles() ([]file, error) {
	files, err := readFiles(filepath.Join(r.source, "deploy", "chart"), plain, ".")
	if err != nil {
		return nil, err
	}
	// Editing lines keeps the comments, which helm show values prints.
	for _, edit := range []struct{ file, key, value string }{
		{"Chart.yaml", "version", r.semanticVersion()},
		{"Chart.yaml", "appVersion", r.version},
		{"values.yaml", "  repository", cmp.Or(r.image, "refit")},
	} {
		line := regexp.MustCompile(`(?m)^` + edit.key + `:.*$`)
		i := slices.IndexFunc(files, func(f file) bool { return f.name == edit.file })
		if i < 0 || len(line.FindAll(files[i].data, -1)) != 1 {
			return nil, fmt.Errorf("the chart's %s must have exactly one line that starts with %q", edit.file, edit.key+":")
		}
		files[i].data = line.ReplaceAllLiteral(files[i].data, fmt.Appendf(nil, "%s: %q", edit.key, edit.value))
	}
	return files, nil
}

func (r *release) packageChart() error {
	files, err := r.chartFiles()
	if err != nil {
		return err
	}
	data, err := tarGz(under("refit", files))
	if err != nil {
		return err
	}
	return r.write("refit-"+r.version+"-chart.tgz", data)
}
