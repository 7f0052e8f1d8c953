package netfilter

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// Hook priorities.
const (
	beforeConntrack = -310
	afterDestNAT    = -90
	afterSourceNAT  = 110
)

const (
	arpOutputHook = 1
	arpOperation  = 6  // offset in an ARP packet
	arpSender     = 14 // likewise, of the sender's IP
	arpReply      = 2
)

func (b *batch) share(s Share) {
	f := familyOf(s.Floating.Addr())
	b.rule(b.hook(f.table, "share", nftables.ChainHookPrerouting, afterDestNAT),
		dest(s.Floating.Addr()), protocol(unix.IPPROTO_TCP), destPort(s.Floating.Port()), destIsLocal(),
		clause{
			&expr.Immediate{Register: 1, Data: s.Private.Addr().AsSlice()},
			&expr.Immediate{Register: 2, Data: binary.BigEndian.AppendUint16(nil, s.Private.Port())},
			&expr.TProxy{Family: byte(f.table), RegAddr: 1, RegPort: 2},
		},
		verdict(expr.VerdictAccept))
}

// handover lets several nodes serve connections to one IP. A segment whose
// owner is not known goes to every node that may own it, this one included.
// The others would answer with a reset that lacks ACK, unlike that of a socket
// that really is aborted, and those resets are dropped.
func (b *batch) handover(n int, h Handover) error {
	f := familyOf(h.IP)
	for _, chain := range []*nftables.Chain{
		b.hook(f.table, "resets", nftables.ChainHookOutput, beforeConntrack),
		b.hook(f.table, "container-resets", nftables.ChainHookPostrouting, afterSourceNAT),
	} {
		b.rule(chain, source(expr.CmpOpEq, h.IP), tcpFlags(flagRST|flagACK, flagRST), verdict(expr.VerdictDrop))
	}
	if h.Mute && h.IP.Is4() {
		b.mute(h)
	}
	if len(h.Former) == 0 && h.Holder == (Peer{}) {
		return nil
	}
	pass := b.chain(f.table, fmt.Sprintf("pass%d", n))
	b.rule(b.hook(f.table, "handover", nftables.ChainHookPrerouting, beforeConntrack),
		dest(h.IP), destIsLocal(), jump(pass))
	// No other node could answer these.
	b.rule(pass, source(expr.CmpOpEq, h.IP), verdict(expr.VerdictReturn))
	b.rule(pass, source(expr.CmpOpEq, f.loopback), verdict(expr.VerdictReturn))
	if h.IP.Is6() && h.IP.IsLinkLocalUnicast() { // on another link it is another address
		b.rule(pass, onLoopback(expr.CmpOpNeq), onLink(expr.CmpOpNeq, h.Link), verdict(expr.VerdictReturn))
	}
	if h.Holder != (Peer{}) {
		// This runs after the packet has gone out through loopback, so that the
		// host's connection tracking expects the holder's answer.
		b.copyOwnRules(pass, h, h.Holder, protocol(unix.IPPROTO_TCP))
		b.rule(pass, onLoopback(expr.CmpOpEq), tcpFlags(flagSYN|flagACK, flagSYN), verdict(expr.VerdictDrop))
		return nil
	}
	return b.passToFormer(n, h, pass)
}

func (b *batch) passToFormer(n int, h Handover, pass *nftables.Chain) error {
	f := familyOf(h.IP)
	// Connections that began here need no copies. The set only saves work: one
	// that is missing from it is still served.
	mine := &nftables.Set{
		Table: pass.Table, Name: fmt.Sprintf("mine%d", n), Dynamic: true, HasTimeout: true, Timeout: time.Minute,
		Concatenation: true, Size: 1 << 16,
		KeyType: nftables.MustConcatSetType(f.addrType, nftables.TypeInetService, nftables.TypeInetService),
	}
	if err := b.conn.AddSet(mine, nil); err != nil {
		return err
	}
	syn := tcpFlags(flagSYN|flagACK, flagSYN)
	b.rule(pass, syn, loadFlow(f),
		clause{&expr.Dynset{SrcRegKey: 1, SetName: mine.Name, SetID: mine.ID, Operation: unix.NFT_DYNSET_OP_UPDATE}})
	b.rule(pass, syn, verdict(expr.VerdictReturn))
	b.rule(pass, protocol(unix.IPPROTO_TCP), loadFlow(f),
		clause{&expr.Lookup{SourceRegister: 1, SetName: mine.Name, SetID: mine.ID}}, verdict(expr.VerdictReturn))

	copies := b.chain(f.table, fmt.Sprintf("copy%d", n))
	b.rule(pass, protocol(unix.IPPROTO_TCP), jump(copies))
	b.rule(pass, protocol(f.icmp), payload(expr.PayloadBaseTransportHeader, 0, expr.CmpOpEq, []byte{f.tooBig}), jump(copies))
	for _, former := range h.Former {
		// What a former holder sent here is not sent back to it.
		b.copyOwnRules(copies, h, former, nil)
		b.copyRules(copies, h, former, fromMAC(expr.CmpOpNeq, former.MAC))
		if h.Own.IsValid() {
			// A container's connection is known to the former holder by this
			// host's address, which it gets only here.
			b.copyRules(b.hook(f.table, "masqueraded", nftables.ChainHookInput, afterSourceNAT), h, former,
				dest(h.IP), source(expr.CmpOpEq, h.Own), onLoopback(expr.CmpOpNeq), tcpFlags(flagSYN, 0))
		}
	}
	return nil
}

// mute drops ARP replies for the IP, and takes it out of the requests that the
// kernel makes on behalf of its connections.
func (b *batch) mute(h Handover) {
	out := b.hook(nftables.TableFamilyARP, "mute", nftables.ChainHookRef(arpOutputHook), 0)
	claims := payload(expr.PayloadBaseNetworkHeader, arpSender, expr.CmpOpEq, h.IP.AsSlice())
	b.rule(out, claims, payload(expr.PayloadBaseNetworkHeader, arpOperation, expr.CmpOpEq, []byte{0, arpReply}),
		verdict(expr.VerdictDrop))
	own := h.Own
	if !own.IsValid() {
		own = netip.IPv4Unspecified()
	}
	b.rule(out, claims, write(expr.PayloadBaseNetworkHeader, arpSender, own.AsSlice()))
}
