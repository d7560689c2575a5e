package main

import (
	"encoding/base64"
	"strings"
)

// Under emulation the kernel would give up the TSC for a far slower clock, code at a random address would be translated
// afresh for each process, and every switch between processes empties qemu's caches. The settings here spare a guest those costs.
const (
	commonArguments = "root=/dev/vda rw console=ttyS0 quiet net.ifnames=0 mitigations=off init_on_alloc=0 nowatchdog audit=0 " +
		"lsm=capability tsc=reliable norandmaps nokaslr highres=off systemd.ssh_auto=no systemd.setenv=GOGC=400"
	// commonFiles is for systemd-tmpfiles. A kubelet logs an error every second while it has no folder for static pods.
	commonFiles = `w /sys/kernel/debug/sched/base_slice_ns - - - - 20000000
w /sys/kernel/debug/sched/features - - - - NO_WAKEUP_PREEMPTION
d /etc/kubernetes/manifests
`
)

// The control-plane guest runs a dozen Go programs, whose timers alone would keep both of its processors busy.
// So every timer there may be late by 300 ms, and they all fire together, four times a second.
// The kernel fires a timer as soon as it is due unless one that may not be late comes before it, so each processor gets such a timer.
const (
	timerSlack = "w /proc/1/timerslack_ns - - - - 300000000\np /run/silence\n"
	timerUnit  = `[Unit]
DefaultDependencies=no
After=systemd-tmpfiles-setup.service
[Service]
ExecStart=taskset -c %i chrt -f 1 bash -c 'while :; do read -t 0.25; done <>/run/silence'
`
)

func kernelArguments(guest string) string {
	arguments, files := []string{commonArguments, "systemd.hostname=" + guest}, commonFiles
	if guest == controlPlaneNode {
		files += timerSlack
		arguments = append(arguments, credential("systemd.extra-unit.beat@.service", timerUnit),
			"systemd.wants=beat@0.service", "systemd.wants=beat@1.service")
	}
	return strings.Join(append(arguments, credential("tmpfiles.extra", files)), " ")
}

func credential(name, content string) string {
	return "systemd.set_credential_binary=" + name + ":" + base64.StdEncoding.EncodeToString([]byte(content))
}
