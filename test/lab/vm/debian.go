package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
)

const (
	mirrorVariable = "REFIT_VM_MIRROR"
	suite          = "trixie"
	packages       = "systemd,systemd-sysv,udev,dbus,kmod,procps,iproute2,iptables,openssh-server," +
		"linux-image-cloud-amd64,containerd,runc,containernetworking-plugins,pigz,dnf,rpm,docker.io,docker-cli,docker-compose"
)

// debian returns a folder with Debian installed in it. debootstrap starts no service.
func (c cache) debian(ctx context.Context) (string, error) {
	return c.entry("debian", []any{suite, packages}, func(dir string) error {
		if os.Geteuid() != 0 {
			return errors.New("debootstrap needs root: run this as root")
		}
		url, err := mirror(ctx)
		if err != nil {
			return err
		}
		return run(ctx, "debootstrap", "--variant=minbase", "--include="+packages, suite, dir, url)
	})
}

func mirror(ctx context.Context) (string, error) {
	if url := os.Getenv(mirrorVariable); url != "" {
		return url, nil
	}
	out, err := output(exec.CommandContext(ctx, "apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"))
	if urls := strings.Fields(string(out)); err == nil && len(urls) > 0 {
		return urls[0], nil
	}
	return "", errors.Join(fmt.Errorf("apt knows no Debian mirror: set %s, or on Debian run apt-get update", mirrorVariable), err)
}
