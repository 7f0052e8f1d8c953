package netfilter

import (
	"errors"
	"net/netip"
	"time"

	"github.com/mdlayher/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// Flow is a TCP connection, as its client began it.
type Flow struct {
	Server netip.AddrPort `json:"server"`
	Client netip.AddrPort `json:"client"`
}

// Admit makes connection tracking take flows for established, for a time, whatever
// their sequence numbers. A stateful firewall then passes them both ways, though this
// host has not seen them begin. A flow that is tracked already stays as it is.
func Admit(flows []Flow, lifetime time.Duration) error {
	const (
		seenReply, confirmed, fixedTimeout = 1 << 1, 1 << 3, 1 << 10 // enum ip_conntrack_status
		beLiberal                          = 0x08                    // IP_CT_TCP_FLAG_BE_LIBERAL
	)
	return track(nl.IPCTNL_MSG_CT_NEW, netlink.Create|netlink.Excl, flows, unix.EEXIST, func(e *netlink.AttributeEncoder, f Flow) {
		tuple(e, nl.CTA_TUPLE_REPLY, f.Server, f.Client)
		e.Uint32(nl.CTA_TIMEOUT, uint32(lifetime/time.Second))
		e.Uint32(nl.CTA_STATUS, seenReply|confirmed|fixedTimeout)
		nest(e, func(e *netlink.AttributeEncoder) {
			e.Uint8(nl.CTA_PROTOINFO_TCP_STATE, nl.TCP_CONNTRACK_ESTABLISHED)
			e.Bytes(nl.CTA_PROTOINFO_TCP_FLAGS_ORIGINAL, []byte{beLiberal, beLiberal}) // flags and mask
			e.Bytes(nl.CTA_PROTOINFO_TCP_FLAGS_REPLY, []byte{beLiberal, beLiberal})
		}, nl.CTA_PROTOINFO, nl.CTA_PROTOINFO_TCP)
	})
}

// Forget ends the tracking of a flow, and with it any NAT that it was given.
func Forget(f Flow) error {
	return track(nl.IPCTNL_MSG_CT_DELETE, 0, []Flow{f}, unix.ENOENT, func(*netlink.AttributeEncoder, Flow) {})
}

// track sends one request for each flow. The netlink library can neither set a
// connection's flags nor delete one without reading the whole table.
func track(kind netlink.HeaderType, flags netlink.HeaderFlags, flows []Flow, harmless error, fill func(*netlink.AttributeEncoder, Flow)) error {
	conn, err := netlink.Dial(unix.NETLINK_NETFILTER, nil)
	if err != nil {
		return err
	}
	defer conn.Close()
	for _, f := range flows {
		family := byte(familyOf(f.Server.Addr()).table)
		_, err := conn.Execute(request(unix.NFNL_SUBSYS_CTNETLINK<<8|kind, flags|netlink.Acknowledge, family, func(e *netlink.AttributeEncoder) {
			tuple(e, nl.CTA_TUPLE_ORIG, f.Client, f.Server)
			fill(e, f)
		}))
		if err != nil && !errors.Is(err, harmless) {
			return err
		}
	}
	return nil
}

func tuple(e *netlink.AttributeEncoder, kind uint16, from, to netip.AddrPort) {
	var source, dest uint16 = nl.CTA_IP_V6_SRC, nl.CTA_IP_V6_DST
	if from.Addr().Is4() {
		source, dest = nl.CTA_IP_V4_SRC, nl.CTA_IP_V4_DST
	}
	nest(e, func(e *netlink.AttributeEncoder) {
		nest(e, func(e *netlink.AttributeEncoder) {
			e.Bytes(source, from.Addr().AsSlice())
			e.Bytes(dest, to.Addr().AsSlice())
		}, nl.CTA_TUPLE_IP)
		nest(e, func(e *netlink.AttributeEncoder) {
			e.Uint8(nl.CTA_PROTO_NUM, unix.IPPROTO_TCP)
			e.Uint16(nl.CTA_PROTO_SRC_PORT, from.Port())
			e.Uint16(nl.CTA_PROTO_DST_PORT, to.Port())
		}, nl.CTA_TUPLE_PROTO)
	}, kind)
}
