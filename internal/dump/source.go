package dump

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/refit-k8s/refit/internal/input"
)

const stdinPath = "-"

// source is one file, or stdin. Its size is zero if it cannot be known beforehand.
type source struct {
	path string
	size int64
}

func (s source) String() string {
	if s.path == stdinPath {
		return "standard input"
	}
	return s.path
}

func (s source) named(extensions ...string) bool {
	return slices.Contains(extensions, strings.ToLower(filepath.Ext(s.path)))
}

// sourcesOf expands folders, and refuses by size before anything is read.
func sourcesOf(paths []string) ([]source, error) {
	if len(paths) == 0 {
		return nil, errors.New("reading a dump: no file was given: name one with -f")
	}
	var sources []source
	left, seen := allowance{all: MaxBytes, yaml: MaxYAMLBytes}, map[source]bool{}
	for _, path := range paths {
		found, err := expand(path)
		if err != nil {
			return nil, fmt.Errorf("reading %s: %w", path, err)
		}
		for _, s := range found {
			if seen[s] {
				continue
			}
			if err := left.spend(s.size, !s.named(".yaml", ".yml")); err != nil {
				return nil, fmt.Errorf("reading %s: %w", s, err)
			}
			sources, seen[s] = append(sources, s), true
		}
	}
	return sources, nil
}

func expand(path string) ([]source, error) {
	if path == stdinPath {
		return []source{{path: path}}, nil
	}
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, unreadable(err)
	case info.IsDir():
		return filesIn(path)
	}
	return []source{{path, info.Size()}}, nil
}

func filesIn(folder string) ([]source, error) {
	entries, err := os.ReadDir(folder)
	if err != nil {
		return nil, unreadable(err)
	}
	var sources []source
	for _, entry := range entries {
		s := source{path: filepath.Join(folder, entry.Name())}
		if !s.named(".yaml", ".yml", ".json", ".txt") {
			continue
		}
		info, err := os.Stat(s.path) // follows a link, as the entry does not
		if err != nil {
			return nil, fmt.Errorf("%s: %w", entry.Name(), unreadable(err))
		}
		if info.Mode().IsRegular() {
			sources = append(sources, source{s.path, info.Size()})
		}
	}
	if len(sources) == 0 {
		return nil, errors.New("the folder has no .yaml, .yml, .json or .txt file, and subfolders are not read: name the files themselves")
	}
	return sources, nil
}

// unreadable drops the system call and the path, which the caller names.
func unreadable(err error) error {
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		err = cause.Err
	}
	return fmt.Errorf("%w: check the path and its permissions", err)
}

func (s source) text(stdin io.Reader, limit int64) ([]byte, error) {
	r := stdin
	if s.path != stdinPath {
		file, err := os.Open(s.path)
		if err != nil {
			return nil, unreadable(err)
		}
		defer func() { _ = file.Close() }() // it was only read
		r = file
	}
	if r == nil {
		return nil, errEmpty
	}
	text, err := input.Text(r, limit)
	if errors.Is(err, input.ErrTooLarge) {
		return nil, errTooMuch
	}
	return text, err
}
