package server

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
)

// PlaceOn adds the node's index in a list to the server's name and store. Peers identify a store by the server's name,
// and any pod of the StatefulSet may be scheduled on any of the nodes, so the name must follow the node.
func (s *Settings) PlaceOn(node string, nodes []string) error {
	at := slices.Index(nodes, node)
	if at < 0 {
		return fmt.Errorf("--node is %q: give one of --nodes, which are %v", node, nodes)
	}
	s.Name += "-" + strconv.Itoa(at)
	s.Store = filepath.Join(s.Store, s.Name)
	return nil
}

// fitStore caps MaxStore at three quarters of the disk space that the store could use. That includes what it already uses,
// so that a restart does not lower the limit below its size.
func (s *Settings) fitStore(freeSpace func(dir string) (int64, error)) error {
	if err := os.MkdirAll(s.Store, 0o700); err != nil {
		return fmt.Errorf("making the store (check --store): %w", err)
	}
	capacity, err := freeSpace(s.Store)
	if err != nil {
		return fmt.Errorf("measuring the disk of %s: %w", s.Store, err)
	}
	// What cannot be read, such as a volume's lost+found, is not the store's.
	_ = filepath.WalkDir(s.Store, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			if info, err := entry.Info(); err == nil {
				capacity += info.Size()
			}
		}
		return nil
	})
	if most := capacity / 4 * 3; s.MaxStore == 0 || s.MaxStore > most {
		s.MaxStore = most
	}
	return nil
}
