package core

import (
	"regexp"
	"strings"
	"testing"
)

func TestEveryCommandInAFailedNodesFixIsAcceptedAndMovesIt(t *testing.T) {
	const (
		reboot   = "request {kind: maintain, nodes: [w-1], work: [{kind: reboot}]}\n"
		inherits = "node w-1 {cordoned: true, annotation: {rollout: earlier, cordon: true, work: true, rebooted: boot-1}}\n"
		release  = "request {kind: release, nodes: [w-1]}\n"
	)
	commandIn := regexp.MustCompile(`refit (retry|release|skip) w-1`)
	for name, c := range map[string]struct{ inputs, want string }{
		"the drain times out":          {"disable drains\n" + reboot + "drained w-1 {outcome: timed-out}\n", "retry skip"},
		"the work fails":               {reboot + "result w-1 failed\n", "retry release skip"},
		"the work hangs":               {reboot + "wait 1h\n", "retry skip"},
		"it is deleted":                {reboot + "delete w-1\n", "skip"},
		"it is recreated":              {reboot + "register w-1\n", "retry release skip"},
		"its pool is paused":           {reboot + "result w-1 failed\npool a {paused: true}\n", "release skip"},
		"an earlier reboot never came": {inherits + release + "heartbeat\nwait 15m\n", "release skip"},
	} {
		for verb := range strings.FieldsSeq(c.want) {
			t.Run(name+"/"+verb, func(t *testing.T) {
				s := &script{T: t}
				s.run("cluster w-1\n" + c.inputs)
				var offered []string
				for _, match := range commandIn.FindAllStringSubmatch(s.status.Node("w-1").Fix, -1) {
					offered = append(offered, match[1])
				}
				if strings.Join(offered, " ") != c.want {
					t.Fatalf("the fix is %q, want one that offers %s", s.status.Node("w-1").Fix, c.want)
				}
				if transcript := s.run("refit " + verb + " w-1\n"); s.status.Node("w-1").Phase == failed {
					t.Errorf("the node is still failed:\n%s", transcript)
				}
			})
		}
	}
}
