package status

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
)

var (
	// commandFailure finds where the orchestrator begins to quote a host: after the command, its version or action, and a colon.
	// It goes by the text, because a node's failure is repeated in the reasons of the rollout's pause and end.
	commandFailure = regexp.MustCompile(`(?:^|: |\(|hook )(?:stage|upgrade-control-plane|upgrade-kubelet|roll-back-kubelet|reboot|action|local)` +
		`(?: [^\s:]+)?( has not ended in [^\s:]+)?: `)
	exitStatus = regexp.MustCompile(`\b(exit status \d{1,3}|signal: (killed|terminated))\b`)
)

// withoutHostOutput replaces what a host said, which can hold secrets, with the command's exit status and where to read the rest.
func withoutHostOutput(text, node string) string {
	at := commandFailure.FindStringSubmatchIndex(text)
	if at == nil {
		return text
	}
	cause, said := strings.TrimSuffix(text[:at[1]], ": "), text[at[1]:]
	if overdue := at[2] >= 0; !overdue {
		cause += ": " + cmp.Or(exitStatus.FindString(said), "it did not succeed")
	}
	if node == "" {
		return cause + ". For the host's output, run refit events"
	}
	return fmt.Sprintf("%s. For the host's output, run refit events --node %s", cause, node)
}
