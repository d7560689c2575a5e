package host

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/refit-k8s/refit/test/lab/hostcall"
)

// Op is an operation on a simulated host.
type Op = hostcall.Op

// The operations that change a host.
const (
	Stage               = hostcall.Stage
	UpgradeControlPlane = hostcall.UpgradeControlPlane
	UpgradeKubelet      = hostcall.UpgradeKubelet
	Reboot              = hostcall.Reboot
	Action              = hostcall.Action
)

// Kind is a way for an operation to go wrong.
type Kind string

// The kinds of fault. Those that wait do so for Fault.For, or on Fault.Until.
const (
	// Slow waits before the operation does anything.
	Slow Kind = "slow"
	// Fail exits 1 with Fault.Output, and changes nothing.
	Fail Kind = "fail"
	// NoEffect exits 0, and changes nothing.
	NoEffect Kind = "no-effect"
	// Late exits 0 at once, waits, and only then takes effect. The node stays Ready.
	Late Kind = "late"
	// Linger takes effect, then waits before it exits.
	Linger Kind = "linger"
	// Announce exits 0 with the new version in the pod spec of Fault.Component,
	// which runs the old one until the wait is over.
	Announce Kind = "announce"
)

var (
	faultyOps    = []Op{Stage, UpgradeControlPlane, UpgradeKubelet, Reboot, Action}
	kinds        = []Kind{Slow, Fail, NoEffect, Late, Linger, Announce}
	announceable = []string{APIServer, ControllerManager, Scheduler, Etcd, KubeProxy}
)

// Fault makes one of a host's operations go wrong. Faults of different kinds combine.
type Fault struct {
	Op        Op            `yaml:"op"`
	Kind      Kind          `yaml:"kind"`
	For       time.Duration `yaml:"for"`
	Until     *Gate         `yaml:"-"`
	Version   string        `yaml:"version"` // only for this target; default any
	Times     int           `yaml:"times"`   // how often it applies; default always
	Component string        `yaml:"component"`
	Output    string        `yaml:"output"`
}

// Validate reports a fault that could never do what it says.
func (f Fault) Validate() error {
	switch waits := f.Kind != Fail && f.Kind != NoEffect; {
	case !slices.Contains(faultyOps, f.Op):
		return fmt.Errorf("op %q is not one of %v", f.Op, faultyOps)
	case !slices.Contains(kinds, f.Kind):
		return fmt.Errorf("kind %q is not one of %v", f.Kind, kinds)
	case f.For < 0 || f.Times < 0:
		return fmt.Errorf("a %s fault's for and times cannot be negative", f.Kind)
	case waits != (f.For > 0 || f.Until != nil):
		return fmt.Errorf("%s fault: every kind but %s and %s needs a duration in for, and those two take none", f.Kind, Fail, NoEffect)
	case f.Kind == Announce && (f.Op != UpgradeControlPlane || !slices.Contains(announceable, f.Component)):
		return fmt.Errorf("an %s fault needs op %s and a component among %v", Announce, UpgradeControlPlane, announceable)
	}
	return nil
}

// wait returns at once for a nil fault.
func (f *Fault) wait(ctx context.Context) error {
	if f == nil {
		return nil
	}
	if f.Until != nil {
		f.Until.reach()
		select {
		case <-f.Until.released:
		case <-ctx.Done():
		}
	}
	return sleep(ctx, f.For)
}

func sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-time.After(duration):
	case <-ctx.Done():
	}
	return ctx.Err()
}

// Gate holds a fault's wait open until a test releases it.
type Gate struct {
	reached, released chan struct{}
	reach, release    func()
}

// NewGate returns a closed gate, for Fault.Until.
func NewGate() *Gate {
	g := &Gate{reached: make(chan struct{}), released: make(chan struct{})}
	g.reach = sync.OnceFunc(func() { close(g.reached) })
	g.release = sync.OnceFunc(func() { close(g.released) })
	return g
}

// Reached is closed once an operation waits at the gate.
func (g *Gate) Reached() <-chan struct{} { return g.reached }

// Release opens the gate for good. It may be called more than once.
func (g *Gate) Release() { g.release() }

// Inject adds a fault for the operations that begin from now on.
func (h *Host) Inject(fault Fault) error {
	if err := fault.Validate(); err != nil {
		return fmt.Errorf("injecting a fault on %s: %w", h.name, err)
	}
	h.addFault(fault)
	return nil
}

// Hold keeps the next such operation open, with nothing done, until the gate is released.
func (h *Host) Hold(op Op) *Gate {
	gate := NewGate()
	h.addFault(Fault{Op: op, Kind: Slow, Until: gate, Times: 1})
	return gate
}

func (h *Host) addFault(fault Fault) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.faults = append(h.faults, fault)
}

// takeFaults uses up the first matching fault of each kind. A kube-proxy fault
// applies when the DaemonSet's image changes, not in this host's own operation.
func (h *Host) takeFaults(op Op, version string, ofProxy bool) map[Kind]*Fault {
	h.mu.Lock()
	defer h.mu.Unlock()
	taken := map[Kind]*Fault{}
	var left []Fault
	for _, f := range h.faults {
		matches := f.Op == op && (f.Component == KubeProxy) == ofProxy && (f.Version == "" || bare(f.Version) == bare(version))
		if matches && taken[f.Kind] == nil {
			taken[f.Kind] = new(f)
			if f.Times == 1 {
				continue
			}
			f.Times = max(0, f.Times-1)
		}
		left = append(left, f)
	}
	h.faults = left
	return taken
}

func bare(version string) string { return strings.TrimPrefix(version, "v") }
