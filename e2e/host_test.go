package e2e

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"drover/internal/lab"
	"drover/internal/lab/labtest"
)

// startVia starts the node through a shell script, in which $0 is drover.
func (n *node) startVia(script string) {
	n.t.Helper()
	source := filepath.Join(n.Dir(), "wrapper")
	must(n.t, os.WriteFile(source, []byte("#!/bin/sh\n"+strings.ReplaceAll(script, "$0", binary())+"\n"), 0o644))
	n.replaceBinary(source)
	n.drover.Binary = n.installed()
	n.start()
	n.drover.Binary = binary()
}

func TestAddressLeavesAHolderWhoseSecondLinkFails(t *testing.T) {
	ip := netip.MustParseAddr("203.0.113.100")
	h := prepare(t, plan{config: strings.Replace(oneAddress, front.String(), ip.String(), 1)})
	far := h.AddLAN("203.0.113.0/24", "2001:db8:1::/64")
	links := map[string]*lab.Interface{}
	for _, n := range h.nodes {
		links[n.Name] = n.Connect(far)
	}
	client := h.from(h.AddHostOn(far, "outside"), ip)
	h.start()
	old := h.settle().Addresses[0].Holder
	h.served(client)
	must(t, links[old].Unplug())
	labtest.Eventually(t, "another holder", func() bool {
		holders := h.Holders(ip)
		return len(holders) == 1 && holders[0].Name != old
	})
	h.served(client)
}

func TestMomentWithoutACarrierBreaksNothing(t *testing.T) {
	h := prepare(t, plan{config: oneAddress, size: 1})
	h.start()
	only := h.holder(front)
	noneBroke := h.hold(h.from(h.client, front))
	only.Unplug()
	only.awaitRelease(front)
	only.Plug()
	h.holder(front, only)
	time.Sleep(aWhile)
	noneBroke()
}

func TestNodeWithoutTheCapabilityStaysOutAndSaysWhy(t *testing.T) {
	labtest.Need(t, "setpriv")
	h := prepare(t, plan{config: preferN1 + webBalancer})
	n1, n2, n3 := h.nodes[0], h.nodes[1], h.nodes[2]
	n1.startVia(`exec setpriv --bounding-set -net_admin --inh-caps -net_admin --ambient-caps -net_admin $0 "$@"`)
	n2.start()
	n3.start()
	h.successor(n1)
	n2.awaitUnfit(n1, "CAP_NET_ADMIN")
}

func TestNodeServesFromAReadOnlyDataFolder(t *testing.T) {
	h := prepare(t, plan{config: preferN1 + webBalancer, size: 2})
	n1, n2 := h.nodes[0], h.nodes[1]
	h.start()
	h.settle()
	n1.stop()
	n1.startVia(fmt.Sprintf(`exec unshare --mount sh -c 'mount --bind -o ro %[1]s %[1]s && exec $0 "$@"' sh "$@"`, n1.drover.DataDir()))
	h.servedThrough(n1, h.from(h.client, front))
	h.warns(n2, "data-folder")
}

func TestSquatterOnTheSelfChecksPortCostsNoWorker(t *testing.T) {
	h := prepare(t, plan{config: oneAddress, size: 1})
	only := h.nodes[0]
	only.Listen("tcp", ":7640")
	only.start()
	h.warns(only, "self-check-blocked")
	noneLost := h.load(h.from(h.client, front))
	time.Sleep(2 * aWhile)
	noneLost()
}

func TestHostsWithOnlyIPv6(t *testing.T) {
	h := prepare(t, plan{config: oneAddress})
	config := h.render(`addresses: {front: "2001:db8::100"}` + strings.Replace(webBalancer, "$WEB", "$WEB6", 1))
	for _, n := range h.nodes {
		config = strings.Replace(config, n.IP().String(), `"`+n.IP6().String()+`"`, 1)
	}
	for _, n := range h.nodes {
		must(t, n.drover.Configure(config))
		n.RemoveAddress(n.IP())
	}
	h.start()
	h.settle()
	next, client := h.except(h.holder(front6))[0], h.from(h.client, front6)
	noneLost := h.load(client)
	next.cli("move", "front", next.Name)
	noneLost()
	next.PowerOff()
	h.servedThrough(h.holder(front6, h.except(next)...), client)
}
