package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"runtime"
	"strings"
)

var tools = []struct{ program, install string }{
	{"qemu-system-x86_64", "Debian's qemu-system-x86"},
	{"qemu-img", "Debian's qemu-utils"},
	{"debootstrap", "Debian's debootstrap"},
	{"mke2fs", "Debian's e2fsprogs"},
	{"ssh", "Debian's openssh-client"},
	{"ssh-keygen", "Debian's openssh-client"},
	{"nc.openbsd", "Debian's netcat-openbsd"},
	{"gpg", "Debian's gnupg"},
	{"apt-ftparchive", "Debian's apt-utils"},
	{"rpmbuild", "Debian's rpm"},
	{"createrepo_c", "Debian's createrepo-c"},
	{"make", "Debian's make"},
}

func checkTools() error {
	if runtime.GOOS != "linux" || runtime.GOARCH != "amd64" {
		return errors.New("the guests can be built only on x86-64 Linux")
	}
	var missing []error
	for _, tool := range tools {
		if _, err := exec.LookPath(tool.program); err != nil {
			missing = append(missing, fmt.Errorf("%s is not on PATH: install %s", tool.program, tool.install))
		}
	}
	return errors.Join(missing...)
}

// run runs a program on this machine.
func run(ctx context.Context, program string, args ...string) error {
	_, err := output(exec.CommandContext(ctx, program, args...))
	return err
}

// output returns what a program printed. Its error holds the end of both streams.
func output(cmd *exec.Cmd) ([]byte, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return out, fmt.Errorf("%s: %w\n%s", strings.Join(cmd.Args, " "), err, lastLines(string(out)+stderr.String(), 30))
	}
	return out, nil
}

func lastLines(text string, n int) string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	return strings.Join(lines[max(0, len(lines)-n):], "\n")
}

// inOrder stops at the first step that fails.
func inOrder(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}
