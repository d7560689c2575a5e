package main

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
)

// source is this program's folder, from the repository's root.
const source = "test/lab/vm"

// compile builds static, stripped programs of the module in dir.
func compile(ctx context.Context, dir, out, pattern string) error {
	cmd := exec.CommandContext(ctx, "go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", out, pattern)
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOWORK=off")
	_, err := output(cmd)
	return err
}

// etcdProgram builds server or etcdutl from the module under etcd/ that pins the version.
func (c cache) etcdProgram(ctx context.Context, version, name string) (string, error) {
	dir := filepath.Join(source, "etcd", version)
	return c.entry("etcd-"+version+"-"+name, []any{os.DirFS(dir)}, func(out string) error {
		return compile(ctx, dir, out, "go.etcd.io/etcd/"+name+"/v3")
	})
}

// ownProgram builds one of the small programs beside this one: pause or web.
func (c cache) ownProgram(ctx context.Context, name string) (string, error) {
	dir := filepath.Join(source, name)
	return c.entry(name, []any{os.DirFS(dir)}, func(out string) error { return compile(ctx, dir, out, "main.go") })
}
