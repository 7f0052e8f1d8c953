package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"drover/internal/api"
	"drover/internal/lab/labtest"
	"drover/internal/notice"
)

func TestNATThatTakesNoClientsMovesNothing(t *testing.T) {
	for name, load := range map[string]func(*node){
		"masquerading, and DNAT of the host's own connections": func(n *node) {
			n.Nft(`table inet other {
				chain out { type nat hook output priority -100; fib daddr type local tcp dport 80 redirect to :81; }
				chain post { type nat hook postrouting priority srcnat; oif lo masquerade fully-random; }
			}`)
		},
		"masquerading by iptables-legacy": func(n *node) {
			labtest.Need(n.t, "iptables-legacy")
			n.Run("iptables-legacy", "-w", "-t", "nat", "-A", "POSTROUTING", "-s", "127.0.0.0/8", "-j", "MASQUERADE")
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := running(t, dualStack+`dns: {listen: "front:53", zones: {lab.example: {names: {api: front}}}}`)
			old := h.holder(front)
			unnoticed := h.calm()
			for _, n := range h.nodes {
				load(n)
			}
			labtest.Eventually(t, "the self-check to meet the rules", func() bool {
				return strings.Contains(old.Run("nft", "list", "ruleset"), "udp dport 53")
			})
			time.Sleep(aWhile)
			unnoticed()
			for _, n := range h.nodes {
				if i := slices.IndexFunc(n.eventsAbout("front"), func(e api.Event) bool { return e.Kind == notice.AddressUnfit }); i >= 0 {
					t.Errorf("%s: %s", n.Name, n.eventsAbout("front")[i].Message)
				}
			}
			old.stop()
			if tables := old.Run("nft", "list", "tables"); strings.Contains(tables, "drover") {
				t.Errorf("left after the stop:\n%s", tables)
			}
		})
	}
}

func TestNATThatTakesOneNodesClientsMovesTheAddressAndIsNamed(t *testing.T) {
	h := running(t, oneAddress)
	old := h.holder(front)
	// The self-check does not pass this chain.
	old.Run("iptables-nft", "-t", "nat", "-A", "PREROUTING", "-p", "tcp", "--dport", "80", "-j", "REDIRECT", "--to-ports", "81")
	next := h.successor(old)
	const rule = "rule 1 of the chain PREROUTING in the table ip nat, which sends them to port 81"
	h.warns(next, fmt.Sprintf("port-captured tcp clients of %s:80 are taken by the NAT %s", front, rule))
	if found := causes(next.diagnose("")); !slices.ContainsFunc(found, func(f api.Finding) bool {
		return f.Code == "port-captured" && slices.Equal(f.Nodes, []string{old.Name}) && strings.Contains(f.Message, rule)
	}) {
		t.Errorf("the doctor found %+v", found)
	}
}

func TestNATThatTakesOneNodesUDPClientsMovesTheAddress(t *testing.T) {
	h := running(t, oneAddress+`
  flows: {listen: "front:2055", mode: udp, backends: [$WEB]}`)
	old := h.holder(front)
	old.Run("iptables-nft", "-t", "nat", "-A", "PREROUTING", "-p", "udp", "--dport", "2055", "-j", "REDIRECT", "--to-ports", "81")
	h.warns(h.successor(old), fmt.Sprintf("port-captured udp clients of %s:2055", front))
}

func TestAnotherProgramThatAnswersBehindLegacyNATIsToldApart(t *testing.T) {
	labtest.Need(t, "iptables-legacy")
	h := running(t, oneAddress)
	old := h.holder(front)
	h.serve(old.Host, 81)
	old.Run("sh", "-ec", `iptables-legacy -w -t nat -A POSTROUTING -s 127.0.0.0/8 -j MASQUERADE
		for chain in PREROUTING OUTPUT; do iptables-legacy -w -t nat -A $chain -p tcp --dport 80 -j REDIRECT --to-ports 81; done`)
	h.successor(old)
	if !slices.ContainsFunc(old.eventsAbout("front"), func(e api.Event) bool { return strings.Contains(e.Message, "iptables-legacy-save") }) {
		t.Errorf("its events are %+v", old.eventsAbout("front"))
	}
}
