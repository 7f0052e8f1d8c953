package netfilter

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"drover/internal/config"
)

// maxJumps is the depth of the kernel's jump stack.
const maxJumps = 16

// HostRules is other programs' rules, as of one moment. It reads those of nftables and
// iptables-nft, as far as they are asked about. It is not safe for concurrent use.
type HostRules struct {
	// LegacyNAT says that iptables-legacy has a nat table, whose rules are not read.
	LegacyNAT  bool
	generation uint32
	hooked     []*nftables.Chain // by priority
	rules      map[chainName][]*nftables.Rule
}

type chainName struct {
	table nftables.Table
	name  string
}

// ReadHostRules finds the chains at which packets begin.
func ReadHostRules() (*HostRules, error) {
	h := &HostRules{LegacyNAT: hasLegacyNAT(), generation: generation(), rules: map[chainName][]*nftables.Rule{}}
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
	h.hooked = slices.DeleteFunc(chains, func(c *nftables.Chain) bool {
		return c.Hooknum == nil || IsOwn(c.Table.Name) || dormant[*c.Table]
	})
	slices.SortStableFunc(h.hooked, func(a, b *nftables.Chain) int { return cmp.Compare(*a.Priority, *b.Priority) })
	return h, nil
}

// IsOwn reports whether a table is one of a drover's.
func IsOwn(table string) bool { return table == "drover" || strings.HasPrefix(table, "drover-") }

// Current reports whether the rules are still the same. It costs little.
func (h *HostRules) Current() bool {
	return h.generation == generation() && h.LegacyNAT == hasLegacyNAT()
}

// HasNAT reports whether the host does NAT at all.
func (h *HostRules) HasNAT() bool {
	return h.LegacyNAT || slices.ContainsFunc(h.hooked, func(c *nftables.Chain) bool { return c.Type == nftables.ChainTypeNAT })
}

// chainsFor lists the chains of a type that see an endpoint's packets at a hook, in their order.
func (h *HostRules) chainsFor(e config.Endpoint, kind nftables.ChainType, hook *nftables.ChainHook) []*nftables.Chain {
	return slices.DeleteFunc(slices.Clone(h.hooked), func(c *nftables.Chain) bool {
		family := c.Table.Family
		return c.Type != kind || *c.Hooknum != *hook || family != nftables.TableFamilyINet && family != familyOf(e.Addr.Addr()).table
	})
}

func (h *HostRules) rulesOf(c chainName) ([]*nftables.Rule, error) {
	if rules, known := h.rules[c]; known {
		return rules, nil
	}
	rules, err := new(nftables.Conn).GetRules(&c.table, &nftables.Chain{Name: c.name})
	if err == nil {
		h.rules[c] = rules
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
