//go:build slow

// Package browsertest drives pages in a headless Chromium.
package browsertest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
)

// Chromium starts a browser, and returns a function that opens a page in a new window with its own cookies. An
// exception in a script, or a violation of the content security policy, fails the test. env has additional
// environment variables for the browser, such as TZ=Asia/Kolkata.
func Chromium(t *testing.T, env ...string) func(url string, width, height int64) *Tab {
	path, err := exec.LookPath("chromium")
	if err != nil {
		t.Fatalf(`%v; run "scripts/setup chromium"`, err)
	}
	options := append(slices.Clone(chromedp.DefaultExecAllocatorOptions[:]),
		chromedp.ExecPath(path), chromedp.Env(env...), chromedp.DisableGPU, chromedp.StartTimeout(time.Minute),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0),
		// The pages may reach only the test's own server.
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	allocator, stopAllocator := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(stopAllocator)
	browser, stop := chromedp.NewContext(allocator)
	t.Cleanup(stop)
	if err := chromedp.Do(browser); err != nil {
		t.Fatal(err)
	}
	return func(url string, width, height int64) *Tab {
		opened := newTab(t, browser, chromedp.WithNewBrowserContext())
		opened.Do(chromedp.EmulateViewport(width, height), chromedp.Navigate(url))
		return opened
	}
}

// newTab opens a window of its own, because a page in a background tab is hidden.
func newTab(t *testing.T, parent context.Context, options ...chromedp.ContextOption) *Tab {
	ctx, closeTab := chromedp.NewContext(parent, append(options, chromedp.WithNewWindow(true))...)
	console, ended := chromedp.Console(ctx), make(chan struct{})
	t.Cleanup(func() { closeTab(); <-ended })
	go func() {
		defer close(ended)
		for m, err := range console {
			if err != nil {
				return
			}
			if m.Type == chromedp.ConsoleException || m.Source == "security" {
				t.Errorf("%s:%d: %s", m.URL, m.Line+1, m.Text)
			}
		}
	}()
	return &Tab{t, ctx}
}

// Tab is an open page. Its methods wait up to a minute, and then fail the test.
type Tab struct {
	t   *testing.T
	ctx context.Context
}

// Do runs the steps in order.
func (b *Tab) Do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, time.Minute)
	defer cancel()
	if err := chromedp.Do(ctx, steps...); err != nil {
		b.fail(err)
	}
}

// NewWindow opens an empty window that shares b's cookies.
func (b *Tab) NewWindow(width, height int64) *Tab {
	b.t.Helper()
	opened := newTab(b.t, b.ctx)
	opened.Do(chromedp.EmulateViewport(width, height))
	return opened
}

// Open goes to a URL.
func (b *Tab) Open(url string) {
	b.t.Helper()
	b.Do(chromedp.Navigate(url))
}

// Text returns the text of the first element that the selector matches, once there is one.
func (b *Tab) Text(selector string) string {
	b.t.Helper()
	b.Shows(selector, "")
	text, err := chromedp.Run(b.ctx, chromedp.Evaluate[string](fmt.Sprintf(`document.querySelector(%q).textContent`, selector)))
	if err != nil {
		b.fail(err)
	}
	return text
}

// Click clicks the first element that the selector matches.
func (b *Tab) Click(selector string) {
	b.t.Helper()
	b.Do(onCurrentElement(chromedp.Click(chromedp.CSS(selector))))
}

// Types types text into a field; "\r" is the Enter key.
func (b *Tab) Types(selector, text string) {
	b.t.Helper()
	b.Do(onCurrentElement(chromedp.WaitEnabled(chromedp.CSS(selector))), onCurrentElement(chromedp.SendKeys(chromedp.CSS(selector), text)))
}

// onCurrentElement repeats a step if a page load or a refresh replaces its element just after the step has found it.
// Chromium then reports an error about the node, before any click or key is sent.
func onCurrentElement(step chromedp.Action[chromedp.Void]) chromedp.Action[chromedp.Void] {
	return chromedp.Func(func(ctx context.Context, target *chromedp.Target) error {
		for {
			_, err := step(ctx, target)
			if err == nil || ctx.Err() != nil {
				return err
			}
			if !errors.Is(err, chromedp.ErrInvalidDimensions) && !strings.Contains(strings.ToLower(err.Error()), "node") {
				return err
			}
			time.Sleep(50 * time.Millisecond)
		}
	})
}

// Until waits until a JavaScript expression is true, or is a promise of true. It keeps waiting across page loads.
func (b *Tab) Until(expression string) {
	b.t.Helper()
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		truth := chromedp.Evaluate[bool]("Promise.resolve("+expression+").then(Boolean)", chromedp.EvalAwaitPromise)
		if met, err := chromedp.Run(b.ctx, truth); met && err == nil {
			return
		}
	}
	b.fail(fmt.Errorf("%s stays false", expression))
}

func (b *Tab) fail(err error) {
	b.t.Helper()
	text, _ := chromedp.Run(b.ctx, chromedp.Evaluate[string](`document.body.innerText`))
	b.t.Fatalf("%v; the page says:\n%s", err, text)
}

// Shows waits for a visible element with the text.
func (b *Tab) Shows(selector, text string) {
	b.t.Helper()
	b.Until(fmt.Sprintf(`[...document.querySelectorAll(%q)].some((e) => e.checkVisibility() && e.textContent.includes(%q))`, selector, text))
}
