//go:build !linux

package process

import "syscall"

// dieWithParent has no parent-death signal to use here. The child stays in the
// lab's process group, so that Ctrl-C at least reaches it.
func dieWithParent() *syscall.SysProcAttr { return nil }
