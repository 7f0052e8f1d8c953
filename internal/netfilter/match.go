package netfilter

import (
	"encoding/binary"
	"net/netip"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// clause is one match or action of a rule.
type clause = []expr.Any

const (
	flagSYN = 0x02
	flagRST = 0x04
	flagACK = 0x10

	loopbackIndex = 1
)

// family is what differs between IPv4 and IPv6.
type family struct {
	table        nftables.TableFamily
	addrType     nftables.SetDatatype
	source, dest uint32 // offsets in the header
	icmp, tooBig byte   // the protocol and type that carry path MTU news
	loopback     netip.Addr
	etherType    uint16
}

func familyOf(ip netip.Addr) family {
	if ip.Is4() {
		return family{nftables.TableFamilyIPv4, nftables.TypeIPAddr, 12, 16, unix.IPPROTO_ICMP, 3, netip.AddrFrom4([4]byte{127, 0, 0, 1}), unix.ETH_P_IP}
	}
	return family{nftables.TableFamilyIPv6, nftables.TypeIP6Addr, 8, 24, unix.IPPROTO_ICMPV6, 2, netip.IPv6Loopback(), unix.ETH_P_IPV6}
}

func payload(base expr.PayloadBase, offset uint32, op expr.CmpOp, data []byte) clause {
	return clause{
		&expr.Payload{DestRegister: 1, Base: base, Offset: offset, Len: uint32(len(data))},
		&expr.Cmp{Register: 1, Op: op, Data: data},
	}
}

func meta(key expr.MetaKey, op expr.CmpOp, data []byte) clause {
	return clause{&expr.Meta{Key: key, Register: 1}, &expr.Cmp{Register: 1, Op: op, Data: data}}
}

func source(op expr.CmpOp, ip netip.Addr) clause {
	return payload(expr.PayloadBaseNetworkHeader, familyOf(ip).source, op, ip.AsSlice())
}

func dest(ip netip.Addr) clause {
	return payload(expr.PayloadBaseNetworkHeader, familyOf(ip).dest, expr.CmpOpEq, ip.AsSlice())
}

func protocol(number byte) clause { return meta(expr.MetaKeyL4PROTO, expr.CmpOpEq, []byte{number}) }

func destPort(port uint16) clause {
	return payload(expr.PayloadBaseTransportHeader, 2, expr.CmpOpEq, binary.BigEndian.AppendUint16(nil, port))
}

func onLink(op expr.CmpOp, index int) clause {
	return meta(expr.MetaKeyIIF, op, binary.NativeEndian.AppendUint32(nil, uint32(index)))
}

func onLoopback(op expr.CmpOp) clause { return onLink(op, loopbackIndex) }

func fromMAC(op expr.CmpOp, mac [6]byte) clause {
	return append(
		meta(expr.MetaKeyIIFTYPE, expr.CmpOpEq, binary.NativeEndian.AppendUint16(nil, unix.ARPHRD_ETHER)),
		payload(expr.PayloadBaseLLHeader, 6, op, mac[:])...)
}

// tcpFlags matches TCP segments that have, of the flags in mask, those in want.
func tcpFlags(mask, want byte) clause {
	return append(protocol(unix.IPPROTO_TCP),
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: 13, Len: 1},
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 1, Mask: []byte{mask}, Xor: []byte{0}},
		&expr.Cmp{Register: 1, Op: expr.CmpOpEq, Data: []byte{want}})
}

func destIsLocal() clause {
	return clause{
		&expr.Fib{Register: 1, FlagDADDR: true, ResultADDRTYPE: true},
		&expr.Cmp{Register: 1, Op: expr.CmpOpEq, Data: binary.NativeEndian.AppendUint32(nil, unix.RTN_LOCAL)},
	}
}

// loadFlow puts the client's address and port, and the server's port, in the
// registers from the first on.
func loadFlow(f family) clause {
	ports := unix.NFT_REG32_00 + f.addrType.Bytes/4
	return clause{
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: f.source, Len: f.addrType.Bytes},
		&expr.Payload{DestRegister: ports, Base: expr.PayloadBaseTransportHeader, Offset: 0, Len: 2},
		&expr.Payload{DestRegister: ports + 1, Base: expr.PayloadBaseTransportHeader, Offset: 2, Len: 2},
	}
}

func write(base expr.PayloadBase, offset uint32, data []byte) clause {
	return clause{
		&expr.Immediate{Register: 1, Data: data},
		&expr.Payload{OperationType: expr.PayloadWrite, SourceRegister: 1, Base: base, Offset: offset, Len: uint32(len(data))},
	}
}

func verdict(kind expr.VerdictKind) clause { return clause{&expr.Verdict{Kind: kind}} }

func jump(to *nftables.Chain) clause {
	return clause{&expr.Verdict{Kind: expr.VerdictJump, Chain: to.Name}}
}
