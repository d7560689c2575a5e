package browser

import (
	"bytes"
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"github.com/refit-k8s/refit/internal/history/export"
	"github.com/refit-k8s/refit/internal/history/timeline"
	"github.com/refit-k8s/refit/internal/history/web"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/runtime/journal"
	"github.com/refit-k8s/refit/test/sim"
)

// open writes a report of some records, and opens it as a file.
func open(t *testing.T, records []export.Record) *Tab {
	s := timeline.New("spring")
	for _, r := range records {
		s.Add(r)
	}
	var file bytes.Buffer
	path := filepath.Join(t.TempDir(), "report.html")
	if err := cmp.Or(web.Write(&file, s), os.WriteFile(path, file.Bytes(), 0o600)); err != nil {
		t.Fatal(err)
	}
	t.Logf("the report has %d bytes", file.Len())
	return Open(t, "file://"+path)
}

func want(tab *Tab, expression, value string) {
	tab.t.Helper()
	if got := tab.Eval(expression); got != value {
		tab.t.Errorf("%s is %q, want %q", expression, got, value)
	}
}

// filter types the slash as a separate key press, because the browser driver would otherwise insert it although the page prevents that.
func filter(tab *Tab, text string) { tab.Press("/", kb.Backspace, text) }

func TestTheReportIsReadByKeyboardInLightAndDarkAndAPodsMessageStaysText(t *testing.T) {
	const markup = `</script><img src=x onerror="document.title='taken'"><b>bold</b> <!--`
	tab := open(t, sim.Simulate(1, sim.Options{Workers: 6, Trouble: markup}).Logs[0].Records)
	tab.Shows("problems", "BudgetExhausted", markup, "Fix:")
	want(tab, `[document.title, document.querySelectorAll("img").length, document.scripts.length]`,
		"Refit: upgrade to 1.33.4, succeeded,0,2")
	tab.Shows("versions", "The cluster is at 1.33.4")
	tab.Shows("blockers", "Nothing is blocked")
	tab.Shows("nodes", "zone-a", "control-plane", "w-6\nv1.33.4 · returned")

	tab.Press(kb.Tab, kb.Home)
	want(tab, "document.activeElement.id", "slider")
	tab.Shows("clock", "+0.0s")
	tab.Shows("nodes", "cp-1\nv1.32.3")
	tab.Press(strings.Repeat(kb.PageUp, 6))
	tab.Shows("blockers", "BudgetExhausted", markup)
	tab.Shows("versions", "on its way to 1.33.4", "Progressing=True")
	tab.Shows("budgets", "shop/app-1")
	tab.Shows("legend", "blocked drain 1")

	filter(tab, "blocked")
	want(tab, `document.querySelectorAll(".cell:not([hidden])").length`, "1")
	blocked := tab.Eval(`document.querySelector(".cell:not([hidden])").dataset.node`)
	for presses := 0; tab.Eval("document.activeElement.dataset.node") != blocked; presses++ {
		if tab.Press(kb.Tab); presses == 10 {
			t.Fatal("the Tab key does not reach the nodes")
		}
	}
	tab.Press(kb.Enter)
	tab.Shows("node", blocked+": ", "cordoned: draining", "returned: in service")

	colours := `getComputedStyle(document.body).backgroundColor + " " + getComputedStyle(document.body).color`
	tab.Prefer("light")
	want(tab, colours, "rgb(244, 245, 247) rgb(26, 32, 41)")
	tab.Prefer("dark")
	want(tab, colours, "rgb(18, 21, 26) rgb(228, 232, 238)")
	tab.Screenshot("markup-dark")
}

func TestTheReportsBlockerLeadsToItsMoment(t *testing.T) {
	tab := open(t, sim.Simulate(1, sim.Options{Workers: 9, Trouble: "0/12 nodes are available: 12 Insufficient memory."}).Logs[0].Records)
	tab.Eval(`document.querySelector("#problems button").click()`)
	tab.Shows("blockers", "Insufficient memory")
	tab.Shows("node", "blocked")
	tab.Eval(`document.querySelector(".cell[aria-pressed=true]").click()`)
	want(tab, `document.getElementById("node").innerText`, "")
	tab.Prefer("light")
	tab.Screenshot("report")
}

// multiplied copies each worker of a rollout, with its events, the given number of times.
func multiplied(records []export.Record, times int) (all []export.Record) {
	for _, r := range records {
		all = append(all, r)
		for twin := 1; twin < times; twin++ {
			suffix, copied := "-"+strconv.Itoa(twin), r
			if r.Event != nil && strings.HasPrefix(r.Event.Node, "w-") {
				copied.Event = new(*r.Event)
				copied.Event.Node += suffix
				all = append(all, copied)
			} else if r.Service == timeline.Journal {
				copied.Entry = &journal.Entry{}
				for _, c := range slices.Concat(r.Entry.Input.Changes, fresh(r.Entry)) {
					if c.Node != nil && !c.Node.ControlPlane {
						c.Node = new(*c.Node)
						c.Node.Name += suffix
						copied.Entry.Input.Changes = append(copied.Entry.Input.Changes, c)
					}
				}
				all = append(all, copied)
			}
		}
	}
	return all
}

func fresh(entry *journal.Entry) (changes []cluster.Change) {
	for _, o := range entry.Input.Outcomes {
		if o.Fresh != nil {
			changes = append(changes, *o.Fresh)
		}
	}
	return changes
}

func TestTheReportShowsFiveThousandNodes(t *testing.T) {
	tab := open(t, multiplied(sim.Simulate(1, sim.Options{Workers: 20}).Logs[0].Records, 250))
	tab.Shows("legend", "returned 5003")
	tab.Shows("timeline", "Show more (4963 left)")
	// The rest of the page stays small, which is what keeps it quick.
	want(tab, `document.querySelectorAll("*").length < 12000`, "true")
	t.Logf("a move of the slider takes %s ms", tab.Eval(`(() => {
		const began = performance.now();
		for (let at = 300; at < 800; at += 50) { slider.value = at; slider.dispatchEvent(new Event("input")); document.body.offsetHeight; }
		return Math.round((performance.now() - began) / 10);
	})()`))
	tab.Screenshot("large")
	tab.Eval(`document.querySelector(".cell[tabindex='0']").focus()`)
	tab.Press(kb.End, kb.ArrowLeft, kb.ArrowUp, kb.Enter)
	tab.Shows("node", tab.Eval("document.activeElement.dataset.node")+": v1.")
	filter(tab, "w-7-249")
	want(tab, `[document.querySelectorAll(".cell:not([hidden])").length, document.querySelectorAll(".track").length]`, "1,1")
}
