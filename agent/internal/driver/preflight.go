//go:build unix

package driver

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// The checks that skipChecks can name.
const (
	checkDisk    = "disk"
	checkCgroup  = "cgroup"
	checkSwap    = "swap"
	checkRuntime = "runtime"
	checkEdits   = "edits"
	checkImages  = "images"
)

var checkNames = []string{checkDisk, checkCgroup, checkSwap, checkRuntime, checkEdits, checkImages}

const (
	defaultFreeMiB = 1024
	// The minors from which a kubelet needs version 1 of the CRI, and by default refuses cgroup v1.
	criV1Minor    = 26
	cgroupV2Minor = 35
)

// preflight checks that the programs exist, and runs the checks that are not skipped. It reports all failures at once.
func (w *work) preflight(programs []string, checks map[string]func() error) error {
	var failures []string
	for _, program := range programs {
		if _, err := w.host.Look(program); err != nil {
			failures = append(failures, err.Error()+": check the agent's driver, or set binDir")
		}
	}
	for _, name := range checkNames {
		if check := checks[name]; check != nil && !slices.Contains(w.SkipChecks, name) {
			if err := check(); err != nil {
				failures = append(failures, name+": "+err.Error())
			}
		}
	}
	if len(failures) > 0 {
		return errors.New("preflight: " + strings.Join(failures, "; "))
	}
	w.log("preflight passed")
	return nil
}

// diskNeed is the free space that a folder must have: copyMiB for what an upgrade copies there, and spareMiB left over after that.
type diskNeed struct {
	folder            string
	copyMiB, spareMiB uint64
}

// enoughDisk checks the space for downloads, images, the new program, and two snapshots of the datastore (the first try's and a retry's).
func (w *work) enoughDisk(program, datastore string, others ...diskNeed) error {
	base := uint64(defaultFreeMiB)
	if w.MinFreeMiB != nil {
		base = uint64(*w.MinFreeMiB)
	}
	needs := []diskNeed{{w.job.StateDir, 0, base}, {"/var/lib", 0, base}}
	if info, err := os.Stat(w.host.Path(datastore)); err == nil {
		needs[0].copyMiB = 2 * uint64(info.Size()) >> 20
	}
	if path, missing := w.host.Look(program); missing == nil {
		needs = append(needs, diskNeed{filepath.Dir(path), 0, base / 4})
	}
	return w.hasSpace(append(needs, others...)...)
}

// hasSpace checks each need. Copies that go to the same file system add up.
func (w *work) hasSpace(needs ...diskNeed) error {
	devices := make([]string, len(needs))
	for at, need := range needs {
		var stat syscall.Stat_t
		if err := syscall.Stat(w.host.Path(need.folder), &stat); err != nil {
			return fmt.Errorf("measuring %s: %w", need.folder, err)
		}
		devices[at] = fmt.Sprint(stat.Dev) // its type differs by system
	}
	for at, need := range needs {
		var disk syscall.Statfs_t
		if err := syscall.Statfs(w.host.Path(need.folder), &disk); err != nil {
			return fmt.Errorf("measuring %s: %w", need.folder, err)
		}
		total, copies := need.spareMiB, ""
		for other, each := range needs {
			if devices[other] == devices[at] && each.copyMiB > 0 {
				total += each.copyMiB
				copies += fmt.Sprintf(" (%d MiB for copies of the datastore in %s)", each.copyMiB, each.folder)
			}
		}
		if free := disk.Bavail * uint64(disk.Bsize) >> 20; free < total {
			return fmt.Errorf("%s has %d MiB free, and needs %d%s: free some space, or lower minFreeMiB", need.folder, free, total, copies)
		}
	}
	return nil
}

// sizeMiB returns the total size of a folder's files, rounded up.
func (w *work) sizeMiB(folder string) uint64 {
	var size uint64
	_ = filepath.WalkDir(w.host.Path(folder), func(_ string, file fs.DirEntry, err error) error { // etcd's files come and go
		if err == nil && !file.IsDir() {
			if info, err := file.Info(); err == nil {
				size += uint64(info.Size())
			}
		}
		return nil
	})
	return (size + 1<<20 - 1) >> 20
}

func (w *work) cgroupV2(tolerated bool) error {
	if tolerated || w.target.Minor() < cgroupV2Minor || w.host.Has("/sys/fs/cgroup/cgroup.controllers") {
		return nil
	}
	return fmt.Errorf("the host has cgroup v1, which a kubelet refuses from 1.%d: boot it with systemd.unified_cgroup_hierarchy=1, "+
		"or give the kubelet failCgroupV1: false (with kubeadm, in the ConfigMap kube-system/kubelet-config)", cgroupV2Minor)
}

// noSwap fails if swap is on. If it was turned on after the kubelet started, the kubelet would fail only at its next restart.
func (w *work) noSwap(tolerated bool) error {
	text, _ := os.ReadFile(w.host.Path("/proc/swaps")) // a kernel without swap has no such file
	_, devices, _ := strings.Cut(string(text), "\n")
	if words := strings.Fields(devices); len(words) > 0 && !tolerated {
		return fmt.Errorf("%s is in use, so the kubelet would not start again: run swapoff -a, "+
			"or set failSwapOn: false in the ConfigMap kube-system/kubelet-config, from which kubeadm rewrites its file", words[0])
	}
	return nil
}

// runtimeAnswers makes the CRI Version call, which is the first call that the new kubelet will make.
func (w *work) runtimeAnswers(ctx context.Context, endpoint string) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	socket := strings.TrimPrefix(endpoint, "unix://")
	const runtimeName, runtimeVersion = 2, 3
	err := w.callRuntime(ctx, endpoint, "RuntimeService/Version", nil, func(answer message) error {
		w.logf("the container runtime is %s %s", answer.last(runtimeName), answer.last(runtimeVersion))
		return nil
	})
	switch {
	case errors.Is(err, errUnimplemented) && w.target.Minor() < criV1Minor:
		return nil
	case errors.Is(err, errUnimplemented):
		return fmt.Errorf("%s does not serve CRI v1, which a kubelet needs from 1.%d: "+
			"upgrade the container runtime, or enable its CRI plugin", socket, criV1Minor)
	case err != nil:
		return fmt.Errorf("%s does not answer: start the container runtime (%w)", socket, err)
	}
	return nil
}
