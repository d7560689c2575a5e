// Command release builds what Refit publishes. The Makefile runs it from the repository's root, and docs/releasing.md has the targets.
// The same source, version and Go toolchain give the same bytes, in any folder and at any time.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
)

// home is Refit's module path, which is also the address of its source.
const home = "github.com/refit-k8s/refit"

const summary = "Upgrades and maintains Kubernetes nodes without hurting what runs on them"

// A release is one version of Refit, and where its files go.
type release struct {
	source    string // the repository's root
	dist      string
	version   string
	image     string // the image's repository; empty if it is not pushed
	downloads string // the URL that the archives will be under
	compile   func(ctx context.Context, p platform) ([]file, error)
	out       io.Writer
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	r := &release{source: ".", out: os.Stdout}
	r.compile = r.goBuild
	err := r.run(ctx, os.Args[1:])
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "release:", err)
		os.Exit(1)
	}
}

var imageTag = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,127}$`)

func (r *release) run(ctx context.Context, args []string) error {
	flags := flag.NewFlagSet("release", flag.ContinueOnError)
	flags.StringVar(&r.version, "version", "", "the version, which is also the image's tag")
	flags.StringVar(&r.dist, "dist", "dist", "the folder to write to")
	flags.StringVar(&r.image, "image", "", "the image's repository, such as registry.example.com/refit")
	flags.StringVar(&r.downloads, "downloads", "", "the URL that the archives will be under, for the krew manifest")
	if err := flags.Parse(args); err != nil {
		return err
	}
	if !imageTag.MatchString(r.version) {
		return fmt.Errorf("VERSION %q cannot be an image's tag: give up to 128 letters, digits, dots and dashes, like v1.2.3", r.version)
	}
	if err := checkRepository(r.image); err != nil {
		return err
	}
	if err := os.MkdirAll(r.dist, 0o755); err != nil {
		return fmt.Errorf("making the folder DIST: %w", err)
	}
	switch flags.Arg(0) {
	case "image":
		return r.buildImage(ctx, flags.Args()[1:])
	case "chart":
		return r.packageChart()
	case "dist":
		return r.buildArchives(ctx, flags.Args()[1:])
	}
	return errors.New("usage: release [flags] {image ARCH... | chart | dist OS/ARCH...}")
}

// write writes a file into the dist folder, and prints its path.
func (r *release) write(name string, data []byte) error {
	path := filepath.Join(r.dist, name)
	if err := os.WriteFile(path, data, 0o644); err != nil {
		return err
	}
	fmt.Fprintln(r.out, "wrote", path)
	return nil
}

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
