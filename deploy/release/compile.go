package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
)

type platform struct{ os, arch string }

func (p platform) String() string { return p.os + "/" + p.arch }

// goBuild compiles the CLI, and for Linux every other program too.
// The image and the archives both come from here, so Go's build cache compiles each platform once.
func (r *release) goBuild(ctx context.Context, p platform) ([]file, error) {
	dir, err := os.MkdirTemp("", "refit-release-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	programs := "./cmd/refit"
	if p.os == "linux" {
		programs = "./cmd/..."
	}
	fmt.Fprintln(r.out, "compiling for", p)
	// The linker's -w drops the debugging data, so -dwarf=false saves the compiler from generating it.
	cmd := exec.CommandContext(ctx, "go", "build", "-trimpath", "-buildvcs=false", "-gcflags=all=-dwarf=false",
		"-ldflags=-s -w -buildid= -X "+home+"/internal/buildinfo.stamp="+r.version, "-o", dir+string(os.PathSeparator), programs)
	cmd.Dir, cmd.Stderr = r.source, os.Stderr
	// These override the builder's own settings. An empty GOFLAGS would not: Go would then read it from go env -w's file.
	cmd.Env = append(cmd.Environ(), "GOOS="+p.os, "GOARCH="+p.arch,
		"GOWORK=off", "CGO_ENABLED=0", "GOFLAGS=-mod=readonly", "GOAMD64=v1", "GOARM64=v8.0")
	if err := cmd.Run(); err != nil {
		return nil, fmt.Errorf("compiling for %s: %w", p, err)
	}
	return readFiles(dir, executable, ".")
}
