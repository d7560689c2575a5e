package main

import (
	"fmt"
	"strings"
)

// krewManifestName is fixed by krew, which requires the manifest to be named after the plugin.
const krewManifestName = "refit.yaml"

const krewHead = `apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: refit
spec:
  version: v%s
  homepage: https://%s
  shortDescription: Check, drain, maintain and upgrade nodes
  description: |
    Refit simulates a rollout, runs it as fast as PodDisruptionBudgets allow,
    and explains every wait. check, plan, drain and why need only a
    kubeconfig. Upgrades and reboots also need Refit's Helm chart.
  platforms:
`

const krewPlatform = `    - selector:
        matchLabels: {os: %[1]q, arch: %[2]q}
      uri: %[3]q
      sha256: "%[4]x"
      files:
        - {from: "%[5]s/%[6]s", to: .}
        - {from: "%[5]s/LICENSE", to: .}
      bin: %[6]s
`

func (r *release) writeKrewManifest(archives []archive) error {
	manifest := fmt.Appendf(nil, krewHead, r.semanticVersion(), home)
	for _, a := range archives {
		program := "refit"
		if a.os == "windows" {
			program += ".exe"
		}
		uri := strings.TrimSuffix(r.downloads, "/") + "/" + a.name
		manifest = fmt.Appendf(manifest, krewPlatform, a.os, a.arch, uri, a.sha256, a.folder, program)
	}
	return r.write(krewManifestName, manifest)
}
