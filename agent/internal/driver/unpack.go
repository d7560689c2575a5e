//go:build unix

package driver

import (
	"archive/tar"
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"strconv"
	"strings"

	"github.com/refit-k8s/refit/agent/internal/host"
)

// unpack copies one program out of a .deb or an .rpm, and installs nothing. Both paths are as this process sees them.
func (w *work) unpack(ctx context.Context, archive, program, to string) error {
	args, find := []string{"dpkg-deb", "--fsys-tarfile", archive}, findInTar
	if path.Ext(archive) == ".rpm" {
		args, find = []string{"rpm2cpio", archive}, findInCpio
	}
	cmd, err := w.host.Command(ctx, args...)
	if err != nil {
		return err
	}
	stderr := &outputTail{}
	cmd.Stderr = stderr
	files, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	return host.Replace(to, 0o755, func(out io.Writer) error {
		if err := cmd.Start(); err != nil {
			return err
		}
		content, err := find(bufio.NewReader(files), "/usr/bin/"+program)
		if err == nil {
			_, err = io.Copy(out, content)
		}
		_, _ = io.Copy(io.Discard, files) // the exit status tells whether the rest was intact
		if err = cmp.Or(cmd.Wait(), err); err != nil {
			return fmt.Errorf("reading /usr/bin/%s from %s with %s: %w%s", program, path.Base(archive), args[0], err, stderr)
		}
		return nil
	})
}

func findInTar(from io.Reader, file string) (io.Reader, error) {
	for archive := tar.NewReader(from); ; {
		header, err := archive.Next()
		if err != nil || path.Join("/", header.Name) == file {
			return archive, err
		}
	}
}

// findInCpio reads cpio's "newc" format. A header is a magic number and 13 fields of 8 hexadecimal digits.
// The file's name and its content follow, each padded to a multiple of 4 bytes.
func findInCpio(from io.Reader, file string) (io.Reader, error) {
	const headerSize, sizeAt, nameSizeAt, maxName = 110, 54, 94, 4096
	for {
		var header [headerSize]byte
		if _, err := io.ReadFull(from, header[:]); err != nil {
			return nil, err
		}
		size, badSize := strconv.ParseUint(string(header[sizeAt:sizeAt+8]), 16, 32)
		nameSize, badName := strconv.ParseUint(string(header[nameSizeAt:nameSizeAt+8]), 16, 32)
		if badSize != nil || badName != nil || nameSize > maxName {
			return nil, errors.New("it holds no cpio archive")
		}
		name := make([]byte, (headerSize+nameSize+3)&^3-headerSize)
		if _, err := io.ReadFull(from, name); err != nil {
			return nil, err
		}
		switch path.Join("/", strings.TrimRight(string(name), "\x00")) {
		case file:
			return io.LimitReader(from, int64(size)), nil
		case "/TRAILER!!!":
			return nil, io.EOF
		}
		if _, err := io.CopyN(io.Discard, from, int64(size+3)&^3); err != nil {
			return nil, err
		}
	}
}
