package auth

import (
	"bytes"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
)

// CompleteFolders makes a folder of credentials in dir for each role that has none. The new ones work with those that are there.
func CompleteFolders(dir string) error {
	k, found := Keyring{}, map[Role]bool{}
	for _, role := range append([]Role{Services}, Roles...) {
		c, err := Load(filepath.Join(dir, string(role)))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err == nil {
			err = c.Require(role)
		}
		if err != nil {
			return err
		}
		found[role] = true
		k.Recover(role, c.Files)
	}
	before := maps.Clone(k)
	if err := errors.Join(k.Complete(), os.MkdirAll(dir, 0o700)); err != nil {
		return err
	}
	for _, role := range Roles {
		folder := filepath.Join(dir, string(role))
		if !found[role] {
			if err := k.For(role).Save(folder); err != nil {
				return err
			}
			continue
		}
		for file, name := range filesOf(role) {
			path := filepath.Join(folder, file)
			_, err := os.Stat(path)
			// A run that was cut short may have made a password that the server's folder has yet to get.
			missing := err != nil && role == Server && name != fileServerName && !k.lacks(name)
			if missing || !bytes.Equal(before[name], k[name]) {
				if err := os.WriteFile(path, k[name], 0o600); err != nil {
					return err
				}
			}
		}
	}
	return nil
}
