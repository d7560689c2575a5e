package main

import (
	"bytes"
	"testing"

	"go.yaml.in/yaml/v3"
)

func TestThePackagedChartRunsThisReleasesImage(t *testing.T) {
	for version, want := range map[string]string{
		"v1.2.3":            "1.2.3",
		"v1.2.3-4-gdecc54f": "1.2.3-4-gdecc54f",
		"0123456":           "0.0.0-dev-0123456",
		"1.10":              "0.0.0-dev-1-10",
	} {
		r := standIn(t)
		r.do(t, "-version", version, "-image", "registry.example.com/team/refit", "chart")
		files := untar(t, bytes.NewReader(gunzip(r.read(t, "refit-"+version+"-chart.tgz"))))
		var got struct {
			Version    string
			AppVersion string `yaml:"appVersion"`
			Image      struct{ Repository, Tag string }
		}
		must(0, yaml.Unmarshal(files["refit/Chart.yaml"].data, &got))
		must(0, yaml.Unmarshal(files["refit/values.yaml"].data, &got))
		if got.Version != want || got.AppVersion != version ||
			got.Image.Repository != "registry.example.com/team/refit" || got.Image.Tag != "" {
			t.Errorf("for %s, the chart has %+v", version, got)
		}
		if len(files["refit/templates/_helpers.tpl"].data) == 0 {
			t.Errorf("for %s, the chart lacks its templates", version)
		}
	}
}
