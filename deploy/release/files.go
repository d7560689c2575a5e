package main

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"time"
)

const (
	plain      fs.FileMode = 0o644
	executable fs.FileMode = 0o755
)

// fixedTime is the time of every file and image. A zip file cannot hold one before 1980.
var fixedTime = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

// A file is one entry of an archive. It has no owner or time, and a fixed mode, so that archives are reproducible.
type file struct {
	name string // with forward slashes
	mode fs.FileMode
	data []byte
}

// readFiles reads the named files and folders of dir. It skips hidden files, such as an editor leaves.
func readFiles(dir string, mode fs.FileMode, names ...string) ([]file, error) {
	var files []file
	root := os.DirFS(dir)
	for _, name := range names {
		err := fs.WalkDir(root, name, func(name string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() || strings.HasPrefix(entry.Name(), ".") {
				return err
			}
			data, err := fs.ReadFile(root, name)
			files = append(files, file{name, mode, data})
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return files, nil
}

// under returns the files, moved into a folder.
func under(dir string, files []file) []file {
	files = slices.Clone(files)
	for i := range files {
		files[i].name = path.Join(dir, files[i].name)
	}
	return files
}

// writeTar writes the files in the order given, and an entry for each folder before its first file.
func writeTar(w io.Writer, files []file) error {
	archive := tar.NewWriter(w)
	written := map[string]bool{}
	for _, f := range files {
		for i, c := range f.name {
			if dir := f.name[:i+1]; c == '/' && !written[dir] {
				written[dir] = true
				if err := archive.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: dir, Mode: 0o755, ModTime: fixedTime}); err != nil {
					return err
				}
			}
		}
		header := &tar.Header{Name: f.name, Mode: int64(f.mode), Size: int64(len(f.data)), ModTime: fixedTime}
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
		if _, err := archive.Write(f.data); err != nil {
			return err
		}
	}
	return archive.Close()
}

func tarGz(files []file) ([]byte, error) {
	var out bytes.Buffer
	compressed := gzip.NewWriter(&out)
	err := errors.Join(writeTar(compressed, files), compressed.Close())
	return out.Bytes(), err
}

func zipped(files []file) ([]byte, error) {
	var out bytes.Buffer
	archive := zip.NewWriter(&out)
	for _, f := range files {
		header := &zip.FileHeader{Name: f.name, Method: zip.Deflate, Modified: fixedTime}
		header.SetMode(f.mode)
		w, err := archive.CreateHeader(header)
		if err == nil {
			_, err = w.Write(f.data)
		}
		if err != nil {
			return nil, err
		}
	}
	err := archive.Close()
	return out.Bytes(), err
}
