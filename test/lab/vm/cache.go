package main

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"path/filepath"
)

// cache keeps what is slow to make. An entry's name holds a digest of its inputs.
type cache string

// entry returns the path of an entry, which build makes if it is missing.
func (c cache) entry(name string, inputs []any, build func(path string) error) (string, error) {
	digest, err := digestOf(inputs)
	if err != nil {
		return "", err
	}
	path := filepath.Join(string(c), name+"-"+digest)
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	partial := path + ".partial"
	if err := errors.Join(os.MkdirAll(string(c), 0o700), os.RemoveAll(partial)); err != nil {
		return "", err
	}
	log.Printf("making %s", path)
	if err := build(partial); err != nil {
		return "", fmt.Errorf("making the guest's %s: %w", name, err)
	}
	return path, os.Rename(partial, path)
}

// digestOf reads the files of an fs.FS, and prints any other input.
func digestOf(inputs []any) (string, error) {
	hash := sha256.New()
	for _, input := range inputs {
		files, ok := input.(fs.FS)
		if !ok {
			_, _ = fmt.Fprintln(hash, input)
			continue
		}
		err := fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			content, err := fs.ReadFile(files, name)
			_, _ = fmt.Fprintf(hash, "%q %q\n", name, content)
			return err
		})
		if err != nil {
			return "", err
		}
	}
	return fmt.Sprintf("%x", hash.Sum(nil)[:6]), nil
}
