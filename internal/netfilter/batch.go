package netfilter

import (
	"slices"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"
)

// batch turns a Ruleset into the netlink messages that fill empty tables.
//
// The nftables library only builds them. It can neither make a table that
// belongs to a process nor use a socket that outlives an exec, so Table sends
// them itself.
type batch struct {
	name     string
	routed   bool // copies take no detour by loopback
	copies   uint32
	conn     *nftables.Conn
	families []nftables.TableFamily
	chains   []*nftables.Chain
	messages []netlink.Message
}

func compile(name string, r Ruleset, routed bool) (*batch, error) {
	b := &batch{name: name, routed: routed}
	b.conn = &nftables.Conn{TestDial: func(sent []netlink.Message) ([]netlink.Message, error) {
		if len(sent) > 2 {
			b.messages = sent[1 : len(sent)-1] // without the transaction's brackets
		}
		return nil, nil
	}}
	for _, s := range r.Shares {
		b.share(s)
	}
	for _, e := range r.Exemptions {
		b.exempt(e)
	}
	for n, h := range r.Handovers {
		if err := b.handover(n, h); err != nil {
			return nil, err
		}
	}
	return b, b.conn.Flush()
}

// hook finds or adds a chain that the kernel calls.
func (b *batch) hook(family nftables.TableFamily, name string, at *nftables.ChainHook, priority nftables.ChainPriority) *nftables.Chain {
	return b.add(family, &nftables.Chain{Name: name, Type: nftables.ChainTypeFilter, Hooknum: at, Priority: &priority})
}

// chain finds or adds a chain that rules jump to.
func (b *batch) chain(family nftables.TableFamily, name string) *nftables.Chain {
	return b.add(family, &nftables.Chain{Name: name})
}

func (b *batch) add(family nftables.TableFamily, c *nftables.Chain) *nftables.Chain {
	for _, old := range b.chains {
		if old.Table.Family == family && old.Name == c.Name {
			return old
		}
	}
	if !slices.Contains(b.families, family) {
		b.families = append(b.families, family)
	}
	c.Table = &nftables.Table{Name: b.name, Family: family}
	b.chains = append(b.chains, b.conn.AddChain(c))
	return c
}

func (b *batch) rule(c *nftables.Chain, clauses ...clause) {
	b.conn.AddRule(&nftables.Rule{Table: c.Table, Chain: c, Exprs: slices.Concat(clauses...)})
}
