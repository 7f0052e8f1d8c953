package e2e

import (
	"strings"
	"testing"
	"time"

	"drover/internal/api"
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

// noStore makes each node take a config only when it is told to.
const noStore = "store: {where: {role: nobody}}"

func TestAddressKeepsItsHolderWhileItsNameAndIPsChange(t *testing.T) {
	h := prepare(t, plan{config: oneAddress + noStore})
	h.start()
	h.settle()
	holder, standby, third := h.roles()
	unnoticed := h.calm()
	for _, step := range []struct {
		name, ips string
		order     []*node
	}{
		{"front", "198.51.100.99, 198.51.100.100", []*node{standby, holder, third}},
		{"other", "198.51.100.99, 198.51.100.100", []*node{holder, third, standby}},
	} {
		config := strings.ReplaceAll("addresses: {front: {ip: ["+step.ips+"]}}"+webBalancer, "front", step.name)
		for _, n := range step.order {
			must(t, n.drover.Reload(h.render(config+noStore)))
			n.awaitStatus("the new config", func(s api.Status) bool { return s.Addresses[0].Name == step.name && len(s.Addresses[0].IPs) == 2 })
			time.Sleep(aWhile / 3)
		}
	}
	third.stop()
	third.start() // it would choose the lowest IP's key
	h.settle()
	time.Sleep(aWhile)
	unnoticed()
}

func TestAddressKeepsItsHolderWhenItsLowestIPIsRemoved(t *testing.T) {
	h := running(t, "addresses: {front: {ip: [198.51.100.99, 198.51.100.100]}}"+webBalancer+noStore)
	holder, standby, third := h.roles()
	unnoticed := h.calm()
	for _, n := range []*node{standby, holder, third} {
		must(t, n.drover.Reload(h.render(oneAddress+noStore)))
		n.awaitStatus("the new config", func(s api.Status) bool { return len(s.Addresses[0].IPs) == 1 })
		time.Sleep(aWhile / 3)
	}
	unnoticed()
	holder.awaitRelease(front.Prev())
	holder.PowerOff()
	h.successor(holder)
}

func TestWideningAListenerMovesNothing(t *testing.T) {
	h := running(t, oneAddress)
	holder := h.holder(front)
	unmoved, noneBroke := h.pin(), h.hold(h.from(h.client, front))
	h.reload(strings.Replace(oneAddress, "front:80", ":80", 1))
	h.served(h.from(h.client, holder.IP()))
	time.Sleep(aWhile)
	noneBroke()
	unmoved()
}
