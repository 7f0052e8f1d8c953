package e2e

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"drover/internal/lab/labtest"
	"drover/internal/lab/traffic"
)

// A browser is Chromium, in the tests' own network. That has only loopback, and
// one port there leads to an address in the lab.
type browser struct {
	t   *testing.T
	ctx context.Context
	url string
}

// browse opens the page. The test fails if a script does, or if the page's policy
// refuses anything.
func (h *herd) browse(to netip.AddrPort) *browser {
	t := h.t
	labtest.Need(t, "chromium")
	door, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { door.Close() })
	go traffic.Relay(door, h.client.Host, to)

	ctx, stop := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath("chromium"), chromedp.IgnoreCertErrors, chromedp.DisableGPU, chromedp.StartTimeout(servicePatience),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.WindowSize(1360, 900))...)
	ctx, _ = chromedp.NewContext(ctx) // it ends with its allocator
	must(t, chromedp.Do(ctx))
	b := &browser{t, ctx, "https://" + door.Addr().String()}
	var listening sync.WaitGroup
	messages := chromedp.Console(ctx)
	listening.Go(func() {
		for m, err := range messages {
			// Refusals and outages are part of the stories.
			if err == nil && (m.Type == chromedp.ConsoleException || m.Type == chromedp.ConsoleError && !strings.Contains(m.URL, "/v1/")) {
				t.Errorf("the page's console: %s (%s)", m.Text, m.URL)
			}
		}
	})
	t.Cleanup(func() {
		stop()
		listening.Wait()
	})
	b.do(chromedp.Navigate(b.url))
	return b
}

func perform[T any](b *browser, action chromedp.Action[T]) T {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, 2*labtest.Patience)
	defer cancel()
	result, err := chromedp.Run(ctx, action)
	must(b.t, err)
	return result
}

func (b *browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	perform(b, chromedp.Steps(steps...))
}

// eval returns the value of a JavaScript expression, as text.
func (b *browser) eval(format string, args ...any) string {
	b.t.Helper()
	return perform(b, chromedp.Evaluate[string]("(async () => String("+fmt.Sprintf(format, args...)+"))()", chromedp.EvalAwaitPromise))
}

// sees waits until what is visible of an element has these words.
func (b *browser) sees(selector string, words ...string) {
	b.t.Helper()
	var text string
	for deadline := time.Now().Add(2 * labtest.Patience); time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
		text = b.eval(`[...document.querySelectorAll(%q)].filter((e) => e.checkVisibility()).map((e) => e.innerText).join(' ').replace(/\s+/g, ' ')`, selector)
		if hasAll(text, words) {
			return
		}
	}
	b.t.Fatalf("%s shows %q; want %q", selector, text, words)
}

func (b *browser) click(selector string) {
	b.t.Helper()
	b.do(chromedp.Click(chromedp.CSS(selector), chromedp.NodeVisible))
}

func (b *browser) press(keys string) { b.t.Helper(); b.do(chromedp.KeyEvent(keys)) }

// focused returns the name by which a screen reader calls the focused control.
func (b *browser) focused() string {
	b.t.Helper()
	return b.eval("document.activeElement.ariaLabel ?? document.activeElement.innerText")
}

// tabTo presses Tab until the control with this name has the focus.
func (b *browser) tabTo(name string) {
	b.t.Helper()
	for range 60 {
		b.press(kb.Tab)
		if b.focused() == name {
			return
		}
	}
	b.t.Fatalf("the Tab key does not reach %q", name)
}

// login fills in the form, by keyboard.
func (b *browser) login(user, password string) {
	b.t.Helper()
	b.sees("#login", "Log in")
	b.eval("document.getElementById('login').reset()")
	b.do(chromedp.Focus(chromedp.CSS("[name=user]")))
	b.press(user + kb.Tab + password + kb.Enter)
}

// shoot keeps a picture in the folder that SCREENSHOTS names, if it does.
func (b *browser) shoot(name string) {
	if dir := os.Getenv("SCREENSHOTS"); dir != "" {
		must(b.t, os.WriteFile(filepath.Join(dir, name+".png"), perform(b, chromedp.FullScreenshot(100)), 0o644))
	}
}
