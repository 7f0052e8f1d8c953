package netfilter

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/userdata"
	"github.com/mdlayher/netlink"
	route "github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"drover/internal/config"
)

// packet is what is known of any client's first packet to an endpoint.
type packet struct {
	to       netip.AddrPort
	protocol byte
	meta     map[expr.MetaKey][]byte
}

func newPacket(e config.Endpoint, linkName string) packet {
	p := packet{to: e.Addr, protocol: protocolNumber(e.Protocol)}
	p.meta = map[expr.MetaKey][]byte{
		expr.MetaKeyL4PROTO: {p.protocol},
		expr.MetaKeyNFPROTO: {byte(familyOf(e.Addr.Addr()).table)},
	}
	link, err := arrival(e.Addr.Addr(), linkName)
	if err == nil {
		name := make([]byte, unix.IFNAMSIZ)
		copy(name, link.Attrs().Name)
		p.meta[expr.MetaKeyIIFNAME] = name
		p.meta[expr.MetaKeyIIF] = binary.NativeEndian.AppendUint32(nil, uint32(link.Attrs().Index))
	}
	return p
}

// arrival is the interface on which an IP's clients come in: the named one, or else
// the one that has the IP or a route to it.
func arrival(ip netip.Addr, name string) (route.Link, error) {
	if name != "" {
		return route.LinkByName(name)
	}
	routes, err := route.RouteGetWithOptions(ip.AsSlice(), &route.RouteGetOptions{FIBMatch: true})
	if err != nil || len(routes) == 0 {
		return nil, cmp.Or[error](err, unix.ENETUNREACH)
	}
	return route.LinkByIndex(routes[0].LinkIndex)
}

func protocolNumber(p config.Protocol) byte {
	if p == config.UDP {
		return unix.IPPROTO_UDP
	}
	return unix.IPPROTO_TCP
}

// load returns a piece of a header, or nil if clients differ in it.
func (p packet) load(e *expr.Payload) []byte {
	ip := p.to.Addr()
	fields := map[uint32][]byte{}
	switch {
	case e.Base == expr.PayloadBaseTransportHeader:
		fields[2] = binary.BigEndian.AppendUint16(nil, p.to.Port())
		if p.protocol == unix.IPPROTO_TCP {
			fields[13] = []byte{flagSYN}
		}
	case e.Base == expr.PayloadBaseNetworkHeader && ip.Is4():
		fields[9], fields[familyOf(ip).dest] = []byte{p.protocol}, ip.AsSlice()
	case e.Base == expr.PayloadBaseNetworkHeader:
		fields[6], fields[familyOf(ip).dest] = []byte{p.protocol}, ip.AsSlice()
	}
	if field := fields[e.Offset]; len(field) >= int(e.Len) {
		return field[:e.Len]
	}
	return nil
}

// outcome is what one rule does with the packet.
type outcome struct {
	reach          Reach // of its matches
	verdict        *expr.Verdict
	verdictUnknown bool // a map decides, by something that is not known
	unread         bool // one of its matches, such as an ipset, may hold for every client
	translates     bool
	rejects        bool
	diverts        bool // a program or a proxy decides
	random         bool // it has drawn a number, of which only one was tried
	to, comment    string
}

// registers are those of the kernel's machine, in words of four bytes. An unknown word is nil.
type registers [][]byte

func word(register uint32) int {
	if register < unix.NFT_REG32_00 {
		return int(register) * 4
	}
	return int(register-unix.NFT_REG32_00) + 4
}

// store makes the word at the register unknown if data is nil.
func (r *registers) store(register uint32, data []byte) {
	words := slices.Collect(slices.Chunk(data, 4))
	if len(words) == 0 {
		words = [][]byte{nil}
	}
	for i, w := range words {
		for len(*r) <= word(register)+i {
			*r = append(*r, nil)
		}
		if w != nil {
			w = slices.Concat(w, make([]byte, 4-len(w)))
		}
		(*r)[word(register)+i] = w
	}
}

// from returns all that has been stored from the register on, or nil if any of it is unknown.
func (r registers) from(register uint32) []byte {
	words := r[min(word(register), len(r)):]
	if slices.ContainsFunc(words, func(w []byte) bool { return w == nil }) {
		return nil
	}
	return slices.Concat(words...)
}

func (r registers) read(register uint32, size int) []byte {
	end := word(register) + (size+3)/4
	if data := r[:min(end, len(r))].from(register); len(data) >= size {
		return data[:size]
	}
	return nil
}

// run evaluates a rule as the kernel would. The library leaves out expressions that it
// does not know, so registers are forgotten after each test, lest a stale one is tested.
func (p packet) run(rule *nftables.Rule) outcome {
	o := outcome{reach: All}
	o.comment, _ = userdata.GetString(rule.UserData, userdata.TypeComment)
	var r registers
	test := func(known, passes bool) {
		if !known {
			o.reach = min(o.reach, Perhaps)
		} else if !passes {
			o.reach = None
		}
		r = nil
	}
	for i := 0; i < len(rule.Exprs) && o.reach != None; i++ {
		switch e := rule.Exprs[i].(type) {
		case *expr.Cmp:
			value := r.read(e.Register, len(e.Data))
			test(value != nil, holds(e.Op, bytes.Compare(value, e.Data)))
			if e.Op == expr.CmpOpGte { // the upper bound of a range may follow
				r.store(e.Register, value)
			}
		case *expr.Range:
			value := r.read(e.Register, len(e.FromData))
			within := bytes.Compare(value, e.FromData) >= 0 && bytes.Compare(value, e.ToData) <= 0
			test(value != nil, within == (e.Op == expr.CmpOpEq))
		case *expr.Lookup:
			verdict, err := lookUp(rule.Table, e.SetName, r.from(e.SourceRegister))
			known := err == nil || errors.Is(err, unix.ENOENT)
			test(known, (err == nil) != e.Invert)
			if e.IsDestRegSet && e.DestRegister == unix.NFT_REG_VERDICT {
				o.verdict, o.verdictUnknown = verdict, !known
			}
		case *expr.Match:
			test(p.matches(e, &o))
		case *expr.Limit, *expr.Quota, *expr.Connlimit, *expr.Dynset, *expr.Objref:
			test(false, false)
		case *expr.Numgen: // for NAT, any of its numbers is as good as another
			r.store(e.Register, binary.NativeEndian.AppendUint32(nil, e.Offset))
			o.random = true
		case *expr.Reject:
			o.rejects = true
		case *expr.Queue, *expr.SynProxy:
			o.diverts = true
		case *expr.Verdict:
			o.verdict = e
		case *expr.NAT:
			ownFamily := e.Family == unix.NFPROTO_INET || e.Family == uint32(familyOf(p.to.Addr()).table)
			o.translates = e.Type == expr.NATTypeDestNAT && ownFamily
			o.to = describeTarget(r.read(e.RegAddrMin, p.to.Addr().BitLen()/8), portIn(r, e.RegProtoMin))
		case *expr.Redir:
			o.translates, o.to = true, describeTarget(nil, portIn(r, e.RegisterProtoMin))
		case *expr.Target:
			o.translates, o.to = iptablesTarget(e)
			o.rejects, o.diverts = e.Name == "REJECT", e.Name == "NFQUEUE" || e.Name == "SYNPROXY"
		default:
			p.compute(e, &r)
		}
	}
	return o
}

// compute evaluates an expression that fills a register.
func (p packet) compute(e expr.Any, r *registers) {
	switch e := e.(type) {
	case *expr.Immediate:
		r.store(e.Register, e.Data)
	case *expr.Payload:
		r.store(e.DestRegister, p.load(e))
	case *expr.Meta:
		r.store(e.Register, p.meta[e.Key])
	case *expr.Ct:
		r.store(e.Register, map[expr.CtKey][]byte{
			expr.CtKeySTATE:  binary.NativeEndian.AppendUint32(nil, expr.CtStateBitNEW),
			expr.CtKeySTATUS: make([]byte, 4), // it has had no reply, and no NAT
		}[e.Key])
	case *expr.Exthdr:
		r.store(e.DestRegister, nil)
	case *expr.Hash:
		r.store(e.DestRegister, nil)
	case *expr.Fib:
		r.store(e.Register, nil)
		if e.FlagDADDR && e.ResultADDRTYPE {
			r.store(e.Register, binary.NativeEndian.AppendUint32(nil, unix.RTN_LOCAL))
		}
	case *expr.Bitwise:
		value := r.read(e.SourceRegister, int(e.Len))
		if len(e.Mask) < len(value) || len(e.Xor) < len(value) { // a shift
			value = nil
		}
		for i := range value {
			value[i] = value[i]&e.Mask[i] ^ e.Xor[i]
		}
		r.store(e.DestRegister, value)
	}
}

func holds(op expr.CmpOp, order int) bool {
	return map[expr.CmpOp]bool{
		expr.CmpOpEq: order == 0, expr.CmpOpNeq: order != 0,
		expr.CmpOpLt: order < 0, expr.CmpOpLte: order <= 0,
		expr.CmpOpGt: order > 0, expr.CmpOpGte: order >= 0,
	}[op]
}

func portIn(r registers, register uint32) uint16 {
	if port := r.read(register, 2); port != nil {
		return binary.BigEndian.Uint16(port)
	}
	return 0
}

// lookUp lets the kernel search a set, as it knows ranges and concatenations. The error
// is ENOENT if the key is not in it. A verdict is returned if the set maps to one.
func lookUp(table *nftables.Table, set string, key []byte) (verdict *expr.Verdict, err error) {
	if key == nil {
		return nil, unix.EINVAL
	}
	const subsystem = unix.NFNL_SUBSYS_NFTABLES << 8
	name := func(e *netlink.AttributeEncoder) { // a set and its list of elements number these alike
		e.String(unix.NFTA_SET_TABLE, table.Name)
		e.String(unix.NFTA_SET_NAME, set)
	}
	answer, err := ask(subsystem|unix.NFT_MSG_GETSET, byte(table.Family), name)
	if err != nil {
		return nil, err
	}
	descend(answer, func(d *netlink.AttributeDecoder) { key = key[:min(len(key), int(d.Uint32()))] }, unix.NFTA_SET_KEY_LEN)
	answer, err = ask(subsystem|unix.NFT_MSG_GETSETELEM, byte(table.Family), func(e *netlink.AttributeEncoder) {
		name(e)
		nest(e, func(e *netlink.AttributeEncoder) { e.Bytes(unix.NFTA_DATA_VALUE, key) },
			unix.NFTA_SET_ELEM_LIST_ELEMENTS, unix.NFTA_LIST_ELEM, unix.NFTA_SET_ELEM_KEY)
	})
	if err != nil {
		return nil, err
	}
	descend(answer, func(d *netlink.AttributeDecoder) {
		verdict = &expr.Verdict{}
		d.Nested(func(d *netlink.AttributeDecoder) error {
			for d.Next() {
				switch d.Type() {
				case unix.NFTA_VERDICT_CODE:
					verdict.Kind = expr.VerdictKind(d.Int32())
				case unix.NFTA_VERDICT_CHAIN:
					verdict.Chain = d.String()
				}
			}
			return nil
		})
	}, unix.NFTA_SET_ELEM_LIST_ELEMENTS, unix.NFTA_LIST_ELEM, unix.NFTA_SET_ELEM_DATA, unix.NFTA_DATA_VERDICT)
	return verdict, nil
}
