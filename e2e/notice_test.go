package e2e

import (
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"drover/internal/api"
	"drover/internal/notice"
)

// One node cannot run the second replica, which is why the service is at risk.
func TestACauseHidesItsSymptomUntilItIsGone(t *testing.T) {
	h := prepare(t, plan{size: 1, config: withUsers(t, oneAddress+`
services: {app: {replicas: 2, max_per: {node: 1}, command: [sleep, "600"]}}
dashboard: {listen: "front:9090", users: `+bothUsers+`}
metrics: {listen: ":9640"}
`)})
	h.start()
	n := h.nodes[0]
	n.awaitStatus("a hidden symptom", func(s api.Status) bool {
		return slices.ContainsFunc(s.Warnings, func(w api.Warning) bool {
			return w.Code == notice.ServiceAtRisk && w.HiddenBy == notice.ServiceDegraded
		})
	})
	const causeRemedy, symptomRemedy = "has the reason for every start", "Add replicas or nodes"
	shows := func(where, text, remedy, absent string) {
		t.Helper()
		if strings.Count(text, remedy) != 1 || strings.Contains(text, absent) {
			t.Errorf("%s must say %q once, and not %q:\n%s", where, remedy, absent, text)
		}
	}
	shows("status", n.cli("status"), causeRemedy, "service-at-risk")
	h.awaitPage(urlOf("http", n.IP(), 9640)+"/metrics", http.StatusOK, `{code="service-degraded"} 1`, `{code="service-at-risk"} 1`)
	h.awaitPage(urlOf("https", front, 9090)+"/healthz", http.StatusOK)
	b := h.browse(netip.AddrPortFrom(front, 9090))
	b.login("bob", bobsPassword)
	b.sees("#warnings", "service-degraded")
	shows("the dashboard", b.eval("document.querySelector('#warnings').textContent"), causeRemedy, "service-at-risk")
	b.sees("#events li:has(.mark.good)", "address taken")

	n.cli("scale", "app", "1")
	b.sees("#warnings", "service-at-risk", symptomRemedy)
	shows("status", n.cli("status"), symptomRemedy, "service-degraded")
}
