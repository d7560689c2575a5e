//go:build guards

package sim

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// guard is a condition in the source that keeps a promise. Taking it out makes it always false or, with passes, always true.
type guard struct {
	name, file, condition string
	passes                bool
}

// The fence's check that the ownership annotation names the command is not here.
// In every seed tried, its other checks refuse such a command too.
var guards = []guard{
	{"working", "services/orchestrator/core/phase_verify.go", `r.Working != ""`, false},
	{"new-boot", "services/orchestrator/core/task_reboot.go", `op.OldBoot != "" && (n.BootID == op.OldBoot || n.BootID == "")`, false},
	{"version-shown", "services/orchestrator/core/phase_verify.go", `short != ""`, false},
	{"heartbeat", "services/orchestrator/core/phase_verify.go", `!r.Heartbeat.After(op.HeartbeatAfter)`, false},
	{"hand-over", "services/orchestrator/core/phase_leave.go", "case «op.Work.begun()»:\n\t\twant", false},
	{"drain-complete", "services/orchestrator/core/phase_drain.go", `result.Outcome == events.Succeeded`, true},
	{"still-cordoned", "services/orchestrator/core/phase_work.go", `op.Drain.State == drainUndone || !n.Managed.Cordoned`, false},
	{"verdict", "services/orchestrator/core/phase_drain.go", `!op.Verdict.Allowed`, false},
	{"second-thoughts", "services/orchestrator/core/phase_drain.go", `c.recheckAdmission(op, n); «reason != ""»`, false},
	{"own-verdict", "services/orchestrator/core/admit.go", `!verdict.Allowed`, false},
	{"others-count", "services/orchestrator/core/admit.go", `if «c.kind.uncordons» {`, false},
	{"pool-limit", "services/orchestrator/core/admit.go", `count(unavailable, in)+deleted >= c.limitOf(pool)`, false},
	{"etcd-health", "services/orchestrator/core/admit.go", `len(unhealthy) > 0`, false},
	{"limit", "services/orchestrator/core/admit.go", `if «!op.Recovery.Overlaps» {`, false},
	{"agent-present", "services/orchestrator/core/admit.go", `c.State.DriverOf(n.Name) == nil`, false},
	{"stale-refusal", "services/orchestrator/core/command.go", `r.Status != events.CommandRefused || r.Epoch >= cmd.Epoch`, true},
	{"deleted-keeps-place", "services/orchestrator/core/deleted.go", `case «c.mustLeave(op)»:`, true},
	{"deleted-in-queue", "services/orchestrator/core/deleted.go", `!c.kind.replans || c.named[node]`, false},
	{"stays-drained", "services/orchestrator/core/kind_drain.go", `n != nil && (n.UID != uid || !n.Managed.Cordoned)`, false},
	{"plan-shown", "services/orchestrator/core/confirm.go", `slices.Contains(c.Progress.Confirmed[node], work)`, true},
	{"still-pending", "services/orchestrator/core/admit.go", `!r.RebootPending`, false},
	{"window", "services/orchestrator/core/pacing.go", `case «c.Waiting(next)»:`, false},
	{"gate", "services/orchestrator/core/pacing.go", `g.Shut != ""`, false},
	{"window-taints", "services/orchestrator/core/patch.go", `!c.Pacing.OutsideWindow`, true},
	{"pool-paused", "services/orchestrator/core/spec.go", `!ps.kind.works`, true},
	{"handed-over", "services/orchestrator/core/peers.go", `!owner.HandedOver`, true},
	{"own-cordon", "internal/model/cluster/ownership.go", `m.Cordoned && «!m.Owner.Cordon»`, false},
	{"deadline", "services/orchestrator/core/lifecycle.go", `if «c.Due(op.Deadline)» {`, false},
	{"fresh-listing", "services/drain/core/confirm.go", `case «unexpected»:`, false},
	{"webhook-asked", "services/drain/core/webhook.go", `eviction.WebhookMayListen(c.State, p)`, false},
	{"surge-undone", "services/drain/core/surge.go", `w.Scale.Overridden() || !c.surgeNeeded(w)`, false},
	{"owners-count", "internal/model/cluster/ownership.go", `s.SurgedBy == "" || «s.Overridden()»`, false},
	{"unreported", "services/skew/core/assess.go", `c.State.ReportOf(node) == nil`, false},
	{"oldest", "internal/model/skew/survey.go", `i.Component != events.Etcd && version.Compare(i.Version, found) < 0`, false},
	{"republish", "internal/runtime/engine/recover.go", `«e.publish(ctx, m, r.last)»`, false},
	{"expiry", "internal/model/cluster/fence.go", `now.After(cmd.Expires)`, false},
	{"node-uid", "internal/model/cluster/fence.go", `n.UID != cmd.NodeUID`, false},
	{"marked-epoch", "internal/model/cluster/fence.go", `cmd.Kind.ForAgent() && owner.Epoch != cmd.Epoch`, false},
	{"booted-since", "internal/model/cluster/fence.go", `n.BootID != owner.Rebooted`, false},
	{"cordon-at-host", "internal/model/cluster/fence.go", `needsDrain && !n.Managed.Cordoned`, false},
	{"undrained", "internal/model/cluster/fence.go", `needsDrain && owner.Undrained`, false},
	{"started", "agent/command/command.go", `result == nil && «!e.Started»`, true},
	{"running", "agent/command/command.go", `result == nil && e.Running`, false},
}

// twins are guards of which either alone keeps the promise. They are taken out together.
var twins = [][]string{{"verdict", "own-verdict"}, {"still-cordoned", "cordon-at-host", "undrained"}}

// switchable builds the simulation from a copy of the source in which the variable OUT names guards to take out.
func switchable(t *testing.T) string {
	dir, texts := t.TempDir(), map[string]string{}
	for _, g := range guards {
		path, _ := filepath.Abs("../../" + g.file)
		if texts[path] == "" {
			text, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			texts[path] = string(text)
			texts[filepath.Join(filepath.Dir(path), "out.go")] = "package " + filepath.Base(filepath.Dir(path)) + `
				import ("os"; "slices"; "strings")
				var takenOut = strings.Fields(os.Getenv("OUT"))
				func guard[T any](name string, without T, with func() T) T {
					if slices.Contains(takenOut, name) { return without }
					return with()
				}`
		}
		// Where the condition alone could be any of several, « and » mark it in its surroundings.
		parts := strings.FieldsFunc(" "+g.condition, func(r rune) bool { return r == '«' || r == '»' })
		before, condition, after := "", g.condition, ""
		if len(parts) > 1 {
			before, condition, after = parts[0][1:], parts[1], strings.Join(parts[2:], "")
		}
		if n := strings.Count(texts[path], before+condition+after); n != 1 {
			t.Fatalf("%s has guard %s %d times: bring the table up to date", g.file, g.name, n)
		}
		switched := fmt.Sprintf("guard(%q, %t, func() bool { return %s })", g.name, g.passes, condition)
		if g.name == "republish" {
			switched = fmt.Sprintf("guard(%q, error(nil), func() error { return %s })", g.name, condition)
		}
		texts[path] = strings.Replace(texts[path], before+condition+after, before+switched+after, 1)
	}
	overlay := struct{ Replace map[string]string }{map[string]string{}}
	for path, text := range texts {
		overlay.Replace[path] = filepath.Join(dir, strconv.Itoa(len(overlay.Replace))+".go")
		if err := os.WriteFile(overlay.Replace[path], []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	listing, _ := json.Marshal(overlay)
	program, file := filepath.Join(dir, "simulation"), filepath.Join(dir, "overlay.json")
	if err := os.WriteFile(file, listing, 0o600); err != nil {
		t.Fatal(err)
	}
	if out, err := exec.Command("go", "test", "-c", "-vet=off", "-overlay", file, "-o", program).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return program
}

var failedSeed = regexp.MustCompile(`seed (\d+): .{0,150}`)

// firstFailure runs some seeds with the named guards taken out. It returns the seed that fails and its problem, or "" if none does.
func firstFailure(t *testing.T, program string, first, count uint64, out ...string) (seed uint64, problem string) {
	cmd := exec.Command(program, "-test.run=TheInvariantsHold", "-failures=1", fmt.Sprint("-first=", first), fmt.Sprint("-seeds=", count))
	cmd.Env = append(os.Environ(), "OUT="+strings.Join(out, " "))
	text, err := cmd.CombinedOutput()
	if err == nil {
		return 0, ""
	}
	match := failedSeed.FindStringSubmatch(string(text))
	if match == nil {
		t.Fatalf("the simulation fails, and names no seed: %v\n%s", err, text)
	}
	seed, _ = strconv.ParseUint(match[1], 10, 64) // the pattern admits only digits
	return seed, match[0]
}

// For each guard, some seed must fail without it and pass with it. The stored seed is tried first, which takes a moment.
// A change to a core can turn that seed into another run. The test then searches, which is slow, and -update stores what it finds.
func TestTheSimulationMissesNoGuard(t *testing.T) {
	program, cases := switchable(t), []string{}
	for _, names := range twins {
		cases = append(cases, strings.Join(names, "+"))
	}
	for _, g := range guards {
		if !slices.Contains(slices.Concat(twins...), g.name) {
			cases = append(cases, g.name)
		}
	}
	stored := storedSeeds(t, "testdata/guard-seeds.json", cases)
	for _, name := range cases {
		t.Run(name, func(t *testing.T) {
			out := strings.Split(name, "+")
			seed, problem := firstFailure(t, program, stored[name], 1, out...)
			if problem == "" {
				t.Logf("seed %d passes without it, so this searches: run with -update to store another", stored[name])
				seed, problem = firstFailure(t, program, 1, *limit, out...)
			}
			if problem == "" {
				t.Fatalf("%d seeds pass without it", *limit)
			}
			if _, anyway := firstFailure(t, program, seed, 1); anyway != "" {
				t.Fatalf("with every guard in place: %s", anyway)
			}
			stored[name] = seed
			t.Log(problem)
		})
	}
}
