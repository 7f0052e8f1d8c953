package netfilter

import (
	"encoding/binary"

	"github.com/google/nftables/expr"
	"github.com/google/nftables/xt"
	"golang.org/x/sys/unix"
)

// iptables-nft stores some of a rule's parts as the structures of iptables' extensions.

// matches evaluates a match, if it can. It notes a comment.
func (p packet) matches(m *expr.Match, o *outcome) (known, passes bool) {
	const (
		local      = 1 << unix.RTN_LOCAL
		invertDest = 2 // XT_ADDRTYPE_INVERT_DEST
		stateNew   = 1 << 3
	)
	anyPort := [2]uint16{0, 0xffff}
	within := func(ports [2]uint16) bool { return ports[0] <= p.to.Port() && p.to.Port() <= ports[1] }
	switch info := m.Info.(type) {
	case *xt.Comment:
		o.comment = string(*info)
		return true, true
	case *xt.Tcp:
		passes = within(info.DstPorts) != (info.InvFlags&xt.TcpInvDestPorts != 0)
		passes = passes && (flagSYN&info.FlagsMask == info.FlagsCmp) != (info.InvFlags&xt.TcpInvFlags != 0)
		return !passes || info.SrcPorts == anyPort, passes
	case *xt.Udp:
		passes = within(info.DstPorts) != (info.InvFlags&xt.UdpInvDestPorts != 0)
		return !passes || info.SrcPorts == anyPort, passes
	case *xt.AddrTypeV1:
		passes = info.Dest == 0 || (info.Dest&local != 0) != (info.Flags&invertDest != 0)
		return !passes || info.Source == 0, passes
	case *xt.ConntrackMtinfo3:
		if xt.ConntrackFlags(info.MatchFlags)&^xt.ConntrackStateAlias == xt.ConntrackState {
			return true, (info.StateMask&stateNew != 0) != (xt.ConntrackFlags(info.InvertFlags)&xt.ConntrackState != 0)
		}
	case *xt.Unknown:
		if m.Name == "multiport" && m.Rev == 1 {
			return multiport(*info, within)
		}
		if m.Name == "state" && len(*info) >= 4 {
			return true, binary.NativeEndian.Uint32(*info)&stateNew != 0
		}
	}
	o.unread = true
	return false, false
}

// multiport reads struct xt_multiport_v1.
func multiport(info []byte, within func([2]uint16) bool) (known, passes bool) {
	const (
		destination = 1
		most        = 15
		ports       = 2
		startsRange = ports + 2*most
		invert      = startsRange + most
	)
	if len(info) <= invert || info[0] != destination || info[1] > most {
		return false, false
	}
	port := func(i int) uint16 { return binary.NativeEndian.Uint16(info[ports+2*i:]) }
	for i := range int(info[1]) {
		last := i
		if info[startsRange+i] != 0 {
			last++
		}
		passes = passes || within([2]uint16{port(i), port(last)})
	}
	return true, passes != (info[invert] != 0)
}

// iptablesTarget reports whether a target changes the destination, and to what.
func iptablesTarget(t *expr.Target) (translates bool, to string) {
	switch info := t.Info.(type) {
	case *xt.NatRange2:
		to = describeTarget(info.MinIP, info.MinPort)
	case *xt.NatRange:
		to = describeTarget(info.MinIP, info.MinPort)
	case *xt.NatIPv4MultiRangeCompat:
		for _, r := range *info {
			to = describeTarget(r.MinIP, r.MinPort)
		}
	}
	return t.Name == "DNAT" || t.Name == "REDIRECT" || t.Name == "NETMAP", to
}
