package main

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/refit-k8s/refit/internal/nats/server"
)

// placeOn names a server after its node's place in a list. Its peers know a store by the server's name,
// and any pod of the StatefulSet may come to any of the nodes.
func placeOn(s *server.Settings, node string, nodes []string) error {
	at := slices.Index(nodes, node)
	if at < 0 {
		return fmt.Errorf("--node is %q: give one of --nodes, which are %v", node, nodes)
	}
	s.Name += "-" + strconv.Itoa(at)
	s.Store = filepath.Join(s.Store, s.Name)
	return nil
}

// fitStore holds the limit to three quarters of what the store could take of its disk. That counts what it has already,
// so that a restart does not lower the limit below it.
func fitStore(s *server.Settings, freeSpace func(dir string) (int64, error)) error {
	if err := os.MkdirAll(s.Store, 0o700); err != nil {
		return fmt.Errorf("making the store (check --store): %w", err)
	}
	room, err := freeSpace(s.Store)
	if err != nil {
		return fmt.Errorf("measuring the disk of %s: %w", s.Store, err)
	}
	// What cannot be read, such as a volume's lost+found, is not the store's.
	_ = filepath.WalkDir(s.Store, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			if info, err := entry.Info(); err == nil {
				room += info.Size()
			}
		}
		return nil
	})
	if most := room / 4 * 3; s.MaxStore == 0 || s.MaxStore > most {
		s.MaxStore = most
	}
	return nil
}
