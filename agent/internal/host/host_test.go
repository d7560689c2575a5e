//go:build unix

package host

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestNoPathLeadsOutOfTheRoot(t *testing.T) {
	h := Host{Root: t.TempDir()}
	must(t, os.Mkdir(h.Root+"/var", 0o700))
	for link, target := range map[string]string{"/var/run": "/run", "/var/lock": "../run/lock", "/up": "../../..", "/loop": "/loop"} {
		must(t, os.Symlink(target, h.Root+link))
	}
	for name, want := range map[string]string{
		"/var/run/x": "/run/x", "/var/lock/x": "/run/lock/x", "/up/bin/sh": "/bin/sh", "/../../bin/sh": "/bin/sh", "/var/run/../x": "/x",
	} {
		if got := h.Path(name); got != h.Root+want {
			t.Errorf("%s: got %s", name, got)
		}
	}
	if h.Has("/loop") {
		t.Error("a loop of links exists")
	}
}

func TestThisMachinesProgramsAreOutOfReach(t *testing.T) {
	own := Host{Root: t.TempDir()}
	must(t, os.Symlink("/bin", own.Root+"/sbin"))
	for _, h := range []Host{{}, {Root: "/"}, {Root: "//"}, own} {
		for _, name := range []string{"sh", "/bin/sh", "/sbin/sh", "../../../bin/sh"} {
			if _, err := h.Command(t.Context(), name); err == nil {
				t.Errorf("%+v found %s", h, name)
			}
		}
	}
	must(t, Write(own.Path("/usr/bin/probe"), 0o755, "#!/bin/sh\ncommand -v cat || echo none"))
	cmd, err := own.Command(t.Context(), "probe")
	must(t, err)
	if got, err := cmd.Output(); string(got) != "none\n" {
		t.Errorf("a program's own PATH leads to %q, %v", got, err)
	}
}

func TestFromAPodAProgramSeesTheHostsRootAndNoneOfThePodsEnvironment(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can change a program's root folder")
	}
	h := Host{Root: t.TempDir(), Chroot: true}
	build := exec.CommandContext(t.Context(), "go", "build", "-o", h.Path("/opt/where"), "testdata/where.go")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	must(t, build.Run())
	must(t, errors.Join(Write(h.Path("/etc/hostname"), 0o600, "w-1"), os.Symlink("/opt", h.Path("/bin"))))
	cmd, err := h.Command(t.Context(), "where")
	must(t, err)
	if got, err := cmd.Output(); string(got) != "w-1 <nil> [PATH="+strings.Join(searchPath, ":")+"]\n" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestAFailedReplaceLeavesTheOldFileAlone(t *testing.T) {
	path, failure := filepath.Join(t.TempDir(), "kubelet"), errors.New("cut short")
	must(t, Write(path, 0o755, "old"))
	err := Replace(path, 0o755, func(w io.Writer) error {
		_, _ = io.WriteString(w, "ne")
		return failure
	})
	text, _ := os.ReadFile(path)
	if files, _ := filepath.Glob(path + "*"); !errors.Is(err, failure) || string(text) != "old" || len(files) != 1 {
		t.Errorf("got %v, %q, and the files %q", err, text, files)
	}
}
