package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"time"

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

// play builds a rig, and takes it through the scenarios until one fails.
func (h *harness) play(ctx context.Context, scenarios series) error {
	ctx, cancel := context.WithTimeout(ctx, h.timeout)
	defer cancel()
	r, err := h.newRig(scenarios)
	if err != nil {
		return err
	}
	defer r.close()
	if h.prepare {
		return rigs[r.scenario.Rig](r, ctx)
	}
	for at, s := range scenarios {
		setUp := (*rig).observeAfresh
		if at == 0 {
			setUp = rigs[s.Rig]
		}
		if err = r.play(ctx, s, setUp); err != nil {
			break
		}
	}
	if h.hold {
		log.Printf("holding the guests. For a shell with their cluster, run: . %s", r.path(environmentFile))
		<-ctx.Done()
	}
	return err
}

func (r *rig) play(ctx context.Context, s scenario, setUp func(*rig, context.Context) error) error {
	log.Printf("=== %s: %s", s.name, s.About)
	r.scenario = s
	r.servers.registryDown.Store(false)
	r.servers.proxied.Store(0)
	started := time.Now()
	err := inOrder(func() error { return setUp(r, ctx) }, func() error { return r.takeSteps(ctx) })
	took := time.Since(started).Round(time.Second)
	if err != nil {
		log.Printf("=== %s FAILED after %s: %v", s.name, took, err)
		return fmt.Errorf("%s: %w", s.name, err)
	}
	log.Printf("=== %s PASSED in %s", s.name, took)
	return nil
}
