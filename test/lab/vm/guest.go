package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/refit-k8s/refit/test/lab/process"
)

const (
	controlPlaneNode = "cp-1"
	sshPort          = 22
	// webPort is the workload's NodePort.
	webPort = 30080
	// processor has the instructions for hashing and TLS, and none of those that make emulation slower.
	processor = "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,+aes,+pclmulqdq,+bmi1,+bmi2,+adx,+movbe,+xsave,+xsaveopt,+avx,+sha-ni"
)

// guestNames are in the order of their addresses in /etc/hosts.
var guestNames = []string{controlPlaneNode, "w-1", "w-2"}

// guest is a machine under software emulation. It reaches the other guests and the relayed servers, and nothing else.
type guest struct {
	name string
	dir  string // its logs, and the files that lead to it
	qemu *process.Process
	// ports maps the guest's ports to those on this machine's loopback that lead to them.
	ports map[int]int
}

// wiring is what a rig's guests share.
type wiring struct {
	dir string
	hub hub
	// relays maps the lab's ports, as a guest sees them, to the servers' own on loopback.
	relays map[int]int
}

// define prepares a guest that writes to a new disk over the machine's own.
func (m machine) define(ctx context.Context, w wiring, name, disk string, cpus int) (*guest, error) {
	g := &guest{name: name, dir: filepath.Join(w.dir, name), ports: map[int]int{}}
	relay, relayErr := exec.LookPath("nc.openbsd")
	errs := []error{relayErr, os.MkdirAll(g.dir, 0o755)}
	network := "user,id=lab,restrict=on,ipv6=off"
	for _, port := range []int{sshPort, apiPort, natsPort, webPort} {
		free, err := process.FreePort()
		g.ports[port], errs = free, append(errs, err)
		network += fmt.Sprintf(",hostfwd=tcp:%s-:%d", process.Loopback(free), port)
	}
	for port, target := range w.relays {
		network += fmt.Sprintf(",guestfwd=tcp:10.0.2.100:%d-cmd:%s -N 127.0.0.1 %d", port, relay, target)
	}
	config := fmt.Sprintf("Hostname 127.0.0.1\nPort %d\nUser root\nIdentityFile %q\nIdentitiesOnly yes\nIdentityAgent none\n"+
		"BatchMode yes\nStrictHostKeyChecking no\nUserKnownHostsFile /dev/null\nLogLevel ERROR\nConnectTimeout 30\n"+
		"KexAlgorithms curve25519-sha256\nServerAliveInterval 20\n", g.ports[sshPort], filepath.Join(m.keys, "id"))
	g.qemu = process.New(process.Spec{Path: "qemu-system-x86_64", Log: filepath.Join(g.dir, "qemu.log"), Args: []string{
		"-nodefaults", "-display", "none",
		"-chardev", "file,id=console,append=on,path=" + filepath.Join(g.dir, "console.log"), "-serial", "chardev:console",
		"-accel", "tcg,tb-size=2047", "-cpu", processor, "-smp", strconv.Itoa(cpus), "-m", "4G",
		"-kernel", filepath.Join(m.debian, "vmlinuz"), "-initrd", filepath.Join(m.debian, "initrd.img"),
		"-append", kernelArguments(name),
		"-drive", "if=virtio,format=qcow2,cache=unsafe,file=" + disk,
		"-netdev", network, "-device", "virtio-net-pci,netdev=lab,romfile=",
		"-netdev", fmt.Sprintf("socket,id=cluster,udp=%s,localaddr=%s", w.hub.LocalAddr(), w.hub.ports[g.index()]),
		"-device", fmt.Sprintf("virtio-net-pci,netdev=cluster,romfile=,mac=52:54:00:76:00:%02d", g.index()),
		"-device", "virtio-rng-pci",
	}})
	return g, errors.Join(append(errs, os.WriteFile(g.sshConfig(), []byte(config), 0o600),
		run(ctx, "qemu-img", "create", "-f", "qcow2", "-F", "qcow2", "-b", m.disk, disk))...)
}

func (g *guest) index() int { return slices.Index(guestNames, g.name) }

func (g *guest) sshConfig() string { return filepath.Join(g.dir, "ssh_config") }

// powerOn returns once the guest has started up.
func (g *guest) powerOn(ctx context.Context) error {
	stalls := g.stalls()
	if err := g.qemu.Start(); err != nil {
		return err
	}
	log.Printf("booting %s as process %d; log in with ssh -F %s guest", g.name, g.qemu.PID(), g.sshConfig())
	return await(ctx, g.name+" up", func() error {
		if g.qemu.PID() == 0 {
			return fmt.Errorf("%w: qemu has exited: %s", errHopeless, g.qemu.LogTail(5))
		}
		if g.stalls() > stalls {
			log.Printf("%s has lost a processor's timer, so it is booted again", g.name)
			g.qemu.Kill()
			stalls = g.stalls()
			return errors.Join(errors.New("it is booting again"), g.qemu.Start())
		}
		return g.do(ctx, "systemctl start containerd")
	})
}

// stalls counts the kernel's reports of a lost timer. Under emulation a boot now and then hangs on one.
func (g *guest) stalls() int {
	console, _ := os.ReadFile(filepath.Join(g.dir, "console.log")) // there is none before the first boot
	return strings.Count(string(console), "Possible timer handling issue")
}

// powerOff leaves the disk whole.
func (g *guest) powerOff(ctx context.Context) error {
	if err := g.do(ctx, "systemd-run --on-active=1 --timer-property=AccuracySec=1s systemctl poweroff"); err != nil {
		return err
	}
	return wait.PollUntilContextCancel(ctx, time.Second, true, func(context.Context) (bool, error) { return g.qemu.PID() == 0, nil })
}

// command prepares a script that runs in the guest as root, and stops at its first error.
func (g *guest) command(ctx context.Context, script string) *exec.Cmd {
	return exec.CommandContext(ctx, "ssh", "-F", g.sshConfig(), "guest", "set -e\n"+script)
}

func (g *guest) shell(ctx context.Context, stdin io.Reader, script string) ([]byte, error) {
	cmd := g.command(ctx, script)
	cmd.Stdin = stdin
	return output(cmd)
}

func (g *guest) do(ctx context.Context, script string) error {
	_, err := g.shell(ctx, nil, script)
	return err
}

func (g *guest) ask(ctx context.Context, script string) (string, error) {
	out, err := g.shell(ctx, nil, script)
	return strings.TrimSpace(string(out)), err
}

// end keeps the guest's own logs, if it still answers, and kills it.
func (g *guest) end() {
	defer g.qemu.Kill()
	if g.qemu.PID() == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), 40*time.Second)
	defer cancel()
	// What a failed script printed is still worth keeping.
	out, _ := g.shell(ctx, nil, "set +e; tail -n 300 /var/lib/refit/commands/*/* /var/log/pods/*/*/*.log; journalctl --no-pager -n 3000")
	if err := os.WriteFile(filepath.Join(g.dir, "host.log"), out, 0o644); err != nil {
		log.Print(err)
	}
}
