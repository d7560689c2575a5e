//go:build unix

// Package host gives access to a node's files and programs, from the node itself or from a pod that has mounted its root folder.
// It never looks for a program on the process's own PATH.
package host

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// maxLinks is how many symbolic links one path may lead through, as in Linux.
const maxLinks = 40

var searchPath = []string{"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin", "/opt/bin", "/opt/rke2/bin"}

// Host is a node's machine. Its methods take host paths, which are absolute paths as the machine itself sees them.
type Host struct {
	// Root is where this process sees the machine's "/".
	Root string
	// Chroot starts programs with Root as their "/", which a process in a pod needs.
	Chroot bool
	// BinDir, if set, is searched for programs first.
	BinDir string
}

// Path converts a host path to one that this process can open. It resolves symbolic links against Root,
// so that /var/run, which is a link to /run, does not lead to the pod's own /run.
func (h Host) Path(name string) string {
	at, rest := "/", strings.Split(name, "/")
	for links := 0; len(rest) > 0; {
		next := filepath.Join(at, rest[0])
		rest = rest[1:]
		target, err := os.Readlink(filepath.Join(h.Root, next))
		if err != nil {
			at = next
			continue
		}
		if links++; links > maxLinks {
			return "" // opening this fails, as opening a loop of links would
		}
		if rest = append(strings.Split(target, "/"), rest...); filepath.IsAbs(target) {
			at = "/"
		}
	}
	return filepath.Join(h.Root, at)
}

func (h Host) Has(name string) bool {
	_, err := os.Stat(h.Path(name))
	return err == nil
}

func (h Host) folders() []string {
	if h.BinDir == "" {
		return searchPath
	}
	return slices.Concat([]string{h.BinDir}, searchPath)
}

// Check fails if Root is not set. In a test it also fails if Root is "/", so that no test can run a driver on its own machine.
func (h Host) Check() error {
	if h.Root == "" || (testing.Testing() && filepath.Clean(h.Root) == "/") {
		return errors.New("the host needs a root folder, and in a test one of its own")
	}
	return nil
}

// Look finds a program by its name or its absolute path.
func (h Host) Look(name string) (string, error) {
	if err := h.Check(); err != nil {
		return "", err
	}
	folders := h.folders()
	if filepath.IsAbs(name) {
		folders = []string{filepath.Dir(name)}
	} else if strings.Contains(name, "/") {
		return "", fmt.Errorf("%s is a relative path: give the program's name or its absolute path", name)
	}
	for _, folder := range folders {
		path := filepath.Join(folder, filepath.Base(name))
		if info, err := os.Stat(h.Path(path)); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
			return path, nil
		}
	}
	return "", fmt.Errorf("the host has no program %s in %s", filepath.Base(name), strings.Join(folders, ", "))
}

// Command prepares one of the machine's programs, to be run with no shell.
func (h Host) Command(ctx context.Context, args ...string) (*exec.Cmd, error) {
	path, err := h.Look(args[0])
	if err != nil {
		return nil, err
	}
	folders, dir, env := slices.Clone(h.folders()), "/", []string(nil)
	// In a chroot, the program gets none of the pod's environment.
	if !h.Chroot {
		path, dir, env = h.Path(path), h.Root, os.Environ()
		for at := range folders {
			folders[at] = h.Path(folders[at])
		}
	}
	cmd := exec.CommandContext(ctx, path, args[1:]...)
	cmd.Args[0] = args[0] // some programs behave according to the name that they were started by
	cmd.Dir, cmd.Env, cmd.WaitDelay = dir, append(env, "PATH="+strings.Join(folders, ":")), time.Second
	if h.Chroot {
		cmd.SysProcAttr = &syscall.SysProcAttr{Chroot: h.Root}
	}
	return cmd, nil
}
