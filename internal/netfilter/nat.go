package netfilter

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"drover/internal/config"
)

// maxJumps is the depth of the kernel's jump stack.
const maxJumps = 16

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

// NAT is other programs' NAT rules, as of one moment. It reads those of nftables and
// iptables-nft, as far as they are asked about. It is not safe for concurrent use.
type NAT struct {
	// Legacy says that iptables-legacy has a nat table, whose rules are not read.
	Legacy     bool
	generation uint32
	hooked     []*nftables.Chain // by priority
	rules      map[chainName][]*nftables.Rule
}

type chainName struct {
	table nftables.Table
	name  string
}

// ReadNAT finds the chains that do NAT.
func ReadNAT() (*NAT, error) {
	n := &NAT{Legacy: hasLegacyNAT(), generation: generation(), rules: map[chainName][]*nftables.Rule{}}
	chains, err := new(nftables.Conn).ListChains()
	if err != nil {
		return nil, fmt.Errorf("listing nftables chains: %w", err)
	}
	tables, err := new(nftables.Conn).ListTables()
	if err != nil {
		return nil, fmt.Errorf("listing nftables tables: %w", err)
	}
	dormant := map[nftables.Table]bool{}
	for _, t := range tables {
		flags := binary.BigEndian.Uint32(binary.NativeEndian.AppendUint32(nil, t.Flags)) // the library leaves them in network order
		dormant[nftables.Table{Name: t.Name, Family: t.Family}] = flags&unix.NFT_TABLE_F_DORMANT != 0
	}
	n.hooked = slices.DeleteFunc(chains, func(c *nftables.Chain) bool {
		return c.Type != nftables.ChainTypeNAT || c.Hooknum == nil || IsOwn(c.Table.Name) || dormant[*c.Table]
	})
	slices.SortStableFunc(n.hooked, func(a, b *nftables.Chain) int { return cmp.Compare(*a.Priority, *b.Priority) })
	return n, nil
}

// IsOwn reports whether a table is one of a drover's.
func IsOwn(table string) bool { return table == "drover" || strings.HasPrefix(table, "drover-") }

// Current reports whether the rules are still the same. It costs little.
func (n *NAT) Current() bool { return n.generation == generation() && n.Legacy == hasLegacyNAT() }

// Present reports whether the host does NAT at all.
func (n *NAT) Present() bool { return n.Legacy || len(n.hooked) > 0 }

// Lookup follows an outside client's first packet through the rules, as if the IP were on
// this host. The Capture is set only with All. It can take long on a host with many rules.
func (n *NAT) Lookup(e config.Endpoint) (Capture, Reach) {
	w := walk{nat: n, packet: newPacket(e), visited: map[chainName]bool{}}
	for _, c := range n.hooked {
		family := c.Table.Family
		if *c.Hooknum != *nftables.ChainHookPrerouting || family != nftables.TableFamilyINet && family != familyOf(e.Addr.Addr()).table {
			continue
		}
		w.follow(chainName{*c.Table, c.Name}, true, 0)
		if w.reach == All {
			return w.capture, All
		}
	}
	if n.Legacy {
		w.reach = Perhaps
	}
	return Capture{}, w.reach
}

// walk is one packet's way through the rules.
type walk struct {
	nat     *NAT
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
	rules, err := w.nat.rulesOf(chain)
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

func (n *NAT) rulesOf(c chainName) ([]*nftables.Rule, error) {
	if rules, known := n.rules[c]; known {
		return rules, nil
	}
	rules, err := new(nftables.Conn).GetRules(&c.table, &nftables.Chain{Name: c.name})
	if err == nil {
		n.rules[c] = rules
	}
	return rules, err
}

// FamilyName is nft's word for a family that sees IP packets, and empty for any other.
func FamilyName(f nftables.TableFamily) string {
	return map[nftables.TableFamily]string{nftables.TableFamilyINet: "inet", nftables.TableFamilyIPv4: "ip", nftables.TableFamilyIPv6: "ip6"}[f]
}

// generation changes with every change of the ruleset. It is 0 if it cannot be read.
func generation() (id uint32) {
	answer, err := ask(unix.NFNL_SUBSYS_NFTABLES<<8|unix.NFT_MSG_GETGEN, unix.AF_UNSPEC, func(*netlink.AttributeEncoder) {})
	if err == nil {
		descend(answer, func(d *netlink.AttributeDecoder) { id = d.Uint32() }, unix.NFTA_GEN_ID)
	}
	return id
}

func hasLegacyNAT() bool {
	return slices.ContainsFunc([]string{"ip_tables_names", "ip6_tables_names"}, func(file string) bool {
		names, _ := os.ReadFile("/proc/thread-self/net/" + file) // absent without the module
		return slices.Contains(strings.Fields(string(names)), "nat")
	})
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
