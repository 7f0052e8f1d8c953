package netfilter

import (
	"encoding/binary"
	"net/netip"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"drover/internal/config"
)

// beforeOtherNAT is the first priority that a NAT chain may have.
const beforeOtherNAT = -199

// Exemption keeps other programs' source NAT from what is sent from loopback to an
// endpoint. NAT chains turn connection tracking on, so it is for hosts that have some.
type Exemption struct {
	To   config.Endpoint
	Port uint16 // the source's; 0 is any
	// Destination keeps destination NAT from it too.
	Destination bool
}

// exempt maps a connection to itself. The first mapping is the only one, also for iptables-legacy.
func (b *batch) exempt(e Exemption) {
	ip := e.To.Addr.Addr()
	f := familyOf(ip)
	match := []clause{source(expr.CmpOpEq, f.loopback), dest(ip), protocol(protocolNumber(e.To.Protocol)), destPort(e.To.Addr.Port())}
	if e.Port != 0 {
		match = append(match, payload(expr.PayloadBaseTransportHeader, 0, expr.CmpOpEq, binary.BigEndian.AppendUint16(nil, e.Port)))
	}
	keep := func(name string, hook *nftables.ChainHook, kind expr.NATType, as netip.Addr) {
		chain := &nftables.Chain{Name: name, Type: nftables.ChainTypeNAT, Hooknum: hook, Priority: nftables.ChainPriorityRef(beforeOtherNAT)}
		b.rule(b.add(f.table, chain), append(match, clause{
			&expr.Immediate{Register: 1, Data: as.AsSlice()},
			&expr.NAT{Type: kind, Family: uint32(f.table), RegAddrMin: 1},
		})...)
	}
	keep("keep-source", nftables.ChainHookPostrouting, expr.NATTypeSourceNAT, f.loopback)
	if e.Destination {
		keep("keep-destination", nftables.ChainHookOutput, expr.NATTypeDestNAT, ip)
	}
}
