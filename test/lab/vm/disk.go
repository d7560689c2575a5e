package main

import (
	"context"
	"embed"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// rootFiles are laid over Debian's.
//
//go:embed root
var rootFiles embed.FS

// unitLinks enable units, and mask those that would only cost time or that one rig alone needs.
var unitLinks = map[string]string{
	"multi-user.target.wants/systemd-networkd.service": "/usr/lib/systemd/system/systemd-networkd.service",
	"timers.target":        os.DevNull,
	"getty.target":         os.DevNull,
	"e2scrub_reap.service": os.DevNull,
	"docker.service":       os.DevNull,
	"docker.socket":        os.DevNull,
}

// machine is what a guest starts from.
type machine struct {
	debian string // holds the kernel
	keys   string // holds the SSH key that the guest trusts
	disk   string // qcow2; never written
}

// bareMachine has Debian on its disk, and has never run.
func (c cache) bareMachine(ctx context.Context) (m machine, err error) {
	if m.debian, err = c.debian(ctx); err != nil {
		return m, err
	}
	m.keys, err = c.entry("keys", nil, func(dir string) error {
		key := filepath.Join(dir, "id")
		return errors.Join(os.Mkdir(dir, 0o700), run(ctx, "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", key))
	})
	if err != nil {
		return m, err
	}
	m.disk, err = c.entry("disk", []any{m.debian, rootFiles, unitLinks}, func(disk string) error {
		root, raw := disk+".root", disk+".raw"
		clean := func() error { return errors.Join(os.RemoveAll(root), os.RemoveAll(raw)) }
		defer func() { _ = clean() }()
		return inOrder(
			clean,
			func() error { return run(ctx, "cp", "--archive", "--link", m.debian, root) },
			func() error { return m.furnish(ctx, root) },
			func() error {
				return run(ctx, "mke2fs", "-q", "-t", "ext4", "-E", "lazy_itable_init=0", "-d", root, raw, "24G")
			},
			func() error { return run(ctx, "qemu-img", "convert", "-f", "raw", "-O", "qcow2", raw, disk) },
		)
	})
	return m, err
}

// furnish turns a copy of Debian into a guest. The copy is made of hard links, so files are replaced and never rewritten.
func (m machine) furnish(ctx context.Context, root string) error {
	overlay := root + ".overlay"
	defer func() { _ = os.RemoveAll(overlay) }()
	files, err := fs.Sub(rootFiles, "root")
	if err != nil {
		return err
	}
	if err := errors.Join(os.RemoveAll(overlay), os.CopyFS(overlay, files)); err != nil {
		return err
	}
	errs := []error{
		run(ctx, "cp", "--recursive", "--remove-destination", overlay+"/.", root),
		run(ctx, "install", "-D", filepath.Join(m.keys, "id.pub"), filepath.Join(root, "root/.ssh/authorized_keys")),
	}
	// A guest takes its name from the kernel's arguments, and cannot reach Debian's mirror.
	for _, name := range []string{"etc/hostname", "etc/apt/sources.list", "var/cache/apt", "var/lib/apt/lists"} {
		errs = append(errs, os.RemoveAll(filepath.Join(root, name)))
	}
	for link, target := range unitLinks {
		errs = append(errs, os.Symlink(target, filepath.Join(root, "etc/systemd/system", link)))
	}
	return errors.Join(errs...)
}
