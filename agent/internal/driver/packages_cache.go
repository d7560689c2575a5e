//go:build unix

package driver

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/refit-k8s/refit/agent/internal/host"
	"github.com/refit-k8s/refit/internal/model/version"
)

// This file protects a version's downloaded packages against corruption. Neither apt nor dnf syncs what it downloads, and
// apt trusts a cached package that has the right size, so a power cut could make it install zeros.

// sumsFile holds the SHA-256 of each downloaded file, by its path in the version's folder.
const sumsFile = "sums.json"

func (p packages) download(ctx context.Context, v version.Version, names []string) error {
	text, err := p.repository(v)
	if err != nil {
		return err
	}
	if !p.checkCache(v) {
		if err := os.RemoveAll(p.host.Path(p.staged(v))); err != nil {
			return err
		}
	}
	if err := p.writeSources(v, text); err != nil {
		return err
	}
	if err := p.manager().download(ctx, v, names); err != nil {
		err = cmp.Or(p.keyError(v, err), fmt.Errorf("check the version, and the repository in %s: %w", p.repositoryPath(), err))
		return fmt.Errorf("%s cannot be obtained: %w", v, err)
	}
	if name := p.firstMissing(v, names); name != "" {
		return fmt.Errorf("%s cannot be obtained: the package manager left no package of %s in %s", v, name, p.staged(v))
	}
	return p.recordChecksums(v)
}

// writeSources writes a version's own copy of the repository file, without the exclude lines that hold the packages.
func (p packages) writeSources(v version.Version, repository string) error {
	path := p.staged(v, "sources", filepath.Base(p.repositoryPath()))
	return host.Write(p.host.Path(path), 0o600, excludeLine.ReplaceAllString(repository, ""))
}

func (p packages) isStaged(v version.Version, names []string) bool {
	return p.checkCache(v) && p.firstMissing(v, names) == ""
}

func (p packages) firstMissing(v version.Version, names []string) string {
	archives := p.manager().archives(v)
	if at := slices.IndexFunc(names, func(name string) bool { return archives[name] == "" }); at >= 0 {
		return names[at]
	}
	return ""
}

// matching returns the files in a version's folder that match any of the patterns, as this process sees them.
func (p packages) matching(v version.Version, patterns ...string) (files []string) {
	folder := p.host.Path(p.staged(v))
	for _, pattern := range patterns {
		names, _ := fs.Glob(os.DirFS(folder), pattern) // the patterns are constants
		for _, name := range names {
			files = append(files, filepath.Join(folder, name))
		}
	}
	return files
}

// recordChecksums syncs the downloads to disk, and then writes their checksums to sumsFile.
func (p packages) recordChecksums(v version.Version) error {
	folder, sums := p.host.Path(p.staged(v)), map[string]string{}
	for _, file := range p.matching(v, p.manager().cached()...) {
		if err := errors.Join(host.SyncDir(file), host.SyncDir(filepath.Dir(file))); err != nil {
			return err
		}
		sums[file[len(folder)+1:]] = host.Sum(file)
	}
	return writeJSON(filepath.Join(folder, sumsFile), sums)
}

// checkCache reports whether every file in sumsFile is unchanged. It removes any other file, which an interrupted download has left.
func (p packages) checkCache(v version.Version) bool {
	folder := p.host.Path(p.staged(v))
	var sums map[string]string
	if text, err := os.ReadFile(filepath.Join(folder, sumsFile)); err != nil || json.Unmarshal(text, &sums) != nil {
		return false
	}
	for name, sum := range sums {
		if host.Sum(filepath.Join(folder, name)) != sum {
			p.log(p.staged(v, name) + " has changed since it was downloaded")
			return false
		}
	}
	for _, file := range p.matching(v, p.manager().cached()...) {
		if sums[file[len(folder)+1:]] == "" && os.Remove(file) != nil {
			return false
		}
	}
	return true
}
