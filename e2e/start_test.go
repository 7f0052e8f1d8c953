package e2e

import (
	"slices"
	"testing"
	"time"

	"drover/internal/api"
)

func TestOneNodeOfThreeServesFromAColdStart(t *testing.T) {
	h := prepare(t, plan{config: oneAddress})
	h.backend.Close()
	lone, absent := h.nodes[2], h.nodes[:2]
	for _, n := range absent {
		n.PowerOff()
	}
	lone.start()
	h.holder(front, lone) // with no peer and no backend
	h.serve(h.web, 8080)
	h.servedThrough(lone, h.from(h.client, front))

	unnoticed := h.calm()
	for _, n := range absent {
		n.PowerOn()
		n.start()
	}
	h.settle()
	unnoticed()
}

func TestNodesFindEachOtherOnTheLAN(t *testing.T) {
	h := prepare(t, plan{config: oneAddress, discover: true})
	h.start()
	h.settle()
	old := h.holder(front)
	old.PowerOff()
	next := h.successor(old)

	old.Renumber(42)
	old.PowerOn()
	old.start()
	next.awaitStatus("three nodes, one at its new address", func(s api.Status) bool {
		return len(s.Nodes) == 3 && slices.ContainsFunc(s.Nodes, func(n api.Node) bool {
			return n.Name == old.Name && n.Address == old.IP() && n.State == api.NodeUp
		})
	})
}

func TestNodeWithAnotherSecretIsIgnoredAndReported(t *testing.T) {
	h := prepare(t, plan{config: oneAddress})
	members, outsider := h.nodes[:2], h.nodes[2]
	outsider.install(h.render(oneAddress), "another secret, which is just as long")
	for _, n := range members {
		n.start()
	}
	h.settle(members...)

	unnoticed := h.calm()
	outsider.start()
	h.warns(members[0], outsider.IP().String())
	time.Sleep(aWhile)
	unnoticed()
}

func TestClonesWithOneHostNameWorkAndAreReported(t *testing.T) {
	h := prepare(t, plan{config: oneAddress})
	for _, n := range h.nodes {
		n.SetHostname("clone")
	}
	h.start()
	h.warns(h.nodes[0], "clone")
	old := h.holder(front)
	old.PowerOff()
	h.successor(old)
}

const preferN1 = "addresses: {front: {ip: 198.51.100.100, prefer: [n1]}}"

func TestOccupiedPortOfAFloatingAddressIsSharedWithAWarning(t *testing.T) {
	h := prepare(t, plan{config: preferN1 + webBalancer})
	n1 := h.nodes[0]
	h.serve(n1.Host, 80)
	h.start()
	h.servedThrough(n1, h.from(h.client, front))
	h.spreadOver(h.from(h.client, n1.IP()), "n1")
	h.warns(n1, "share_port")
}

func TestOccupiedPortKeepsANodeOutOfTheElection(t *testing.T) {
	h := prepare(t, plan{config: preferN1 + "\nbalancers: {web: {listen: ':80', backends: ['$WEB']}}"})
	n1, n2 := h.nodes[0], h.nodes[1]
	squatter := h.serve(n1.Host, 80)
	h.start()
	h.successor(n1)
	n2.awaitUnfit(n1, "80")

	squatter.Close()
	h.servedThrough(n1, h.from(h.client, front))
}
