package main

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

const namespace = "refit-system"

//go:embed upgrade.yaml
var upgradeSettings []byte

// mendProxy restarts kube-proxy once if it loses its Services. In this guest, 1.34's can
// leave its map empty when it starts over the rules of 1.33's, and no pod then reaches the API.
const mendProxy = `systemd-run --quiet sh -c 'until nft list map ip kube-proxy service-ips | grep -c goto | grep -qx 0; do sleep 15; done; pkill -x kube-proxy'`

// build is Refit as the working tree has it.
type build struct {
	cli   string
	image string // an archive
}

func buildRefit(ctx context.Context, dir string) (build, error) {
	bin := filepath.Join(dir, "bin")
	b := build{cli: filepath.Join(bin, "refit"), image: filepath.Join(dir, "refit.tar")}
	log.Print("building Refit")
	if err := compile(ctx, ".", bin+"/", "./cmd/..."); err != nil {
		return b, err
	}
	programs, err := os.ReadDir(bin)
	if err != nil {
		return b, err
	}
	files := layer{}
	for _, program := range programs {
		files["usr/local/bin/"+program.Name()] = filepath.Join(bin, program.Name())
	}
	return b, saveImages(b.image, image{name: "refit:vm", layers: []layer{files}})
}

// offerRelease lays the new programs out as the kubeadm driver reads them, with the checksums of the originals.
func (g *guest) offerRelease(ctx context.Context) error {
	programs, err := to.programs(ctx)
	if err != nil {
		return err
	}
	script := []string{
		"echo " + base64.StdEncoding.EncodeToString(upgradeSettings) + " | base64 -d > /etc/kubeadm/upgrade.yaml",
		"cd " + releaseFolder + "/v" + to.version, "mkdir -p bin/linux/amd64",
	}
	for _, name := range hostPrograms {
		content, err := os.ReadFile(programs[name])
		if err != nil {
			return err
		}
		script = append(script, fmt.Sprintf("mv %s bin/linux/amd64 && echo %x > bin/linux/amd64/%[1]s.sha256", name, sha256.Sum256(content)))
	}
	return g.do(ctx, strings.Join(script, " && "))
}

// install takes Refit's image from the attached archive, and installs the chart.
func (k *cluster) install(ctx context.Context) error {
	if err := errors.Join(k.offerRelease(ctx), k.importImages(ctx)); err != nil {
		return err
	}
	if err := k.awaitServing(ctx); err != nil {
		return err
	}
	log.Print("installing the chart")
	_, err := output(exec.CommandContext(ctx, "helm", "install", "refit", "deploy/chart", "--kubeconfig", k.kubeconfig,
		"--namespace", namespace, "--create-namespace", "--values", filepath.Join(source, "values.yaml"),
		"--disable-openapi-validation", "--wait", "--timeout", "15m"))
	if err != nil {
		return err
	}
	return errors.Join(k.awaitServing(ctx), k.do(ctx, mendProxy))
}
