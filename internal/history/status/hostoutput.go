package status

import (
	"cmp"
	"regexp"
	"strings"
)

var (
	// commandFailure finds where a host's output begins in an event of the first release, which has no HostOutput field:
	// after the command, its version or action, and a colon. That release's wording cannot change.
	commandFailure = regexp.MustCompile(`(?:^|: |\(|hook )(?:stage|upgrade-control-plane|upgrade-kubelet|roll-back-kubelet|` +
		`reboot|action|local)(?: [^\s:]+)?(?: has not ended in [^\s:]+)?: `)
	exitStatus = regexp.MustCompile(`\b(exit status \d{1,3}|signal: (killed|terminated))\b`)
)

// withoutHostOutput cuts a text where a host's output begins, since that can hold secrets.
// It adds the program's exit status, and the command that shows the rest.
func withoutHostOutput(text, output, node string) string {
	if at := commandFailure.FindStringIndex(text); at != nil && output == "" {
		output = text[at[1]:]
	}
	if output == "" {
		return text
	}
	cause, _, _ := strings.Cut(text, strings.TrimSuffix(output, ".")) // Explained may have removed a full stop
	cause += cmp.Or(exitStatus.FindString(output), "[omitted]")
	return strings.TrimSuffix(cause+". For the host's output, run refit events --node "+node, " --node ")
}
