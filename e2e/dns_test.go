package e2e

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"drover/internal/lab/labtest"
)

// nameServer forwards to the host "web", where resolver starts a server.
const nameServer = `
addresses: {front: {ip: [198.51.100.100, "2001:db8::100"]}}
dns:
  listen: front:53
  zones:
    lab.example:
      names: {api: front, "*.apps": front}
  forward: {.: "$WEB"}
`

func TestDigKeepsWorkingAcrossAPowerOff(t *testing.T) {
	h := running(t, nameServer)
	old := h.holder(front)
	h.awaitDig(h.client, front, old.IP().String(), old.Name+".lab.example")
	h.awaitDig(h.client, front6, "198.51.100.100", "a.apps.lab.example")

	old.PowerOff()
	// Each is one run, which repeats its query as any resolver does.
	for _, at := range []netip.Addr{front, front6} {
		for _, transport := range []string{"+notcp", "+tcp"} {
			if got := h.dig(h.client, at, "+short", "+tries=20", transport, "api.lab.example"); !strings.HasSuffix(got, "198.51.100.100") {
				t.Errorf("dig @%s %s: %s", at, transport, got)
			}
		}
	}

	// The node comes back with another lease, and its records follow.
	old.Renumber(77)
	old.PowerOn()
	old.start()
	h.awaitDig(h.client, front, "198.51.100.77", old.Name+".lab.example")
	h.awaitDig(h.client, front, old.Name+".lab.example.", "-x", "198.51.100.77")
}

func TestPlannedMovesLoseNoQuery(t *testing.T) {
	h := running(t, nameServer)
	h.resolver()
	first, second, third := h.roles()
	noneLost := h.query(front, front6)
	for _, to := range []*node{second, third, first} {
		h.move(to)
		h.holder(front6, to)
		if got := h.dig(h.client, front, "+short", "+timeout=20", "api.lab.example"); got != "198.51.100.100" {
			t.Errorf("dig after the move to %s: %s", to, got)
		}
	}
	noneLost()
}

func TestReloadsAndUpgradesLoseNoQuery(t *testing.T) {
	withFile := strings.Replace(nameServer, "  zones:\n", "  zones:\n    old.example: {file: ../old.zone}\n", 1)
	h := prepare(t, plan{config: nameServer, size: 1})
	n := h.nodes[0]
	n.replaceBinary(binary())
	n.drover.Binary = n.installed()
	n.start()
	n.drover.Binary = binary()
	h.settle()
	h.resolver()
	noneLost := h.query(front, front6)

	h.write("old.zone", "$INCLUDE hosts\n")
	for i, listen := range []string{"front:53", `":53"`, "front:53"} {
		h.write("hosts", fmt.Sprintf("printer A 192.0.2.%d\n", i))
		h.reload(strings.Replace(withFile, "front:53", listen, 1))
		h.awaitDig(h.client, front, fmt.Sprint("192.0.2.", i), "printer.old.example")
	}

	h.write("hosts", "printer A 192.0.2.9\nscanner A 192.0.2.256\n")
	h.reload(withFile)
	h.warns(n, "hosts:2")
	for range 2 {
		n.replaceBinary(binary())
		n.cli("upgrade")
		labtest.Eventually(t, "the old worker to end", func() bool {
			return !slices.ContainsFunc(n.workers(), func(pid int) bool { return !n.runsInstalled(pid) })
		})
	}
	h.awaitDig(h.client, front, "192.0.2.2", "printer.old.example")
	noneLost()
}

// dig ignores a reply from another address than the one that it asked.
func TestWildcardListenerRepliesFromTheAddressAsked(t *testing.T) {
	for name, c := range map[string]struct {
		listen string
		stub   bool
	}{"dual stack": {":53", false}, "IPv4": {"0.0.0.0:53", false}, "beside a stub": {":53", true}} {
		t.Run(name, func(t *testing.T) {
			h := prepare(t, plan{config: strings.Replace(nameServer, "front:53", `"`+c.listen+`"`, 1), size: 2})
			for _, n := range h.nodes {
				if c.stub { // as systemd-resolved has it
					n.ListenPacket("udp", "127.0.0.53:53")
					n.Listen("tcp", "127.0.0.53:53")
				}
			}
			h.resolver()
			h.start()
			for _, w := range h.settle().Warnings {
				if w.Code.String() == "listen-failed" {
					t.Error(w.Message)
				}
			}
			next := h.except(h.holder(front))[0]
			next.AddAddress("198.51.100.77/24")
			addresses := []netip.Addr{front, next.IP(), h.LAN.Addr(77)}
			if c.listen == ":53" {
				addresses = append(addresses, front6, next.IP6())
			}
			for range 2 {
				for _, at := range addresses {
					h.awaitDig(h.client, at, "198.51.100.100", "api.lab.example")
					h.awaitDig(h.client, at, "198.51.100.100", "+tcp", "api.lab.example")
					h.awaitDig(h.client, at, outsideIP, "slow.example")
				}
				h.move(next)
			}
		})
	}
}

func TestTakenDNSPortIsNamedAndBalancingGoesOn(t *testing.T) {
	h := prepare(t, plan{config: nameServer + webBalancer, size: 1})
	n := h.nodes[0]
	other := n.ListenPacket("udp4", ":53")
	n.start()
	h.warns(n, "cannot listen on 198.51.100.100:53")
	h.served(h.from(h.client, front))
	must(t, other.Close())
	h.awaitDig(h.client, front, "198.51.100.100", "api.lab.example")
}

func TestHolderWhoseUDPQueriesGoAstrayGivesWay(t *testing.T) {
	h := running(t, nameServer)
	unmoved := h.pin()
	time.Sleep(aWhile)
	unmoved()
	old := h.holder(front)
	old.Nft("table inet stray { chain input { type filter hook input priority 0; udp dport 53 drop; }; }")
	h.holder(front, h.except(old)...)
	old.awaitUnfit(old, "UDP queries")
	h.awaitDig(h.client, front, "198.51.100.100", "api.lab.example")
}

func TestForwardingIsForNeighboursOnly(t *testing.T) {
	h := prepare(t, plan{config: nameServer, size: 1})
	remote, _ := h.remote()
	h.resolver()
	h.start()
	for _, at := range []netip.Addr{front, front6} {
		h.awaitDig(h.client, at, outsideIP, "example.org") // by its subnet, which is not a private one
		h.awaitDig(remote, at, "198.51.100.100", "api.lab.example")
		if got := h.dig(remote, at, "+timeout=20", "example.org"); !strings.Contains(got, "status: REFUSED") {
			t.Errorf("a stranger gets:\n%s", got)
		}
	}
}

func TestNeighboursInAPublicSubnetMayNotForward(t *testing.T) {
	h := prepare(t, plan{size: 1, config: strings.Replace(nameServer, "front:53", `":53"`, 1)})
	n := h.nodes[0]
	n.AddAddress("192.88.99.11/24")
	n.AddAddress("2002::11/64")
	h.client.AddAddress("192.88.99.13/24")
	h.client.AddAddress("2002::13/64")
	h.resolver()
	n.start()
	for _, at := range []netip.Addr{netip.MustParseAddr("192.88.99.11"), netip.MustParseAddr("2002::11")} {
		h.awaitDig(n.Host, at, outsideIP, "example.org")
		h.awaitDig(h.client, at, front.String(), "api.lab.example")
		says(t, h.dig(h.client, at, "+timeout=20", "example.org"), "status: REFUSED")
	}
}

func TestForwardingLoopIsNamed(t *testing.T) {
	for name, upstream := range map[string]string{"floating address": "198.51.100.100", "peers": "[198.51.100.11, 198.51.100.12]"} {
		t.Run(name, func(t *testing.T) {
			h := prepare(t, plan{config: strings.NewReplacer(`"$WEB"`, upstream, "front:53", `":53"`).Replace(nameServer), size: 2})
			h.start()
			h.settle()
			for _, n := range h.nodes {
				if got := h.dig(h.client, n.IP(), "+timeout=20", "example.org"); !strings.Contains(got, "status: SERVFAIL") {
					t.Errorf("%s answers:\n%s", n, got)
				}
			}
			h.warns(h.holder(front), "forwarding loop")
			h.awaitDig(h.client, front, "198.51.100.100", "api.lab.example")
		})
	}
}

func TestBINDCopiesAZone(t *testing.T) {
	h := prepare(t, plan{config: strings.Replace(nameServer, "      names:", "      transfer: 198.51.100.0/24\n      names:", 1), size: 1})
	h.start()
	h.awaitDig(h.client, front, h.nodes[0].IP().String(), "n1.lab.example")
	h.write("named.conf", fmt.Sprintf(`controls {};
options { directory %q; pid-file none; session-keyfile none; recursion no; dnssec-validation no; notify no; };
zone "lab.example" { type secondary; primaries { %s; }; };
`, h.web.Dir(), front))
	h.web.Start("named", "-g", "-n", "1", "-c", h.Dir()+"/named.conf")
	h.awaitDig(h.client, h.web.IP(), "198.51.100.100", "a.apps.lab.example")
	h.awaitDig(h.client, h.web.IP(), h.nodes[0].IP().String(), "n1.lab.example")
}

func TestLargeZoneTravelsAsARevision(t *testing.T) {
	h := stored(t, plan{config: nameServer})
	var zone strings.Builder
	for i, random := 0, rand.New(rand.NewPCG(1, 2)); i < 100_000; i++ { // names that compress badly
		fmt.Fprintf(&zone, "h%x A 10.%d.%d.%d\n", random.Uint64(), i>>16, i>>8&255, i&255)
	}
	h.write("big.zone", zone.String()+"last A 192.0.2.1\n")
	big := strings.NewReplacer("  zones:\n", "  zones:\n    big.example: {file: big.zone}\n", "front:53", `":53"`).Replace(nameServer)
	says(t, h.nodes[0].cli("apply", h.file(h.render(big))), "made revision 2")
	for _, n := range h.nodes { // none has the file beside its config
		h.awaitDig(h.client, n.IP(), "192.0.2.1", "last.big.example")
	}
}
