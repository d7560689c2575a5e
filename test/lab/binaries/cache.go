package binaries

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// ensureCached fills dir by one rename, so a reader never sees half a bundle.
func (s Source) ensureCached(ctx context.Context, b bundle, dir string) error {
	if checkPrograms(dir, b.programs) == nil {
		return nil
	}
	lock, err := lockCache(ctx, s.Cache)
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	if checkPrograms(dir, b.programs) == nil {
		return nil
	}
	partial := dir + ".partial"
	defer func() { _ = os.RemoveAll(partial) }()
	if err := errors.Join(os.RemoveAll(dir), os.RemoveAll(partial), os.Mkdir(partial, 0o755)); err != nil {
		return err
	}
	if err := s.fetch(ctx, b, partial); err != nil {
		return err
	}
	return os.Rename(partial, dir)
}

func (s Source) fetch(ctx context.Context, b bundle, dir string) error {
	if s.Micromamba != "" {
		s.announce(b, "conda-forge")
		return s.installFromCondaForge(ctx, b, dir)
	}
	s.announce(b, "its release downloads")
	return b.download(ctx, dir)
}

func (s Source) announce(b bundle, origin string) {
	if s.Progress != nil {
		_, _ = fmt.Fprintf(s.Progress, "Fetching %s from %s\n", b.name, origin)
	}
}

// lockCache waits for the cache's lock. Closing the file, or dying, releases it.
func lockCache(ctx context.Context, cache string) (*os.File, error) {
	if err := os.MkdirAll(cache, 0o755); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(filepath.Join(cache, "lock"), os.O_CREATE|os.O_RDWR, 0o644)
	if err != nil {
		return nil, err
	}
	for {
		err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if err == nil {
			return file, nil
		}
		if !errors.Is(err, syscall.EWOULDBLOCK) || ctx.Err() != nil {
			return nil, fmt.Errorf("locking %s: %w", file.Name(), errors.Join(err, ctx.Err(), file.Close()))
		}
		time.Sleep(100 * time.Millisecond)
	}
}
