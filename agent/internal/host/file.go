//go:build unix

package host

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// Replace atomically replaces a file with what write produces, and returns once the file is synced to disk.
// Like every function in this file, it takes paths that this process can open: see [Host.Path].
func Replace(path string, mode fs.FileMode, write func(io.Writer) error) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if err := errors.Join(write(file), file.Chmod(mode), file.Sync(), file.Close()); err != nil {
		_ = os.Remove(file.Name()) // a leftover only wastes space
		return err
	}
	return errors.Join(os.Rename(file.Name(), path), SyncDir(filepath.Dir(path)))
}

// Write is [Replace] for a string.
func Write(path string, mode fs.FileMode, text string) error {
	return Replace(path, mode, func(w io.Writer) error {
		_, err := io.WriteString(w, text)
		return err
	})
}

// Copy atomically replaces a file with a copy of another, including its mode. It is safe to replace a running program.
func Copy(from, to string) error {
	file, err := os.Open(from)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	return Replace(to, info.Mode().Perm(), func(w io.Writer) error {
		_, err := io.Copy(w, file)
		return err
	})
}

// Sum returns a file's SHA-256 in hexadecimal, or "" if it cannot be read.
func Sum(path string) string {
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer func() { _ = file.Close() }()
	hash := sha256.New()
	if _, err := io.Copy(hash, file); err != nil {
		return ""
	}
	return hex.EncodeToString(hash.Sum(nil))
}

// SyncDir syncs a folder's entries to disk. It also works on a file.
func SyncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
