package arch

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
)

// importRules say what a package must not import, directly or through other packages of this module. Test files are exempt.
// Each field is a list of patterns, in which "*" stands for one element of a path and "/..." for a whole tree.
var importRules = []struct{ from, never, except, why string }{
	{
		from: "events", never: "agent/... internal/... services/...", except: "internal/nats/stream",
		why: "events is the public API, and a subscriber links nothing else",
	},
	{
		from: "internal/model/...", never: "agent/... internal/... services/...", except: "internal/model/...",
		why: "the model is the lowest layer",
	},
	{
		from: "services/drain/core internal/model/eviction", never: "internal/model/skew",
		why: "a drain does not depend on versions",
	},
	{
		from: "internal/runtime/...", never: "agent/... services/...",
		why: "the runtime runs any core, and knows none",
	},
	{
		from: "agent/... cmd/refit-agent", never: "services/... internal/runtime/leader internal/runtime/engine",
		why: "the agent is no service, and shares only NATS with the services",
	},
	{
		from: "services/skew/... cmd/refit-skew", never: "services/drain/... services/orchestrator/...",
		why: "the services share only NATS",
	},
	{
		from: "services/drain/... cmd/refit-drain", never: "services/skew/... services/orchestrator/...",
		why: "the services share only NATS",
	},
	{
		from: "services/orchestrator/... cmd/refit-orchestrator", never: "services/skew/... services/drain/...",
		why: "the services share only NATS",
	},
	{
		from: "services/...", never: "agent/...", except: "agent/status",
		why: "a service never touches a host. The skew service only reports status for silent agents",
	},
	{
		from: "internal/config services/...", never: "internal/dump",
		why: "only the CLI reads dumps of a cluster",
	},
	{
		from: "internal/history/status internal/history/timeline internal/history/web", never: "services/...",
		why: "a rollout's history comes from its log, and not from today's cores",
	},
	{
		from: "internal/history/invariant", never: "services/... agent/... internal/history/status internal/history/timeline " +
			"internal/model/eviction internal/model/scheduler internal/model/skew",
		why: "the checker shares no logic with what it checks",
	},
	{
		from: "internal/client/...", never: "internal/cli/... internal/render/... github.com/spf13/... golang.org/x/term",
		why: "the client serves the console and other programs as well as the CLI",
	},
	{
		from: "agent/... cmd/... deploy events internal/... services/...", never: "test/...",
		why: "no program ships test code",
	},
}

func TestImportRules(t *testing.T) {
	for _, rule := range importRules {
		for _, from := range packagesIn(t, rule.from) {
			var leaves []string
			if from != "events" {
				leaves = []string{"events"} // its own imports have the first rule
			}
			for dir, files := range reach(t, from, leaves...) {
				for name, file := range files {
					for _, spec := range file.Imports {
						if to := target(spec); matches(rule.never, to) && !matches(rule.except, to) {
							t.Errorf("%s reaches %s through %s/%s, but %s", from, to, dir, name, rule.why)
						}
					}
				}
			}
		}
	}
}

// This rule also covers what other modules import, so it asks the go command.
func TestTheAgentLinksNeitherTheServerNorTheCommandLinesLibraries(t *testing.T) {
	heavy := regexp.MustCompile(`(?m)^(github\.com/(nats-io/nats-server|spf13/cobra|charmbracelet|chromedp)|k8s\.io/cli-runtime).*`)
	for program, want := range map[string]bool{"cmd/refit-agent": false, "cmd/refit": true} {
		reach(t, program) // the test cache sees these files being read, and not what go list reads
		packages, err := exec.CommandContext(t.Context(), "go", "list", "-deps", module+program).Output()
		must(t, err)
		if found := heavy.Find(packages); (found != nil) != want {
			t.Errorf("%s links %q, and want is %t", program, found, want)
		}
	}
}

func TestTheModuleCanBeInstalled(t *testing.T) {
	text, err := os.ReadFile(filepath.Join(root, "go.mod"))
	must(t, err)
	if found := regexp.MustCompile(`(?m)^\s*(replace|exclude)\b.*|k8s\.io/kubernetes .*`).Find(text); found != nil {
		t.Errorf("go.mod has %q, which go install refuses", found)
	}
}
