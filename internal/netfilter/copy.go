package netfilter

import (
	"encoding/binary"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
)

// A copy that is routed to a peer passes the host's output hooks, where a firewall that
// drops by default knows nothing of it, and no accept of drover's could overrule that.
// So it is routed to loopback, which every firewall leaves open. There it gets the
// peer's MAC and goes straight to the interface. Its priority says whom it is for.
const firstCopyPriority = 0x7640_0000

// copyRules adds the rules that send a peer a copy of the packets that match.
func (b *batch) copyRules(c *nftables.Chain, h Handover, to Peer, match ...clause) {
	if b.routed || to.MAC == [6]byte{} {
		b.routeCopy(c, h, to, match...)
		return
	}
	f := familyOf(h.IP)
	b.copies++
	priority := binary.NativeEndian.AppendUint32(nil, firstCopyPriority+b.copies)
	b.rule(c, slices.Concat(match...),
		setPriority(priority), dup(f.loopback.AsSlice(), loopbackIndex), setPriority(make([]byte, 4)))

	b.rule(b.add(nftables.TableFamilyNetdev, &nftables.Chain{
		Name: "copies", Type: nftables.ChainTypeFilter, Device: "lo",
		Hooknum: nftables.ChainHookIngress, Priority: nftables.ChainPriorityRaw,
	}),
		meta(expr.MetaKeyPRIORITY, expr.CmpOpEq, priority),
		meta(expr.MetaKeyPROTOCOL, expr.CmpOpEq, binary.BigEndian.AppendUint16(nil, f.etherType)), dest(h.IP),
		setPriority(make([]byte, 4)), write(expr.PayloadBaseLLHeader, 0, to.MAC[:]), write(expr.PayloadBaseLLHeader, 6, h.MAC[:]),
		dup(nil, h.Link), verdict(expr.VerdictDrop))
}

// copyOwnRules is copyRules for what this host itself sends to the IP. Loopback
// carries packets that are too long for the interface, and only routing knows
// whether such a one can be split.
func (b *batch) copyOwnRules(c *nftables.Chain, h Handover, to Peer, match clause) {
	own := slices.Concat(onLoopback(expr.CmpOpEq), match)
	b.copyRules(c, h, to, own, length(expr.CmpOpLte, h))
	b.routeCopy(c, h, to, own, length(expr.CmpOpGt, h))
}

func (b *batch) routeCopy(c *nftables.Chain, h Handover, to Peer, match ...clause) {
	if to.Addr.IsValid() {
		b.rule(c, slices.Concat(match...), dup(to.Addr.AsSlice(), h.Link))
	}
}

// length compares a packet's with the interface's MTU.
func length(op expr.CmpOp, h Handover) clause {
	offset, limit := uint32(2), min(h.MTU, 0xffff)
	if h.IP.Is6() {
		offset, limit = 4, limit-40 // it counts no header
	}
	return payload(expr.PayloadBaseNetworkHeader, offset, op, binary.BigEndian.AppendUint16(nil, uint16(limit)))
}

func setPriority(priority []byte) clause {
	return clause{
		&expr.Immediate{Register: 1, Data: priority},
		&expr.Meta{Key: expr.MetaKeyPRIORITY, Register: 1, SourceRegister: true},
	}
}

// dup sends a copy by an interface: to a next hop, or else as the frame is.
func dup(nextHop []byte, link int) (c clause) {
	if nextHop != nil {
		c = clause{&expr.Immediate{Register: 1, Data: nextHop}}
	}
	return append(c,
		&expr.Immediate{Register: 2, Data: binary.NativeEndian.AppendUint32(nil, uint32(link))},
		&expr.Dup{RegAddr: 1, RegDev: 2, IsRegDevSet: true})
}
