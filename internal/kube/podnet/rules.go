package podnet

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/userdata"
	"golang.org/x/sys/unix"
)

const (
	tableName = "drover-pods"
	// mark begins the comment of each rule.
	mark = "drover pods "

	// Offsets in an IPv4 header.
	source, destination = 12, 16
)

var multicast = netip.MustParsePrefix("224.0.0.0/4")

// masquerade gives the node's address to what pods send out of the pod network.
func masquerade(pods netip.Prefix) error {
	conn := &nftables.Conn{}
	table := &nftables.Table{Name: tableName, Family: nftables.TableFamilyIPv4}
	chain := &nftables.Chain{
		Table: table, Name: "postrouting", Type: nftables.ChainTypeNAT,
		Hooknum: nftables.ChainHookPostrouting, Priority: nftables.ChainPriorityNATSource,
	}
	rule := newRule(chain, pods, within(source, expr.CmpOpEq, pods), within(destination, expr.CmpOpNeq, pods),
		within(destination, expr.CmpOpNeq, multicast), []expr.Any{&expr.Masq{FullyRandom: true}})
	if present, _ := conn.GetRules(table, chain); len(present) == 1 && bytes.Equal(present[0].UserData, rule.UserData) {
		return nil
	}
	conn.AddTable(table)
	conn.AddChain(chain)
	conn.FlushChain(chain)
	conn.AddRule(rule)
	if err := conn.Flush(); err != nil {
		return fmt.Errorf("loading the nftables table %s: %w", tableName, err)
	}
	return nil
}

// admit ends each forwarding chain whose policy is to drop, as Docker and ufw leave theirs,
// with rules that accept the pods' packets. A table of its own could not overrule the policy.
// The chain's other rules go first.
func admit(pods netip.Prefix) error {
	return editForwarding(func(chain *nftables.Chain) []*nftables.Rule {
		if chain.Policy == nil || *chain.Policy != nftables.ChainPolicyDrop {
			return nil
		}
		var family []expr.Any
		if chain.Table.Family == nftables.TableFamilyINet {
			family = []expr.Any{&expr.Meta{Key: expr.MetaKeyNFPROTO, Register: 1}, &expr.Cmp{Register: 1, Data: []byte{unix.NFPROTO_IPV4}}}
		}
		accept := []expr.Any{&expr.Counter{}, &expr.Verdict{Kind: expr.VerdictAccept}}
		return []*nftables.Rule{
			newRule(chain, pods, family, within(source, expr.CmpOpEq, pods), accept),
			newRule(chain, pods, family, within(destination, expr.CmpOpEq, pods), accept),
		}
	})
}

func removeRules() error {
	conn := &nftables.Conn{}
	conn.DelTable(conn.AddTable(&nftables.Table{Name: tableName, Family: nftables.TableFamilyIPv4})) // so that deleting it cannot fail
	return errors.Join(conn.Flush(), editForwarding(func(*nftables.Chain) []*nftables.Rule { return nil }))
}

// editForwarding replaces drover's rules in each chain that filters forwarded IPv4 packets.
func editForwarding(wanted func(*nftables.Chain) []*nftables.Rule) error {
	chains, err := new(nftables.Conn).ListChains()
	errs := []error{err}
	for _, chain := range chains {
		family := chain.Table.Family
		if family != nftables.TableFamilyIPv4 && family != nftables.TableFamilyINet || chain.Hooknum == nil || *chain.Hooknum != *nftables.ChainHookForward {
			continue
		}
		if err := replaceOwn(chain, wanted(chain)); err != nil {
			errs = append(errs, fmt.Errorf("letting pods through the chain %s of the table %s: %w", chain.Name, chain.Table.Name, err))
		}
	}
	return errors.Join(errs...)
}

func replaceOwn(chain *nftables.Chain, wanted []*nftables.Rule) error {
	conn := &nftables.Conn{}
	rules, err := conn.GetRules(chain.Table, chain)
	if err != nil {
		return err
	}
	own := slices.DeleteFunc(rules, func(r *nftables.Rule) bool { return !bytes.Contains(r.UserData, []byte(mark)) })
	if slices.EqualFunc(own, wanted, func(a, b *nftables.Rule) bool { return bytes.Equal(a.UserData, b.UserData) }) {
		return nil
	}
	for _, rule := range own {
		if err := conn.DelRule(rule); err != nil {
			return err
		}
	}
	for _, rule := range wanted {
		conn.AddRule(rule)
	}
	return conn.Flush()
}

func newRule(chain *nftables.Chain, pods netip.Prefix, clauses ...[]expr.Any) *nftables.Rule {
	comment := userdata.AppendString(nil, userdata.TypeComment, mark+pods.String())
	return &nftables.Rule{Table: chain.Table, Chain: chain, Exprs: slices.Concat(clauses...), UserData: comment}
}

// within has the form that iptables gives such a match, so iptables can still list its table.
func within(offset uint32, op expr.CmpOp, prefix netip.Prefix) []expr.Any {
	network := ipNet(prefix)
	return []expr.Any{
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: 4},
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 4, Mask: network.Mask, Xor: make([]byte, 4)},
		&expr.Cmp{Op: op, Register: 1, Data: network.IP},
	}
}
