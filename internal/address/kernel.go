package address

import (
	"errors"
	"net"
	"net/netip"
	"time"

	"github.com/vishvananda/netlink"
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

// putSubnet adds or renews the route to a site's given subnet. In IPv4 the address brings it.
func putSubnet(s site, lifetime time.Duration) error {
	if !s.given.Addr().Is6() {
		return nil
	}
	return subnetRoute(s).put(lifetime)
}

// removeAddress takes an IP off a link and leaves all others there. The kernel
// would take a primary address's secondaries with it.
func removeAddress(h *netlink.Handle, l *hostInterface, a assigned) error {
	if a.prefix.Addr().Is4() && !a.secondary {
		restore, _ := promoteSecondaries.raise(l.name) // removing it matters more
		defer restore()
	}
	err := h.AddrDel(nil, netlinkAddr(l.index, a.prefix))
	if errors.Is(err, unix.EADDRNOTAVAIL) || errors.Is(err, unix.ENODEV) {
		return nil
	}
	return err
}

// forgetNeighbour drops the host's own cache entry for an IP, if it has one.
// Announcements do not reach the cache of a host that has the IP itself.
func forgetNeighbour(h *netlink.Handle, s site) {
	_ = h.NeighDel(&netlink.Neigh{LinkIndex: s.link.index, IP: s.ip().AsSlice()})
}

// stopResolving is forgetNeighbour for an IP that has just become local. A SYN of this host's that
// waits for ARP is not sent again, and its connection fails when the entry does. With any MAC
// it leaves, and the next one stays on the host.
func stopResolving(h *netlink.Handle, s site) {
	if s.link.ethernet {
		entry := netlink.Neigh{LinkIndex: s.link.index, IP: s.ip().AsSlice(), HardwareAddr: s.link.mac[:], State: netlink.NUD_STALE}
		_ = h.NeighSet(&entry) // at worst such a connection fails
	}
	forgetNeighbour(h, s)
}
