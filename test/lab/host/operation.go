package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/refit-k8s/refit/test/lab/hostcall"
)

// Run carries out an operation as lab-host would, writing progress to output.
// Operations do not queue: if a caller overlaps two, the record shows it.
func (h *Host) Run(request hostcall.Request, output io.Writer) error {
	if request.Op == hostcall.InstalledVersion {
		_, err := fmt.Fprintln(output, reported(h.InstalledVersion()))
		return err
	}
	request.Node = h.name
	end := h.site.record.begin(request)
	_, _ = fmt.Fprintf(output, "simulated host %s: %s\n", h.name, describe(request))
	err := h.site.work(func(ctx context.Context) error { return h.run(ctx, request) })
	if err != nil {
		err = fmt.Errorf("%s on simulated host %s: %w", describe(request), h.name, err)
	}
	end(err)
	if err == nil {
		_, _ = fmt.Fprintf(output, "simulated host %s: done\n", h.name)
	}
	return err
}

func describe(request hostcall.Request) string {
	if object := cmp.Or(request.Action, request.Version); object != "" {
		return string(request.Op) + " " + object
	}
	return string(request.Op)
}

func (h *Host) run(ctx context.Context, request hostcall.Request) error {
	if err := h.check(request); err != nil {
		return err
	}
	faults := h.takeFaults(request.Op, request.Version, false)
	if err := faults[Slow].wait(ctx); err != nil {
		return err
	}
	switch {
	case faults[Fail] != nil:
		return errors.New(cmp.Or(faults[Fail].Output, "simulated failure"))
	case faults[NoEffect] != nil:
	case faults[Late] != nil:
		if request.Op == UpgradeKubelet {
			h.installKubelet(request.Version)
		}
		h.site.after(faults[Late], func(ctx context.Context) error { return h.takeEffect(ctx, request, faults) })
	default:
		if err := h.spendTime(ctx, request.Op); err != nil {
			return err
		}
		if err := h.takeEffect(ctx, request, faults); err != nil {
			return err
		}
	}
	return faults[Linger].wait(ctx)
}

func (h *Host) check(request hostcall.Request) error {
	switch request.Op {
	case Reboot, Action:
	case Stage, UpgradeKubelet:
		if request.Version == "" {
			return errors.New("no version given; set REFIT_VERSION")
		}
	case UpgradeControlPlane:
		if h.instance == nil {
			return errors.New("it is not a control-plane node")
		}
		if _, ok := h.site.config.Releases[bare(request.Version)]; !ok {
			return errors.New("the lab has no binaries of that version; add it to the scenario's installable list")
		}
	default:
		return fmt.Errorf("no such operation; use one of %v", faultyOps)
	}
	return nil
}

// spendTime is the part of an operation that passes before its effect shows.
func (h *Host) spendTime(ctx context.Context, op Op) error {
	if op == Reboot {
		h.shutDown(ctx)
	}
	return sleep(ctx, map[Op]time.Duration{
		Stage:               h.times.Stage,
		UpgradeControlPlane: h.times.UpgradeControlPlane,
		UpgradeKubelet:      h.times.UpgradeKubelet,
		Reboot:              h.times.Reboot,
		Action:              h.times.Action,
	}[op])
}

func (h *Host) takeEffect(ctx context.Context, request hostcall.Request, faults map[Kind]*Fault) error {
	switch request.Op {
	case UpgradeControlPlane:
		return h.upgradeControlPlane(ctx, bare(request.Version), faults[Announce])
	case UpgradeKubelet:
		h.SetKubeletVersion(request.Version)
	case Reboot:
		return h.boot(ctx)
	}
	return nil
}

func (h *Host) shutDown(ctx context.Context) {
	h.kubelet.ShutDown()
	if h.instance != nil {
		h.editEtcd(func(m *etcdMember) { m.down = true })
		h.instance.Stop(ctx)
	}
}

func (h *Host) boot(ctx context.Context) error {
	h.kubelet.Boot()
	h.note(Boot, h.kubelet.State().BootID)
	if h.instance == nil {
		return nil
	}
	h.editEtcd(func(m *etcdMember) { m.down = false })
	return h.instance.Start(ctx)
}
