//go:build unix

package driver

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// invocation is a program to run on the host.
type invocation struct {
	args, env []string
	// folder is where it runs, if that matters.
	folder string
}

// programFailure is the error of a program that ran.
type programFailure struct {
	program string
	err     error
	// output is the end of what it printed.
	output string
}

func (f *programFailure) Error() string {
	return fmt.Sprintf("%s: %v%s", f.program, f.err, &lastLine{[]byte(f.output)})
}

func (f *programFailure) Unwrap() error { return f.err }

func (w *work) run(ctx context.Context, args ...string) error { return w.runWith(ctx, nil, args...) }

func (w *work) runWith(ctx context.Context, env []string, args ...string) error {
	_, err := w.execute(ctx, invocation{args: args, env: env})
	return err
}

// execute returns the end of what the program printed. The program gets proxy variables only
// from call.env, because kubeadm copies those that it sees into the control plane's manifests and kube-proxy.
func (w *work) execute(ctx context.Context, call invocation) (output string, err error) {
	cmd, err := w.host.Command(ctx, call.args...)
	if err != nil {
		return "", err
	}
	w.say("+ " + strings.Join(call.args, " "))
	if call.folder != "" {
		cmd.Dir = w.host.Path(call.folder)
	}
	said := &lastLine{}
	cmd.Stdout = io.MultiWriter(w.out, said)
	cmd.Stderr, cmd.Env = cmd.Stdout, append(slices.DeleteFunc(cmd.Env, isProxy), call.env...)
	// A daemon that the program leaves behind may keep its output open, which is no failure.
	if err := cmd.Run(); err != nil && (cmd.ProcessState == nil || !cmd.ProcessState.Success()) {
		return string(said.tail), &programFailure{filepath.Base(call.args[0]), err, string(said.tail)}
	}
	return string(said.tail), nil
}

func isProxy(variable string) bool {
	name, _, _ := strings.Cut(variable, "=")
	return strings.HasSuffix(strings.ToLower(name), "_proxy")
}

// ProxiesInBothCases returns the proxy variables among env, each under its upper-case and its lower-case name:
// apt reads only the lower, and Go prefers the upper. A name that env has keeps its own value.
func ProxiesInBothCases(env []string) []string {
	var derived, given []string
	for _, variable := range env {
		if name, value, _ := strings.Cut(variable, "="); isProxy(variable) {
			derived = append(derived, strings.ToUpper(name)+"="+value, strings.ToLower(name)+"="+value)
			given = append(given, variable)
		}
	}
	return append(derived, given...) // the last of a name counts
}

// downloading adds the job's proxy variables to the environment of a program that downloads.
func downloading(env []string) []string { return slices.Concat(env, ProxiesInBothCases(os.Environ())) }

var (
	failedCheck = regexp.MustCompile(`(?m)\[ERROR [^\]]+\]: .*|^\t- .*`)
	// packageError finds the errors of apt, dpkg and dnf, whose last line is often a warning or a hint.
	packageError = regexp.MustCompile(`(?m)^dpkg: error.*(\n .*)?|^E: .*|^W: Failed to fetch.*|^Error: .*(\n Problem.*)?`)
)

// lastLine remembers what a program said last, which is most often why it failed.
type lastLine struct{ tail []byte }

func (l *lastLine) Write(p []byte) (int, error) {
	l.tail = append(l.tail, p...)
	l.tail = l.tail[max(0, len(l.tail)-4096):]
	return len(p), nil
}

func (l *lastLine) String() string {
	text, _, _ := strings.Cut(string(l.tail), "To see the stack trace of this error") // kubeadm's last words
	if text = strings.TrimSpace(text); text == "" {
		return ""
	}
	// kubeadm's last line says only that its checks failed.
	if checks := failedCheck.FindAllString(text, -1); len(checks) > 0 {
		return fmt.Sprintf(" (%.900s)", strings.ReplaceAll(strings.Join(checks, "; "), "\t- ", ""))
	}
	if lines := packageError.FindAllString(text, -1); len(lines) > 0 {
		return fmt.Sprintf(" (%.600s)", strings.Join(strings.Fields(strings.Join(lines, "; ")), " "))
	}
	return fmt.Sprintf(" (%.300s)", text[strings.LastIndex(text, "\n")+1:])
}
