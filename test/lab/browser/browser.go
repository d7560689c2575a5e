// Package browser drives a real Chromium from tests.
package browser

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/chromedp"

	"github.com/refit-k8s/refit/test/lab/labtest"
	"github.com/refit-k8s/refit/test/lab/workload"
)

// Tab is one page in a Chromium of its own. A method that fails ends the test.
type Tab struct {
	t   testing.TB
	ctx context.Context
}

// Open loads a page. The test fails if the page logs an error, or asks for anything but from its own address.
// With no chromium on the PATH the test is skipped, unless CI is set.
func Open(t testing.TB, address string) *Tab {
	t.Helper()
	path, err := exec.LookPath(cmp.Or(os.Getenv("REFIT_CHROMIUM"), "chromium"))
	if err != nil && os.Getenv("CI") == "" {
		t.Skipf("install Chromium, or name it in REFIT_CHROMIUM: %v", err)
	}
	options := append(slices.Clone(chromedp.DefaultExecAllocatorOptions[:]), chromedp.ExecPath(path),
		chromedp.DisableGPU, chromedp.WSURLReadTimeout(2*time.Minute),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("disable-quic", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	allocator, stopAllocator := chromedp.NewExecAllocator(context.WithoutCancel(t.Context()), options...)
	ctx, stop := chromedp.NewContext(allocator)
	tab := &Tab{t, ctx}
	var watching sync.WaitGroup
	t.Cleanup(func() { stop(); stopAllocator(); watching.Wait() })
	tab.must(chromedp.Do(ctx, chromedp.EmulateViewport(1280, 900)))
	messages, requests := chromedp.Console(ctx), chromedp.Events(ctx, network.RequestWillBeSent)
	watching.Go(func() {
		for message, err := range messages {
			if err == nil {
				t.Errorf("the page logs %+v", message)
			}
		}
	})
	watching.Go(func() {
		for r, err := range requests {
			if err == nil && !strings.HasPrefix(r.Request.URL, address) && !strings.HasPrefix(r.Request.URL, "data:") {
				t.Errorf("the page asks for %s", r.Request.URL)
			}
		}
	})
	tab.must(chromedp.Do(ctx, chromedp.Navigate(address)))
	return tab
}

func (tab *Tab) must(err error) {
	tab.t.Helper()
	if err != nil {
		tab.t.Fatal(err)
	}
}

// Eval returns the value of a JavaScript expression, as text.
func (tab *Tab) Eval(expression string) string {
	tab.t.Helper()
	value, err := chromedp.Run(tab.ctx, chromedp.Evaluate[string]("String("+expression+")"))
	tab.must(err)
	return value
}

// Shows waits until the element with some id shows each of the texts.
func (tab *Tab) Shows(id string, texts ...string) {
	tab.t.Helper()
	ctx, cancel := context.WithTimeout(tab.t.Context(), labtest.Patience())
	defer cancel()
	for _, text := range texts {
		tab.must(workload.Await(ctx, fmt.Sprintf("#%s to show %q", id, text), func(context.Context) error {
			if shown := tab.Eval(fmt.Sprintf("document.getElementById(%q).innerText", id)); !strings.Contains(shown, text) {
				return fmt.Errorf("it shows %.2000q", shown)
			}
			return nil
		}))
	}
}

// Press types keys.
func (tab *Tab) Press(keys ...string) {
	tab.t.Helper()
	tab.must(chromedp.Do(tab.ctx, chromedp.KeyEvent(strings.Join(keys, ""))))
}

// Prefer tells the page that its user prefers "light" or "dark".
func (tab *Tab) Prefer(scheme string) {
	tab.t.Helper()
	_, err := chromedp.Call(tab.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
	})
	tab.must(err)
}

// Screenshot saves the whole page as a PNG in the folder REFIT_SCREENSHOTS, if that is set.
func (tab *Tab) Screenshot(name string) {
	tab.t.Helper()
	if dir := os.Getenv("REFIT_SCREENSHOTS"); dir != "" {
		tab.Eval("scrollTo(0, 0)")
		picture, err := chromedp.Run(tab.ctx, chromedp.FullScreenshot(100))
		tab.must(cmp.Or(err, os.WriteFile(filepath.Join(dir, name+".png"), picture, 0o644)))
	}
}
