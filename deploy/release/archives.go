package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// An archive holds the programs of one platform, in a folder of the archive's own name.
type archive struct {
	platform
	folder, name string
	sha256       [sha256.Size]byte
}

// buildArchives writes an archive for each platform, the SBOM, the krew manifest, and last the checksums.
func (r *release) buildArchives(ctx context.Context, names []string) error {
	platforms, err := parsePlatforms(names)
	if err != nil {
		return err
	}
	documents, err := readFiles(r.source, plain, "LICENSE", "README.md", "docker-compose.yaml", "docs")
	if err != nil {
		return err
	}
	chart, err := r.chartFiles()
	if err != nil {
		return err
	}
	var archives []archive
	var contents sbom
	for _, p := range platforms {
		programs, err := r.compile(ctx, p)
		if err != nil {
			return err
		}
		if err := contents.add(p, r.version, programs); err != nil {
			return err
		}
		a, err := r.writeArchive(p, slices.Concat(programs, documents, under("chart", chart)))
		if err != nil {
			return err
		}
		archives = append(archives, a)
	}
	if err := errors.Join(r.writeSBOM(contents), r.writeKrewManifest(archives)); err != nil {
		return err
	}
	return r.writeChecksums(archives)
}

func parsePlatforms(names []string) ([]platform, error) {
	if len(names) == 0 {
		return nil, errors.New("PLATFORMS is empty: give some, like PLATFORMS='linux/amd64 darwin/arm64'")
	}
	var platforms []platform
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		system, arch, _ := strings.Cut(name, "/")
		if system == "" || arch == "" {
			return nil, fmt.Errorf("PLATFORMS has %q: give each as OS/ARCH, like linux/amd64", name)
		}
		platforms = append(platforms, platform{system, arch})
	}
	return platforms, nil
}

func (r *release) writeArchive(p platform, files []file) (archive, error) {
	folder := "refit-" + r.version + "-" + p.os + "-" + p.arch
	pack, extension := tarGz, ".tar.gz"
	if p.os == "windows" {
		pack, extension = zipped, ".zip"
	}
	data, err := pack(under(folder, files))
	if err != nil {
		return archive{}, err
	}
	return archive{p, folder, folder + extension, sha256.Sum256(data)}, r.write(folder+extension, data)
}

// writeChecksums lists the files that make publish uploads. They include this version's chart and images, if those have been built.
func (r *release) writeChecksums(archives []archive) error {
	names := []string{r.sbomName(), krewManifestName}
	for _, a := range archives {
		names = append(names, a.name)
	}
	entries, err := os.ReadDir(r.dist)
	if err != nil {
		return err
	}
	chartOrImage := regexp.MustCompile(`^refit-` + regexp.QuoteMeta(r.version) + `-(chart\.tgz|image-\w+\.tar)$`)
	for _, entry := range entries {
		if chartOrImage.MatchString(entry.Name()) {
			names = append(names, entry.Name())
		}
	}
	slices.Sort(names)
	var sums []byte
	for _, name := range names {
		data, err := os.ReadFile(filepath.Join(r.dist, name))
		if err != nil {
			return err
		}
		sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(data), name)
	}
	return r.write("refit-"+r.version+".sha256", sums)
}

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
