package address

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"drover/internal/config"
	"drover/internal/wakeup"
)

// hostInterface is one of the host's interfaces.
type hostInterface struct {
	index    int
	name     string
	mac      [6]byte
	mtu      int
	ethernet bool // it uses ARP and NDP
	up       bool // with a carrier
	own      []netip.Prefix
	floating []assigned
	given    []netip.Prefix // of the sites on it
}

// assigned is a floating IP as found on an interface.
type assigned struct {
	prefix    netip.Prefix
	secondary bool
	permanent bool
}

// site is where one floating IP belongs.
type site struct {
	named  netip.Addr   // the IP as the config has it, perhaps with a zone
	prefix netip.Prefix // the IP, with the length that it is added with
	given  netip.Prefix // its subnet by the config, if the link has no own address there
	link   *hostInterface
}

func (s site) ip() netip.Addr { return s.prefix.Addr() }

func (s site) same(other site) bool {
	return s.prefix == other.prefix && s.given == other.given && s.link.index == other.link.index
}

// scanLinks reads the interfaces. It skips loopback, where others may keep a
// floating IP on purpose.
func scanLinks(h *netlink.Handle, isFloating func(netip.Addr) bool) ([]*hostInterface, error) {
	found, err := consistently(h.LinkList)
	if err != nil {
		return nil, fmt.Errorf("listing interfaces: %w", err)
	}
	addrs, err := consistently(func() ([]netlink.Addr, error) { return h.AddrList(nil, netlink.FAMILY_ALL) })
	if err != nil {
		return nil, fmt.Errorf("listing addresses: %w", err)
	}
	var links []*hostInterface
	byIndex := map[int]*hostInterface{}
	for _, f := range found {
		attrs := f.Attrs()
		if attrs.RawFlags&unix.IFF_LOOPBACK != 0 {
			continue
		}
		const running = unix.IFF_UP | unix.IFF_LOWER_UP
		l := &hostInterface{index: attrs.Index, name: attrs.Name, mtu: attrs.MTU, up: attrs.RawFlags&running == running}
		if len(attrs.HardwareAddr) == len(l.mac) && attrs.RawFlags&unix.IFF_NOARP == 0 {
			l.mac, l.ethernet = [6]byte(attrs.HardwareAddr), true
		}
		links, byIndex[l.index] = append(links, l), l
	}
	for _, a := range addrs {
		l, prefix := byIndex[a.LinkIndex], prefixOf(a)
		switch {
		case l == nil:
		case isFloating(prefix.Addr()):
			l.floating = append(l.floating, assigned{prefix, a.Flags&unix.IFA_F_SECONDARY != 0, a.Flags&unix.IFA_F_PERMANENT != 0})
		case a.Flags&unix.IFA_F_DADFAILED == 0:
			l.own = append(l.own, prefix)
		}
	}
	return links, nil
}

// consistently repeats a dump that a change has interrupted.
func consistently[T any](dump func() ([]T, error)) (list []T, err error) {
	for range 5 {
		if list, err = dump(); !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	return list, err
}

func prefixOf(a netlink.Addr) netip.Prefix {
	ip, _ := netip.AddrFromSlice(a.IP)
	bits, _ := a.Mask.Size()
	return netip.PrefixFrom(ip.Unmap(), bits)
}

// subnet is the narrowest of the link's own subnets that holds ip.
func (l *hostInterface) subnet(ip netip.Addr) (best netip.Prefix) {
	for _, p := range l.own {
		if p.Contains(ip) && p.Bits() > best.Bits() {
			best = p
		}
	}
	return best
}

// source is the own address with which the host speaks to ip on this link.
func (l *hostInterface) source(ip netip.Addr) (best netip.Addr) {
	if p := l.subnet(ip); p.IsValid() {
		return p.Addr()
	}
	for _, p := range l.own {
		if p.Addr().Is4() == ip.Is4() && (!best.IsValid() || best.IsLinkLocalUnicast()) {
			best = p.Addr()
		}
	}
	return best
}

func named(links []*hostInterface, name string) (*hostInterface, error) {
	i := slices.IndexFunc(links, func(l *hostInterface) bool { return l.name == name })
	if i < 0 {
		return nil, fmt.Errorf("it has no interface %q", name)
	}
	return links[i], nil
}

func (l *hostInterface) down() error {
	if !l.up {
		return fmt.Errorf("its interface %s is down or has no carrier", l.name)
	}
	return nil
}

// tracked lists the interfaces that an address needs besides those of its IPs.
func tracked(a config.Address) []string {
	if a.VRRP != nil && a.VRRP.Interface != "" {
		return append(slices.Clip(a.Track), a.VRRP.Interface)
	}
	return a.Track
}

// locate finds where each of an address's IPs belongs. An IP outside every
// subnet goes where its siblings do.
func locate(a config.Address, links []*hostInterface) ([]site, error) {
	sites := make([]site, len(a.IPs))
	var fallback *hostInterface
	if a.Interface != "" {
		l, err := named(links, a.Interface)
		if err != nil {
			return nil, err
		}
		fallback, links = l, []*hostInterface{l}
	}
	for i, ip := range a.IPs {
		links := links
		if name := a.Interfaces[ip]; name != "" {
			l, err := named(links, name)
			if err != nil {
				return nil, err
			}
			sites[i].link, links = l, []*hostInterface{l}
		}
		var subnet netip.Prefix
		sites[i].named, sites[i].prefix = ip, netip.PrefixFrom(ip, ip.BitLen())
		for _, l := range links {
			p, best := l.subnet(ip), sites[i].link
			if p.IsValid() && !ip.IsLinkLocalUnicast() && (best == nil || l.up && !best.up || l.up == best.up && p.Bits() > subnet.Bits()) {
				sites[i].link, subnet = l, p
			}
		}
		if bits, stated := a.Lengths[ip]; stated && !subnet.IsValid() {
			subnet = netip.PrefixFrom(ip, bits).Masked()
			sites[i].given = subnet
		}
		if subnet.IsValid() && ip.Is4() {
			// Beside an own address it is a secondary one, which is never chosen as a source.
			sites[i].prefix = netip.PrefixFrom(ip, subnet.Bits())
		}
		if fallback == nil {
			fallback = sites[i].link
		}
	}
	if fallback == nil {
		return nil, fmt.Errorf("none of its interfaces has an address in the subnet of %s; if that is meant, set `interface`", a.IPs[0])
	}
	for i := range sites {
		if sites[i].link == nil {
			sites[i].link = fallback
		}
	}
	return sites, nil
}

// change is news of an interface or address. The zero value says only that
// something may have changed.
type change struct {
	added   netip.Addr // an address that was added or renewed
	index   int
	expires bool
	primary bool // it is the first of an IPv4 subnet
}

// watchKernel reports changes until ctx ends. Where news may have been lost, it
// reports a change.
func watchKernel(ctx context.Context, report func(change)) {
	for ctx.Err() == nil {
		round, cancel := context.WithCancel(ctx)
		links, addrs := make(chan netlink.LinkUpdate, 64), make(chan netlink.AddrUpdate, 64)
		if netlink.LinkSubscribe(links, round.Done()) != nil {
			close(links)
		}
		if netlink.AddrSubscribe(addrs, round.Done()) != nil {
			close(addrs)
		}
		report(change{})
		for open := true; open; {
			var u netlink.AddrUpdate
			select {
			case _, open = <-links:
			case u, open = <-addrs:
			case <-ctx.Done():
				open = false
			}
			var c change
			if ip, ok := netip.AddrFromSlice(u.LinkAddress.IP); ok && u.NewAddr {
				bits, size := u.LinkAddress.Mask.Size()
				c = change{ip.Unmap(), u.LinkIndex, u.Flags&unix.IFA_F_PERMANENT == 0, bits != size && u.Flags&unix.IFA_F_SECONDARY == 0}
			}
			report(c)
		}
		cancel()
		go discard(links)
		go discard(addrs)
		wakeup.Sleep(ctx, 200*time.Millisecond)
	}
}

// discard frees a sender that is stuck on a channel that nobody reads any more.
func discard[T any](c <-chan T) {
	for range c {
		continue
	}
}

// Adverts is the interface on which VRRP is spoken, and the host's own addresses there.
type Adverts struct {
	Index  int
	V4, V6 netip.Addr
}

// advertsOn picks the sources that the other routers know this host by.
func advertsOn(l *hostInterface, a config.Address) Adverts {
	adverts, receivers := Adverts{Index: l.index}, a.IPs
	if a.VRRP.Interface != "" {
		receivers = slices.Concat(a.VRRP.Peers, a.Advertised())
	}
	adverts.V4, adverts.V6 = l.sources(receivers)
	if a.VRRP.Multicast { // RFC 9568, 5.1.2.1
		adverts.V6 = l.source(netip.MustParseAddr("fe80::"))
	}
	return adverts
}

// sources is source for the first IP of each version.
func (l *hostInterface) sources(ips []netip.Addr) (v4, v6 netip.Addr) {
	for _, ip := range slices.Backward(ips) {
		if ip.Is4() {
			v4 = l.source(ip)
		} else {
			v6 = l.source(ip)
		}
	}
	return v4, v6
}
