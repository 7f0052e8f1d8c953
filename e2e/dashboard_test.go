package e2e

import (
	"net/http"
	"net/netip"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"drover/internal/lab/labtest"
)

// markup is a user's text that a careless page would run.
const markup = `<img src=x onerror=alert(1)></pre><b>bold</b>`

func TestDashboardInABrowser(t *testing.T) {
	h := prepare(t, plan{config: withUsers(t, oneAddress+`
labels: {n1: {zone: a}, n2: {zone: b}}
services:
  app: {replicas: all, command: [sh, -c, 'echo "`+markup+`"; exec sleep 600']}
jobs: {chore: {schedule: "@every 10s", command: [/bin/true]}}
kubernetes: {kubeconfig: not-there-yet}
dashboard: {listen: "front:9090", users: `+bothUsers+`}
`)})
	h.nodes[2].drover.Flags = []string{"--label", "zone=" + markup}
	h.start()
	h.awaitPage(urlOf("https", front, 9090)+"/healthz", http.StatusOK)
	b := h.browse(netip.AddrPortFrom(front, 9090))
	b.login("bob", "a guess")
	b.sees("#login", "Wrong user or password")
	b.shoot("login")
	h.awaitSpread("app", "1/1/1")
	h.settle()
	holder, standby, _ := h.roles()

	// Someone who may only look.
	b.login("bob", bobsPassword)
	b.sees("#summary", "3 of 3", "Quorum", "survives 1 failure")
	b.sees("#addresses td.holder", holder.Name)
	b.sees("#addresses td.standbys", standby.Name)
	b.sees("#balancers", h.web.IP().String(), "up for", "tcp passed")
	b.sees("#kubernetes", "no node follows the API")
	b.sees("#jobs", "chore", "@every 10s", "succeeded")
	b.sees("#events", "address taken front", "no node held it")
	if buttons := b.eval("document.querySelectorAll('.actions button').length"); buttons != "0" {
		t.Errorf("a read-only user is offered %s actions", buttons)
	}
	labtest.Eventually(t, "a graph that leaves the floor", func() bool {
		h.served(h.from(h.client, front))
		return b.eval(`/,2\.0/.test(document.querySelector('td.rate .line')?.getAttribute('d'))`) == "true"
	})

	// whatif, by keyboard and by mouse.
	b.tabTo("What if " + holder.Name + " fails?")
	b.press(kb.Enter)
	b.sees("dialog", "Address front moves from "+holder.Name, "keeps its quorum, with 2 of 3 voters", "keeps 2 of its 3 ready replicas")
	b.shoot("whatif")
	b.press(kb.Escape)
	h.move(standby)
	b.sees("#addresses td.holder", standby.Name)
	if got := b.focused(); got != "What if "+holder.Name+" fails?" {
		t.Errorf("after a dialog and an update, the focus is on %.80q", got)
	}
	b.click(`#replicas [aria-label="What if all of zone=b fails?"]`)
	b.sees("dialog", "Without n2:")
	b.press(kb.Escape)

	// Labels and logs stay text.
	b.sees("#replicas", markup)
	b.click(`#replicas [aria-label^="app-0"]`)
	b.sees("dialog .log", markup)
	if made := b.eval(`[...document.querySelectorAll('img[src=x], b')].some((e) => e.src || e.innerText === 'bold')`); made != "false" {
		t.Error("a user's text became markup")
	}
	b.press(kb.Escape)

	looks(b)

	b.click("#logout")
	b.sees("#login", "Log in")
	if status := b.eval("(await fetch('v1/status')).status"); status != "401" {
		t.Errorf("after the logout, the API answers %s", status)
	}

	// An admin.
	b.login("alice", alicesPassword)
	b.sees("#who", "alice · admin")
	if status := b.eval(`(await fetch('v1/move', {method: 'POST', body: '{"address": "front"}'})).status`); status != "403" {
		t.Errorf("with the cookie and no CSRF token, the API answers %s", status)
	}
	b.click(`[aria-label="Move front"]`)
	b.eval("document.getElementById('target').value = %q", holder.Name)
	b.click("#confirm")
	b.sees("#toast", "front moved from "+standby.Name+" to "+holder.Name)
	h.holder(front, holder)
	b.click(`[aria-label="Drain ` + standby.Name + `"]`)
	b.click("#confirm")
	b.sees("#events", "node drained "+standby.Name)
	b.click(`[aria-label="Resume ` + standby.Name + `"]`)
	b.click("#confirm")
	b.sees("#toast", "takes part again")
	b.click(`#balancers [aria-label^="Drain"]`)
	b.click("#confirm")
	b.sees("#balancers", "drained", "by an operator")

	// The node that serves the page dies, and the page goes on with no new login.
	b.sees("#source", "live from "+holder.Name)
	holder.PowerOff()
	b.sees("#source", "live from "+h.holder(front, h.except(holder)...).Name)
	b.sees("#summary", "2 of 3 up", holder.Name+" is down")
	b.sees("#nodes", "down")
	b.shoot("trouble")

	// With no node left, it says that what it shows is old.
	for _, n := range h.except(holder) {
		n.kill()
	}
	b.sees("#stale", "This is how things were at")
	b.shoot("stale")
}

// looks goes through the themes, and the size of a phone.
func looks(b *browser) {
	const background = "getComputedStyle(document.body).backgroundColor"
	b.click("#theme")
	b.sees("#theme", "light")
	light := b.eval(background)
	b.shoot("light")
	b.click("#theme")
	b.sees("#theme", "dark")
	if dark := b.eval(background); dark == light {
		b.t.Errorf("both themes have the background %s", dark)
	}
	b.shoot("dark")
	b.do(chromedp.EmulateViewport(360, 740))
	if width := b.eval("document.documentElement.scrollWidth <= innerWidth || document.documentElement.scrollWidth"); width != "true" {
		b.t.Errorf("on a phone of 360 pixels, the page is %s wide", width)
	}
	b.shoot("phone")
	b.do(chromedp.EmulateViewport(1360, 900))
	if outside := b.eval("performance.getEntriesByType('resource').map((r) => r.name).filter((url) => !url.startsWith(location.origin))"); outside != "" {
		b.t.Errorf("the page loads %s", outside)
	}
}
