package e2e

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	cloudevents "github.com/cloudevents/sdk-go/v2/event"
	"github.com/nats-io/nats.go"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/test/lab"
	"github.com/refit-k8s/refit/test/lab/browser"
	"github.com/refit-k8s/refit/test/lab/labtest"
	"github.com/refit-k8s/refit/test/lab/process"
	"github.com/refit-k8s/refit/test/lab/workload"
)

// postmortem exports a rollout, and returns the report that replay makes from the file alone, without the cluster.
func postmortem(c *labtest.Cluster, rollout ...string) (report, file string) {
	c.T.Helper()
	file = filepath.Join(c.T.TempDir(), "log.jsonl")
	c.Refit(append([]string{"export", "--out", file}, rollout...)...).Exits(0)
	offline := func(args ...string) *labtest.Run {
		cmd := c.Command(append([]string{"replay", file}, args...)...)
		cmd.Env = []string{"HOME=" + c.T.TempDir()}
		return c.Launch(cmd)
	}
	offline("--verify").Exits(0, "0 differ", "Verified.")
	if report = offline("--report", "-").Exits(0).Stdout(); os.Getenv("REFIT_LAB_KEEP") != "" {
		text, err := os.ReadFile(file)
		c.Must(cmp.Or(err, os.WriteFile(filepath.Join(os.Getenv("REFIT_LAB_KEEP"), c.T.Name()+".jsonl"), text, 0o644)))
	}
	return report, file
}

// wantWentWrong checks that a report's list of what went wrong has an item, with its time, for each pattern.
func wantWentWrong(c *labtest.Cluster, report string, patterns ...string) {
	c.T.Helper()
	_, wrong, _ := strings.Cut(report, "## What went wrong")
	wrong, _, _ = strings.Cut(wrong, "\n## ")
	for _, pattern := range patterns {
		if !regexp.MustCompile(`(?m)^- \*\*[-\d :]+, ` + pattern).MatchString(strings.ReplaceAll(wrong, "\n  -", "")) {
			c.T.Errorf("the report does not tell of %s:\n%s", pattern, wrong)
		}
	}
}

// subscribe records every message that a plain NATS client receives from now on, except the journals.
func subscribe(c *labtest.Cluster) func() []*nats.Msg {
	nc, all := mustDial(c), make(chan *nats.Msg, 100_000)
	_, err := nc.ChanSubscribe("refit.>", all)
	c.Must(cmp.Or(err, nc.Flush()))
	return func() (heard []*nats.Msg) {
		for c.Must(nc.Flush()); len(all) > 0; {
			if m := <-all; !strings.HasPrefix(m.Subject, "refit.journal.") && !strings.HasPrefix(m.Subject, "refit.ping.") {
				heard = append(heard, m)
			}
		}
		return heard
	}
}

func wantValid(c *labtest.Cluster, heard []*nats.Msg) {
	schema, err := jsonschema.NewCompiler().Compile("../../../events/schema.json")
	c.Must(err)
	valid := func(text []byte) error {
		var e cloudevents.Event
		value, err := jsonschema.UnmarshalJSON(bytes.NewReader(text))
		return cmp.Or(err, json.Unmarshal(text, &e), e.Validate(), schema.Validate(value))
	}
	types := map[string]bool{}
	for _, m := range heard {
		if err := valid(m.Data); err != nil {
			c.T.Fatalf("on %s: %v\n%s", m.Subject, err, m.Data)
		}
		e, _ := events.Decode(m.Subject, m.Data)
		if types[e.Type()] = true; e.Type() == "dev.refit.node.changed" &&
			valid(bytes.Replace(m.Data, []byte(`"phase"`), []byte(`"phrase"`), 1)) == nil {
			c.T.Fatal("the schema takes a node.changed with no phase")
		}
	}
	if len(types) < 20 {
		c.T.Errorf("only these types were heard: %v", types)
	}
}

func TestARolloutIsWatchedInEveryWayAndReplayedAfterwards(t *testing.T) {
	c := oneMinorBehind(t, 2)
	c.Run(storefront(2), pinnedTo("w-2", "till", &workload.PDB{MinAvailable: "1"}))
	told := make(chan string, 20)
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { told <- r.Header.Get("Refit-Kind") }))
	defer receiver.Close()
	args, probes := map[string][]string{lab.Orchestrator: {"--webhook-file", c.File("url", receiver.URL)}}, map[string]string{}
	for _, name := range []string{lab.Orchestrator, lab.Drain, lab.Skew} {
		port, err := process.FreePort()
		c.Must(err)
		args[name], probes[name] = append(args[name], "--http", process.Loopback(port)), "http://"+process.Loopback(port)
	}
	c.InstallWith(lab.Options{Args: args})
	heard := subscribe(c)
	following := c.Refit("events", "--follow", "--node", "W-2", "--type", "drain,node.changed").Says("No stored event")
	console := c.Refit("console").Says("Ctrl-C")

	run := upgradeTo(c, labtest.Version, "--accept", "shop/till").Says("BLOCKER BudgetNeverAllows")
	following.Says("w-2: cordoned: draining", "BudgetNeverAllows")
	for name, metrics := range map[string][]string{
		lab.Orchestrator: {`refit_node_blockers{node="w-2",reason="BudgetNeverAllows"`,
			`refit_rollout_info{kind="upgrade"`, `refit_leader{part="orchestrator"} 1`},
		lab.Drain: {`refit_effects_total{answer="done",effect="remove",part="drain"}`, "refit_nats_connected 1", "refit_ready 1"},
		lab.Skew:  {`refit_condition_info{reason="Upgrading"`, `refit_build_info{program="refit-skew"`},
	} {
		awaitMetrics(c, probes[name], metrics...)
	}
	t.Run("console", func(t *testing.T) {
		address := strings.TrimSpace(console.Stdout())
		tab := browser.Open(t, address)
		tab.Shows("blockers", "w-2", "BudgetNeverAllows", "Fix:")
		c.Refit("pause").Exits(0)
		tab.Shows("state", "paused")
		tab.Screenshot("console")
		c.Refit("resume").Exits(0)
		if scrape(c, address[:strings.LastIndex(address[:len(address)-1], "/")]+"/data") != "404 page not found\n" {
			t.Error("the console answers without its secret")
		}
	})
	c.Refit("retry", "w-1").Exits(3)
	c.RunKubectl("delete", "pdb", "-n", "shop", "till").Exits(0)
	run.Exits(0)
	console.Interrupt().Exits(0)
	following.Says("w-2: returned").Interrupt().Exits(0)
	if text := following.Stdout(); strings.Contains(text, "w-1:") || strings.Contains(text, "evicted shop") {
		t.Errorf("the filters let through:\n%s", text)
	}
	awaitMetrics(c, probes[lab.Orchestrator], `refit_last_rollout_end_timestamp_seconds{outcome="succeeded"`)
	var kinds []string
	c.Await("the webhook to hear the end", func() error {
		for len(told) > 0 {
			kinds = slices.Compact(append(kinds, <-told))
		}
		if !slices.Equal(kinds, []string{"started", "blocked", "done"}) {
			return fmt.Errorf("it has heard %q", kinds)
		}
		return nil
	})
	wantValid(c, heard())
	c.RunKubectl("describe", "node", "w-2").Exits(0, "Draining", "Warning  DrainBlocked", "Working", "Returned")

	ended := labtest.JSON[events.Event](c.Refit("events", "--since", "1h", "--type", "rollout.finished", "-o", "json").Exits(0))
	c.Refit("events", "--until", "1h").Exits(0, "No stored event matches")
	c.Refit("events", "--type", "kubelet.status").Exits(0, "w-1: kubelet v1.34.3")
	c.Refit("__complete", "export", "").Exits(0, ended.Rollout)
	c.Refit("__complete", "drain", "w-1", "").Exits(0, "w-2\tv1.34.3\n:4")

	report, file := postmortem(c)
	wantWentWrong(c, report, `w-2: BudgetNeverAllows.*shop/till.*Fix: `)
	if !strings.Contains(report, "| refit retry w-1 | refused: ") {
		t.Errorf("the report lacks the user's action:\n%s", report)
	}
	blocked := labtest.JSON[struct{ Troubles []struct{ From time.Time } }](c.Refit("replay", file, "-o", "json").Exits(0)).Troubles[0].From
	c.Refit("replay", file, "--at", blocked.Format("2006-01-02T15:04:05.000Z07:00")).Exits(0,
		"Version 1.33.4", "Ready,Cordoned", "shop/till", "BLOCKER BudgetNeverAllows")
	c.Refit("replay", file, "--node", "w-2").Exits(0, "It began at kubelet v1.33.4", "evicted shop/till", "seen: kubelet v1.34.3")
	text, err := os.ReadFile(file)
	c.Must(err)
	altered := c.File("altered.jsonl", strings.Replace(string(text), `"phase":"drained"`, `"phase":"working"`, 1))
	c.Refit("replay", altered, "--verify").Exits(1, "decides otherwise", "NOT VERIFIED")
}

func awaitMetrics(c *labtest.Cluster, server string, texts ...string) {
	c.T.Helper()
	c.Await(fmt.Sprintf("the metrics %q", texts), func() error {
		exposed := scrape(c, server+"/metrics")
		if slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(exposed, text) }) {
			return errors.New(strings.Join(regexp.MustCompile(`(?m)^refit_.*`).FindAllString(exposed, -1), "\n"))
		}
		return nil
	})
}
