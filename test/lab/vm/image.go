package main

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing/fstest"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// layer maps paths in an image to the files on this machine that fill them.
type layer map[string]string

// image stands in for one that Kubernetes publishes. It holds the real program.
type image struct {
	name       string
	entrypoint []string
	layers     []layer
}

// nodeImages returns the images that every node needs, and the workload's.
func (c cache) nodeImages(ctx context.Context, debian string) ([]image, error) {
	libc, libcErr := linked(ctx, debian, "/usr/bin/true")
	iptables, iptablesErr := iptablesLayer(ctx, debian)
	pause, pauseErr := c.ownProgram(ctx, "pause")
	web, webErr := c.ownProgram(ctx, "web")
	errs := []error{libcErr, iptablesErr, pauseErr, webErr}
	images := []image{{name: "web:1", entrypoint: []string{"/web"}, layers: []layer{{"web": web}}}}
	for _, r := range releases {
		programs, err := r.programs(ctx)
		errs = append(errs, err)
		images = append(images,
			image{name: "pause:" + r.pause, entrypoint: []string{"/pause"}, layers: []layer{{"pause": pause}}},
			image{name: "kube-proxy:v" + r.version, layers: []layer{libc, iptables, {"usr/local/bin/kube-proxy": programs["kube-proxy"]}}})
	}
	return images, errors.Join(errs...)
}

func (c cache) controlPlaneImages(ctx context.Context, debian string) (images []image, err error) {
	libc, err := linked(ctx, debian, "/usr/bin/true")
	errs := []error{err}
	for _, version := range etcdVersions {
		etcd, err := c.etcdProgram(ctx, version, "server")
		errs = append(errs, err)
		images = append(images, image{name: "etcd:" + version + "-0", layers: []layer{{"usr/local/bin/etcd": etcd}}})
	}
	for _, r := range releases {
		programs, err := r.programs(ctx)
		errs = append(errs, err)
		for _, name := range controlPlanePrograms {
			images = append(images, image{name: name + ":v" + r.version, layers: []layer{libc, {"usr/local/bin/" + name: programs[name]}}})
		}
	}
	return images, errors.Join(errs...)
}

const libraries = "/usr/lib/x86_64-linux-gnu/"

// linked returns the libraries that one of the guest's programs links, with the parts of the C library that conda-forge's builds do.
func linked(ctx context.Context, debian, program string) (layer, error) {
	out, err := output(exec.CommandContext(ctx, "chroot", debian, "ldd", program))
	if err != nil {
		return nil, err
	}
	files := append(regexp.MustCompile(`/\S+`).FindAllString(string(out), -1),
		libraries+"libresolv.so.2", libraries+"libpthread.so.0", libraries+"libdl.so.2", libraries+"libm.so.6")
	// A link may be absolute, so only the guest's root can resolve it.
	out, err = output(exec.CommandContext(ctx, "chroot", append([]string{debian, "realpath"}, files...)...))
	if err != nil {
		return nil, err
	}
	l := layer{}
	for at, target := range strings.Fields(string(out)) {
		l[files[at][1:]] = filepath.Join(debian, target)
	}
	return l, nil
}

func iptablesLayer(ctx context.Context, debian string) (layer, error) {
	const program = "/usr/sbin/xtables-nft-multi"
	l, err := linked(ctx, debian, program)
	if err != nil {
		return nil, err
	}
	for _, name := range []string{"iptables", "iptables-save", "iptables-restore"} {
		l["usr/sbin/"+name] = filepath.Join(debian, program)
	}
	extensions, err := fs.Glob(os.DirFS(debian), libraries[1:]+"xtables/lib[xi]*.so")
	for _, name := range extensions {
		l[name] = filepath.Join(debian, name)
	}
	return l, err
}

// build leaves the layers uncompressed, and has Go collect garbage seldom, to spare the guests.
func (i image) build() (v1.Image, error) {
	built, err := mutate.ConfigFile(mutate.MediaType(empty.Image, types.OCIManifestSchema1), &v1.ConfigFile{
		OS: "linux", Architecture: "amd64", RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{Entrypoint: i.entrypoint, Env: []string{"PATH=/usr/local/bin:/usr/sbin", "GOGC=400"}},
	})
	if err != nil {
		return nil, err
	}
	for _, l := range i.layers {
		content, err := l.pack()
		if err == nil {
			built, err = mutate.AppendLayers(built, static.NewLayer(content, types.OCIUncompressedLayer))
		}
		if err != nil {
			return nil, err
		}
	}
	return mutate.ConfigMediaType(built, types.OCIConfigJSON), nil
}

func (l layer) pack() ([]byte, error) {
	files := fstest.MapFS{}
	for name, from := range l {
		content, err := os.ReadFile(from)
		if err != nil {
			return nil, err
		}
		files[name] = &fstest.MapFile{Data: content, Mode: 0o755}
	}
	return tarOf(files)
}

func tarOf(files fs.FS) ([]byte, error) {
	var packed bytes.Buffer
	w := tar.NewWriter(&packed)
	err := errors.Join(w.AddFS(files), w.Close())
	return packed.Bytes(), err
}
