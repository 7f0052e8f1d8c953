// Package lab builds sealed networks of hosts on one machine, for the demo and
// the tests. A host is a set of kernel namespaces, cabled to a switch that has
// no uplink, so no packet leaves the lab whatever addresses a config names.
//
// The namespaces have no names: only this process and the programs it starts
// hold them. Labs therefore run side by side, and vanish with their owner.
package lab

import (
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"sync"

	"github.com/vishvananda/netlink"
)

const (
	routerNumber    = 1
	firstHostNumber = 11
)

// Lab is a switch and the hosts cabled to it. Its methods, and those of its
// hosts, are safe for concurrent use.
type Lab struct {
	// Switch is where the bridges live. A ruleset of the nftables bridge family
	// loaded here filters frames between hosts; see Interface.Port.
	Switch *Host
	// LAN is the first network: 198.51.100.0/24 and 2001:db8::/64.
	LAN *LAN

	dir string

	mu    sync.Mutex // guards the fields below and all cabling
	hosts []*Host
	lans  int
	ports int
	cuts  []cut
	loss  int // percent
}

// LAN is one broadcast domain.
type LAN struct {
	IPv4, IPv6 netip.Prefix

	lab    *Lab
	bridge netlink.Link
	router *Host
}

// New makes a lab with one LAN and no hosts. Each host gets a folder under dir,
// which stays the caller's to remove.
func New(dir string) (*Lab, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	l := &Lab{dir: dir}
	if l.Switch, err = newHost(l, "switch", 0); err != nil {
		return nil, err
	}
	l.LAN, err = l.AddLAN(netip.MustParsePrefix("198.51.100.0/24"), netip.MustParsePrefix("2001:db8::/64"))
	if err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

// Dir is the folder that holds the hosts' folders.
func (l *Lab) Dir() string { return l.dir }

// Close kills every program in the lab and releases its namespaces.
func (l *Lab) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	var errs []error
	for _, h := range append(slices.Clone(l.hosts), l.Switch) {
		if m := h.machine.Swap(nil); m != nil {
			errs = append(errs, m.halt())
		}
	}
	return errors.Join(errs...)
}

// Hosts lists the hosts in the order they were added.
func (l *Lab) Hosts() []*Host {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.hosts)
}

// AddHost adds a host to the first LAN.
func (l *Lab) AddHost(name string) (*Host, error) { return l.LAN.AddHost(name) }

// AddLAN adds a network that is connected to no other. Hosts are numbered in
// the last byte, so ipv4 must be a /24 or larger.
func (l *Lab) AddLAN(ipv4, ipv6 netip.Prefix) (*LAN, error) {
	if !ipv4.Addr().Is4() || ipv4.Bits() > 24 || !ipv6.Addr().Is6() || ipv6.Bits() > 112 {
		return nil, fmt.Errorf("a LAN needs prefixes no longer than /24 and /112, not %s and %s", ipv4, ipv6)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	snooping := false // with no querier, snooping would only lose multicast
	bridge := &netlink.Bridge{LinkAttrs: netlink.NewLinkAttrs(), MulticastSnooping: &snooping}
	bridge.Name = fmt.Sprintf("br%d", l.lans)
	err := l.Switch.Do(func() error {
		if err := netlink.LinkAdd(bridge); err != nil {
			return err
		}
		// A switch neither reassembles nor validates IP, and has no address.
		return errors.Join(
			optionalSysctl("net/bridge/bridge-nf-call-iptables", "0"),
			optionalSysctl("net/bridge/bridge-nf-call-ip6tables", "0"),
			optionalSysctl("net/ipv6/conf/all/disable_ipv6", "1"),
			netlink.LinkSetUp(bridge))
	})
	if err != nil {
		return nil, fmt.Errorf("make a bridge: %w", err)
	}
	l.lans++
	return &LAN{IPv4: ipv4.Masked(), IPv6: ipv6.Masked(), lab: l, bridge: bridge}, nil
}

// AddHost adds a running host with eth0 on this LAN. The addresses of the
// lab's first host end in 11, those of the second in 12, and so on.
func (n *LAN) AddHost(name string) (*Host, error) {
	n.lab.mu.Lock()
	defer n.lab.mu.Unlock()
	number := firstHostNumber
	for _, h := range n.lab.hosts {
		if !h.forwards {
			number++
		}
	}
	h, err := n.lab.addHost(name, number)
	if err != nil {
		return nil, err
	}
	if _, err := h.connect(n); err != nil {
		return nil, err
	}
	return h, nil
}

// AddRouter adds a host that forwards between the LANs, with the address that
// ends in 1 on each. It becomes the default route of every host, present or
// future, whose eth0 is on one of them.
func (l *Lab) AddRouter(name string, lans ...*LAN) (*Host, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, n := range lans {
		if n.router != nil {
			return nil, fmt.Errorf("%s already has the router %s", n.IPv4, n.router.Name)
		}
	}
	router, err := l.addHost(name, routerNumber)
	if err != nil {
		return nil, err
	}
	router.forwards = true
	if err := router.Do(router.setDefaults); err != nil {
		return nil, err
	}
	for _, n := range lans {
		n.router = router
		if _, err := router.connect(n); err != nil {
			return nil, err
		}
	}
	for _, h := range l.hosts {
		if h.Running() && len(h.interfaces) > 0 {
			if err := h.Do(h.interfaces[0].addDefaultRoutes); err != nil {
				return nil, err
			}
		}
	}
	return router, nil
}

func (l *Lab) addHost(name string, number int) (*Host, error) {
	if name == l.Switch.Name || slices.ContainsFunc(l.hosts, func(h *Host) bool { return h.Name == name }) {
		return nil, fmt.Errorf("the lab already has a host named %q", name)
	}
	h, err := newHost(l, name, number)
	if err != nil {
		return nil, err
	}
	l.hosts = append(l.hosts, h)
	return h, nil
}

// Addr is the LAN's IPv4 address that ends in number.
func (n *LAN) Addr(number uint8) netip.Addr {
	b := n.IPv4.Addr().As4()
	b[3] = number
	return netip.AddrFrom4(b)
}

// Addr6 is the LAN's IPv6 address that is written with the same digits as
// Addr: 2001:db8::11 goes with 198.51.100.11.
func (n *LAN) Addr6(number uint8) netip.Addr {
	b := n.IPv6.Addr().As16()
	b[14] = number / 100
	b[15] = number/10%10<<4 | number%10
	return netip.AddrFrom16(b)
}
