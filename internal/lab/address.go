package lab

import (
	"errors"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Addresses lists the addresses on all the host's interfaces, except loopback
// and link-local ones. A host that is off has none.
func (h *Host) Addresses() ([]netip.Addr, error) {
	var ips []netip.Addr
	err := h.Do(func() error {
		addrs, err := dump(func() ([]netlink.Addr, error) { return netlink.AddrList(nil, netlink.FAMILY_ALL) })
		for _, a := range addrs {
			if ip, _ := netip.AddrFromSlice(a.IP); ip.Unmap().IsGlobalUnicast() {
				ips = append(ips, ip.Unmap())
			}
		}
		return err
	})
	if errors.Is(err, ErrPoweredOff) {
		return nil, nil
	}
	return ips, err
}

// Holders lists the hosts that have ip. They are asked in turn, so a single
// answer during a move can name both the old holder and the new, or neither.
func (l *Lab) Holders(ip netip.Addr) ([]*Host, error) {
	var holders []*Host
	for _, h := range l.Hosts() {
		ips, err := h.Addresses()
		if err != nil {
			return nil, err
		}
		if slices.Contains(ips, ip) {
			holders = append(holders, h)
		}
	}
	return holders, nil
}

// AddAddress puts an address on eth0, ready for use, until the host loses power.
func (h *Host) AddAddress(p netip.Prefix) error {
	return h.Do(func() error {
		return onLink("eth0", func(link netlink.Link) error { return netlink.AddrAdd(link, netlinkAddr(p)) })
	})
}

// RemoveAddress takes an address off eth0, whoever put it there.
func (h *Host) RemoveAddress(ip netip.Addr) error {
	return h.Do(func() error {
		return onLink("eth0", func(link netlink.Link) error {
			addrs, err := dump(func() ([]netlink.Addr, error) { return netlink.AddrList(link, netlink.FAMILY_ALL) })
			if err != nil {
				return err
			}
			for _, a := range addrs {
				if a.IP.Equal(ip.AsSlice()) {
					return netlink.AddrDel(link, &netlink.Addr{IPNet: a.IPNet})
				}
			}
			return unix.EADDRNOTAVAIL
		})
	})
}

// Neighbour is the MAC that the host's ARP or NDP cache has for ip, or nil.
func (h *Host) Neighbour(ip netip.Addr) (mac net.HardwareAddr, err error) {
	err = h.Do(func() error {
		neighbours, err := dump(func() ([]netlink.Neigh, error) { return netlink.NeighList(0, netlink.FAMILY_ALL) })
		for _, n := range neighbours {
			if n.IP.Equal(ip.AsSlice()) && n.State&(netlink.NUD_FAILED|netlink.NUD_INCOMPLETE) == 0 {
				mac = n.HardwareAddr
			}
		}
		return err
	})
	return mac, err
}

func netlinkAddr(p netip.Prefix) *netlink.Addr {
	a := &netlink.Addr{IPNet: &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}}
	if p.Addr().Is6() {
		a.Flags = unix.IFA_F_NODAD
	}
	return a
}

// dump repeats a netlink listing that a concurrent change made inconsistent.
func dump[T any](list func() ([]T, error)) (items []T, err error) {
	for range 20 {
		if items, err = list(); !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	return items, err
}
