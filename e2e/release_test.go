package e2e

import "testing"

func TestClusterOfThePreviousReleaseUpgrades(t *testing.T) {
	h := prepare(t, plan{config: oneAddress, previous: true})
	h.start()
	h.settle()
	unnoticed := h.calm()
	for _, n := range h.nodes {
		n.upgrade()
		h.settle()
	}
	unnoticed()
}
