package e2e

import (
	"strings"
	"testing"

	"drover/internal/lab/labtest"
)

func TestReloadChangesBackendsAndLosesNothing(t *testing.T) {
	h := running(t, oneAddress)
	other := h.AddHost("other")
	h.serve(other, 8080)
	client := h.from(h.client, front)

	unnoticed := h.calm()
	for range 3 {
		h.reload(strings.Replace(oneAddress, "$WEB", other.IP().String()+":8080", 1))
		h.spreadOver(client, "other")
		h.reload(oneAddress)
		h.spreadOver(client, "web")
	}
	unnoticed()
}

func TestReloadAddsAndRemovesAnAddress(t *testing.T) {
	h := running(t, oneAddress)
	second := h.LAN.Addr(101)
	unnoticed := h.calm()

	h.reload(`
addresses: {front: 198.51.100.100, second: 198.51.100.101}
balancers:
  web: {listen: ["front:80", "second:80"], backends: ["$WEB"]}
`)
	h.served(h.from(h.client, second))
	h.holder(second)

	h.reload(oneAddress)
	labtest.Eventually(t, "the second address to go", func() bool { return len(h.Holders(second)) == 0 })
	unnoticed()
}

func TestInvalidReloadKeepsTheGoodConfigAndSaysWhy(t *testing.T) {
	h := running(t, oneAddress)
	holder := h.holder(front)
	unnoticed := h.calm()

	h.reload(strings.Replace(oneAddress, "front:80", "frnot:80", 1))
	labtest.Eventually(t, "the log to name the mistake", func() bool { return strings.Contains(holder.log(), "frnot") })
	h.warns(holder, "frnot", "config")

	h.reload(oneAddress + `  more: {listen: "front:81", backends: ["$WEB"]}`)
	h.served(h.fromTo(h.client, front, 81))
	unnoticed()
}
