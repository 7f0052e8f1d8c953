package netfilter

import (
	"fmt"
	"net/netip"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"drover/internal/config"
)

// Capture is another program's NAT rule that sends the clients of a port elsewhere.
type Capture struct {
	Family, Table, Chain string
	Number               int    // in the chain, from 1
	Comment              string // may be empty
	To                   string // likewise, if the rule does not state it
}

func (c Capture) String() string {
	text := fmt.Sprintf("the NAT rule %d of the chain %s in the table %s %s", c.Number, c.Chain, c.Family, c.Table)
	if c.Comment != "" {
		text += fmt.Sprintf(" (%q)", c.Comment)
	}
	if c.To != "" {
		text += ", which sends them to " + c.To
	}
	return text
}

// Reach is how many of an endpoint's clients NAT sends elsewhere.
type Reach uint8

// The reaches.
const (
	None    Reach = iota
	Perhaps       // it depends on the client, or on what cannot be read
	All
)

// Lookup follows an outside client's first packet through the rules, as if the IP were on
// this host. The Capture is set only with All. It can take long on a host with many rules.
func (h *HostRules) Lookup(e config.Endpoint) (Capture, Reach) {
	w := walk{host: h, packet: newPacket(e, ""), visited: map[chainName]bool{}}
	for _, c := range h.chainsFor(e, nftables.ChainTypeNAT, nftables.ChainHookPrerouting) {
		w.follow(chainName{*c.Table, c.Name}, true, 0)
		if w.reach == All {
			return w.capture, All
		}
	}
	if h.LegacyNAT {
		w.reach = Perhaps
	}
	return Capture{}, w.reach
}

// walk is one packet's way through the rules.
type walk struct {
	host    *HostRules
	packet  packet
	visited map[chainName]bool // in doubt; a second visit would find nothing new
	capture Capture
	reach   Reach
}

// follow goes through a chain, which surely or perhaps gets the packet. It reports whether
// the packet's way ends there. A rule that lets only some clients off is passed over.
func (w *walk) follow(chain chainName, surely bool, depth int) (ends bool) {
	if depth > maxJumps || !surely && w.visited[chain] {
		return false
	}
	w.visited[chain] = w.visited[chain] || !surely
	rules, err := w.host.rulesOf(chain)
	if err != nil {
		w.reach = Perhaps
	}
	for i, rule := range rules {
		r := w.packet.run(rule)
		sure := surely && r.reach == All
		switch {
		case r.reach == None:
		case r.translates && sure:
			w.capture = Capture{FamilyName(chain.table.Family), chain.table.Name, chain.name, i + 1, r.comment, r.to}
			w.reach = All
			return true
		case r.translates, r.verdictUnknown:
			w.reach = Perhaps
		case r.verdict == nil || r.verdict.Kind == expr.VerdictContinue:
		case r.verdict.Chain != "":
			ended := w.follow(chainName{chain.table, r.verdict.Chain}, sure, depth+1)
			if r.reach == All && (ended || r.verdict.Kind == expr.VerdictGoto) {
				return ended
			}
		case r.reach == All:
			return r.verdict.Kind != expr.VerdictReturn
		case r.unread:
			surely = false
		}
	}
	return false
}

// describeTarget words where a rule sends a packet. Either part may be missing.
func describeTarget(rawIP []byte, port uint16) string {
	ip, _ := netip.AddrFromSlice(rawIP)
	switch named := ip.IsValid() && !ip.Unmap().IsUnspecified(); {
	case named && port != 0:
		return netip.AddrPortFrom(ip.Unmap(), port).String()
	case named:
		return ip.Unmap().String()
	case port != 0:
		return fmt.Sprint("port ", port)
	}
	return ""
}
