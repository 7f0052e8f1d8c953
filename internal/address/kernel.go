package address

import (
	"bytes"
	"errors"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

func mayAdminister() bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err != nil || sets[0].Effective&(1<<unix.CAP_NET_ADMIN) != 0
}

func netlinkAddr(index int, p netip.Prefix) *netlink.Addr {
	ip := p.Addr()
	return &netlink.Addr{LinkIndex: index, IPNet: &net.IPNet{IP: ip.AsSlice(), Mask: net.CIDRMask(p.Bits(), ip.BitLen())}}
}

// putAddress adds an IP or renews its lifetime.
func putAddress(h *netlink.Handle, s site, lifetime time.Duration) error {
	a := netlinkAddr(s.link.index, s.prefix)
	a.ValidLft = int(lifetime / time.Second)
	if s.ip().Is4() {
		a.PreferedLft = a.ValidLft
	} else {
		// With no preferred lifetime it is never chosen as a source. Duplicate
		// detection would fail while the former holder still has it.
		a.Flags = unix.IFA_F_NODAD | unix.IFA_F_NOPREFIXROUTE
	}
	return h.AddrReplace(nil, a)
}

// removeAddress takes an IP off a link and leaves all others there. The kernel
// would take a primary address's secondaries with it.
func removeAddress(h *netlink.Handle, l *hostInterface, a assigned) error {
	if a.prefix.Addr().Is4() && !a.secondary {
		if restore, err := raise(ipv4Setting(l.name, "promote_secondaries")); err == nil {
			defer restore()
		}
	}
	err := h.AddrDel(nil, netlinkAddr(l.index, a.prefix))
	if errors.Is(err, unix.EADDRNOTAVAIL) || errors.Is(err, unix.ENODEV) {
		return nil
	}
	return err
}

// putLocalRoute makes the host take in packets for an IPv6 address that is on
// none of its interfaces, so that it neither answers for it by NDP nor uses it
// as a source. The netlink library cannot make a route that expires.
func putLocalRoute(s site, lifetime time.Duration) error {
	req := localRouteRequest(unix.RTM_NEWROUTE, unix.NLM_F_CREATE|unix.NLM_F_REPLACE, unix.RT_TABLE_LOCAL, s)
	req.AddData(nl.NewRtAttr(unix.RTA_EXPIRES, nl.Uint32Attr(uint32(lifetime/time.Second))))
	_, err := req.Execute(unix.NETLINK_ROUTE, 0)
	return err
}

// removeLocalRoute reports nothing: the route expires in any case.
func removeLocalRoute(s site) {
	_, _ = localRouteRequest(unix.RTM_DELROUTE, 0, unix.RT_TABLE_LOCAL, s).Execute(unix.NETLINK_ROUTE, 0)
}

// forgetRoutes makes the host's sockets look for a new route to an IPv6 address that
// has just become local. They keep the one from the main table until that table
// changes, and the kernel tells them of a new address only after duplicate detection.
func forgetRoutes(s site) {
	add := localRouteRequest(unix.RTM_NEWROUTE, unix.NLM_F_CREATE, unix.RT_TABLE_MAIN, s)
	add.AddData(nl.NewRtAttr(unix.RTA_EXPIRES, nl.Uint32Attr(1)))
	if _, err := add.Execute(unix.NETLINK_ROUTE, 0); err == nil {
		_, _ = localRouteRequest(unix.RTM_DELROUTE, 0, unix.RT_TABLE_MAIN, s).Execute(unix.NETLINK_ROUTE, 0) // else it expires
	}
}

func localRouteRequest(kind, flags int, table uint8, s site) *nl.NetlinkRequest {
	const metric = 7640 // sets it apart from the route that comes with an address
	req := nl.NewNetlinkRequest(kind, flags|unix.NLM_F_ACK)
	req.AddData(&nl.RtMsg{RtMsg: unix.RtMsg{
		Family: unix.AF_INET6, Dst_len: 128, Table: table, Protocol: unix.RTPROT_STATIC, Type: unix.RTN_LOCAL,
	}})
	req.AddData(nl.NewRtAttr(unix.RTA_DST, s.ip().AsSlice()))
	req.AddData(nl.NewRtAttr(unix.RTA_OIF, nl.Uint32Attr(uint32(s.link.index))))
	req.AddData(nl.NewRtAttr(unix.RTA_PRIORITY, nl.Uint32Attr(metric)))
	return req
}

// forgetNeighbour drops the host's own cache entry for an IP, if it has one.
// Announcements do not reach the cache of a host that has the IP itself.
func forgetNeighbour(h *netlink.Handle, s site) {
	_ = h.NeighDel(&netlink.Neigh{LinkIndex: s.link.index, IP: s.ip().AsSlice()})
}

func ipv4Setting(link, name string) string {
	return filepath.Join("/proc/sys/net/ipv4/conf", link, name)
}

func isOn(setting string) bool {
	value, err := os.ReadFile(setting)
	return err == nil && string(bytes.TrimSpace(value)) != "0"
}

// raise turns a setting on and returns what puts it back.
func raise(setting string) (restore func(), err error) {
	if isOn(setting) {
		return func() {}, nil
	}
	if err := os.WriteFile(setting, []byte("1"), 0); err != nil {
		return nil, err
	}
	// Writing fails only if the interface, and so the setting, is gone.
	return func() { _ = os.WriteFile(setting, []byte("0"), 0) }, nil
}
