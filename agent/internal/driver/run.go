//go:build unix

package driver

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/refit-k8s/refit/agent/internal/host"
	"github.com/refit-k8s/refit/internal/model/version"
)

// invocation is a program to run on the host.
type invocation struct {
	args, env []string
	// folder is the working directory, if that matters.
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
	return fmt.Sprintf("%s: %v%s", f.program, f.err, &outputTail{[]byte(f.output)})
}

func (f *programFailure) Unwrap() error { return f.err }

func (w *work) run(ctx context.Context, args ...string) error { return w.runWith(ctx, nil, args...) }

func (w *work) runWith(ctx context.Context, env []string, args ...string) error {
	_, err := w.execute(ctx, invocation{args: args, env: env})
	return err
}

// execute runs a program, and returns the end of its output. The program gets proxy variables only from call.env,
// because kubeadm copies any that it sees into the control plane's manifests and kube-proxy.
func (w *work) execute(ctx context.Context, call invocation) (output string, err error) {
	cmd, err := w.host.Command(ctx, call.args...)
	if err != nil {
		return "", err
	}
	w.log("+ " + strings.Join(call.args, " "))
	if call.folder != "" {
		cmd.Dir = w.host.Path(call.folder)
	}
	printed := &outputTail{}
	cmd.Stdout = io.MultiWriter(w.out, printed)
	cmd.Stderr, cmd.Env = cmd.Stdout, append(slices.DeleteFunc(cmd.Env, isProxy), call.env...)
	// Run also fails if a daemon that the program started keeps the output open. Only the exit status counts.
	if err := cmd.Run(); err != nil && (cmd.ProcessState == nil || !cmd.ProcessState.Success()) {
		return string(printed.tail), &programFailure{filepath.Base(call.args[0]), err, string(printed.tail)}
	}
	return string(printed.tail), nil
}

// capture runs a read-only program, and returns its standard output. Like execute, it passes on no proxy variables,
// so that a dry run of kubeadm produces the same files as a real one.
func (w *work) capture(ctx context.Context, env []string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*queryTimeout)
	defer cancel()
	cmd, err := w.host.Command(ctx, args...)
	if err != nil {
		return "", err
	}
	stderr := &outputTail{}
	cmd.Stderr, cmd.Env = stderr, append(slices.DeleteFunc(cmd.Env, isProxy), env...)
	answer, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w%s", filepath.Base(args[0]), err, stderr)
	}
	return string(answer), nil
}

// versionOf runs a program to get its version, which is the first word of the output that parses as one.
func versionOf(ctx context.Context, h host.Host, program string) (version.Version, error) {
	args := []string{program, "--version"}
	switch filepath.Base(program) {
	case "kubeadm":
		args = []string{program, "version", "-o", "short"}
	case "kubectl":
		args = []string{program, "version", "--client"}
	}
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	cmd, err := h.Command(ctx, args...)
	if err != nil {
		return version.Version{}, err
	}
	answer, err := cmd.Output()
	if err == nil {
		for word := range strings.FieldsSeq(string(answer)) {
			if v := version.Read(word); v.Exact() {
				return v, nil
			}
		}
		err = errors.New("its output contains no version")
	}
	return version.Version{}, fmt.Errorf("asking %s for its version: %w", program, err)
}

// expectVersion fails unless a program says that it is the given version.
func (w *work) expectVersion(ctx context.Context, program string, want version.Version) error {
	got, err := versionOf(ctx, w.host, program)
	if err == nil && !got.Reached(want) {
		err = fmt.Errorf("%s is %s, not %s", program, got, want)
	}
	return err
}

func isProxy(variable string) bool {
	name, _, _ := strings.Cut(variable, "=")
	return strings.HasSuffix(strings.ToLower(name), "_proxy")
}

// ProxiesInBothCases returns the proxy variables in env, each under its upper-case and its lower-case name,
// because apt reads only lower case and Go prefers upper case. If env has both names, each keeps its own value.
func ProxiesInBothCases(env []string) []string {
	var derived, given []string
	for _, variable := range env {
		if name, value, _ := strings.Cut(variable, "="); isProxy(variable) {
			derived = append(derived, strings.ToUpper(name)+"="+value, strings.ToLower(name)+"="+value)
			given = append(given, variable)
		}
	}
	return append(derived, given...) // if a name is repeated, the last value wins
}

// withProxies adds the job's proxy variables to the environment of a program that downloads.
func withProxies(env []string) []string { return slices.Concat(env, ProxiesInBothCases(os.Environ())) }

var (
	failedCheck = regexp.MustCompile(`(?m)\[ERROR [^\]]+\]: .*|^\t- .*`)
	// packageError finds the errors of apt, dpkg and dnf, whose last line is often a warning or a hint.
	packageError = regexp.MustCompile(`(?m)^dpkg: error.*(\n .*)?|^E: .*|^W: Failed to fetch.*|^Error: .*(\n Problem.*)?`)
)

// outputTail keeps the end of a program's output. String extracts from it the likely cause of a failure, in brackets.
type outputTail struct{ tail []byte }

func (l *outputTail) Write(p []byte) (int, error) {
	l.tail = append(l.tail, p...)
	l.tail = l.tail[max(0, len(l.tail)-4096):]
	return len(p), nil
}

func (l *outputTail) String() string {
	text, _, _ := strings.Cut(string(l.tail), "To see the stack trace of this error") // kubeadm ends every error with this hint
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
