package main

import (
	"context"
	"errors"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"sync"

	"github.com/refit-k8s/refit/test/lab"
	"github.com/refit-k8s/refit/test/lab/binaries"
)

// imageTag is the version that Refit's image is built as.
const imageTag = "v0.0.0-vm"

// harness is what all scenarios of one run share.
type harness struct {
	options
	cache        cache
	bare         machine
	repositories string
	nodeImages   []image
	servers      *servers
	// bin holds Refit's programs for this machine, with kubectl and Helm.
	bin string
	// offerControlPlane pushes the control plane's images, once.
	offerControlPlane func() error
}

func newHarness(ctx context.Context, o options) (*harness, error) {
	home, homeErr := os.UserCacheDir()
	dir, dirErr := filepath.Abs(o.dir)
	if err := errors.Join(checkTools(), homeErr, dirErr, os.MkdirAll(dir, 0o755)); err != nil {
		return nil, err
	}
	o.dir = dir
	h := &harness{options: o, cache: cache(filepath.Join(home, "refit-lab", "vm")), bin: filepath.Join(dir, "bin")}
	err := inOrder(
		func() (err error) { h.bare, err = h.cache.bareMachine(ctx); return err },
		func() (err error) { h.repositories, err = h.cache.repositories(ctx); return err },
		func() (err error) { h.nodeImages, err = h.cache.nodeImages(ctx, h.bare.debian); return err },
	)
	if err != nil {
		return nil, err
	}
	h.servers = startServers(h.repositories)
	h.offerControlPlane = sync.OnceValue(func() error {
		images, err := h.cache.controlPlaneImages(ctx, h.bare.debian)
		if err != nil {
			return err
		}
		return h.servers.push(ctx, images)
	})
	if err = h.servers.push(ctx, h.nodeImages); err == nil && !o.prepare {
		err = errors.Join(h.buildRefit(ctx), h.linkTools(ctx))
	}
	if err != nil {
		h.servers.close()
		return nil, err
	}
	return h, nil
}

// buildRefit builds the working tree. The guests pull the image that a release would publish.
func (h *harness) buildRefit(ctx context.Context) error {
	log.Print("building Refit and its image")
	if err := lab.Build(ctx, h.bin); err != nil {
		return err
	}
	_, err := output(h.make(ctx, "image", "chart"))
	return err
}

// make prepares one of the Makefile's targets for a release, set to the guests' registry.
func (h *harness) make(ctx context.Context, args ...string) *exec.Cmd {
	return exec.CommandContext(ctx, "make", append(args,
		"IMAGE="+h.servers.repository("refit"), "VERSION="+imageTag, "ARCHS=amd64", "DIST="+filepath.Join(h.dir, "dist"))...)
}

// dist returns the path of one of the release's files.
func (h *harness) dist(name string) string {
	return filepath.Join(h.dir, "dist", "refit-"+imageTag+"-"+name)
}

func (h *harness) linkTools(ctx context.Context) error {
	src, err := binaries.DefaultSource(log.Writer())
	if err != nil {
		return err
	}
	helm, helmErr := src.Helm(ctx)
	// The middle release's kubectl is within one minor of all three.
	programs, programsErr := releases[1].programs(ctx)
	if err := errors.Join(helmErr, programsErr); err != nil {
		return err
	}
	return run(ctx, "ln", "--symbolic", "--force", helm, programs["kubectl"], h.bin)
}

// play builds a scenario's rig, and takes it through the steps.
func (h *harness) play(ctx context.Context, s scenario) error {
	ctx, cancel := context.WithTimeout(ctx, h.timeout)
	defer cancel()
	r, err := h.newRig(s)
	if err != nil {
		return err
	}
	defer r.close()
	if err = rigs[s.Rig](r, ctx); err == nil && !h.prepare {
		err = r.takeSteps(ctx)
	}
	if err != nil && h.hold {
		log.Printf("holding the guests after: %v\nFor a shell with their cluster, run: . %s", err, r.path(environmentFile))
		<-ctx.Done()
	}
	return err
}
