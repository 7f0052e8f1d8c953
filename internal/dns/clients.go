package dns

import (
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"drover/internal/config"
)

// subnetsMaxAge is how long a change of the node's addresses may go unnoticed.
const subnetsMaxAge = 2 * time.Second

// unrouted are the ranges for documentation and benchmarks (RFC 5737, 3849, 9637
// and 2544). They are not public, as no provider gives them out. 100.64.0.0/10 is
// absent since a provider's customers share it.
var unrouted = []netip.Prefix{
	netip.MustParsePrefix("192.0.2.0/24"), netip.MustParsePrefix("198.51.100.0/24"), netip.MustParsePrefix("203.0.113.0/24"),
	netip.MustParsePrefix("2001:db8::/32"), netip.MustParsePrefix("3fff::/20"), netip.MustParsePrefix("198.18.0.0/15"),
}

func (s *Server) allows(v *view, c config.Clients, ip netip.Addr) bool {
	private := ip.IsPrivate() || ip.IsLoopback() || ip.IsLinkLocalUnicast()
	return c.Private && private ||
		contains(c.Subnets, ip) ||
		c.Local && v.members[ip] ||
		(c.Localnets || c.Local && (private || contains(unrouted, ip))) && contains(s.subnets.get().subnets, ip) ||
		(c.Self || c.Local) && s.subnets.get().own[ip]
}

// clusterAddresses lists the IPs that the config gives to the cluster. A node may
// ask from them before it has joined.
func clusterAddresses(cfg *config.Config) (ips []netip.Addr) {
	for _, seed := range cfg.Nodes.Seeds {
		if ip, err := netip.ParseAddr(seed); err == nil {
			ips = append(ips, ip)
		}
	}
	for _, a := range cfg.Addresses {
		ips = append(ips, a.IPs...)
	}
	return ips
}

func contains(subnets []netip.Prefix, ip netip.Addr) bool {
	return slices.ContainsFunc(subnets, func(p netip.Prefix) bool { return p.Contains(ip) })
}

// localSubnets follows the subnets of the node's interfaces. Only the first
// query waits for the kernel, which may have thousands of addresses to list.
type localSubnets struct {
	first   sync.Once
	current atomic.Pointer[interfaces]
	due     atomic.Bool
}

type interfaces struct {
	subnets []netip.Prefix
	own     map[netip.Addr]bool
}

func (l *localSubnets) get() interfaces {
	l.first.Do(l.read)
	if l.due.CompareAndSwap(true, false) {
		go l.read()
	}
	if found := l.current.Load(); found != nil {
		return *found
	}
	return interfaces{}
}

func (l *localSubnets) read() {
	defer time.AfterFunc(subnetsMaxAge, func() { l.due.Store(true) })
	if found := readInterfaces(); found != nil { // else the last list stands
		l.current.Store(found)
	}
}

func readInterfaces() *interfaces {
	addrs, err := net.InterfaceAddrs()
	if err != nil {
		return nil
	}
	var subnets []netip.Prefix
	own := map[netip.Addr]bool{}
	for _, addr := range addrs {
		if p, err := netip.ParsePrefix(addr.String()); err == nil && p.Bits() > 0 {
			subnets, own[p.Addr()] = append(subnets, p.Masked()), true
		}
	}
	slices.SortFunc(subnets, netip.Prefix.Compare)
	return &interfaces{slices.Compact(subnets), own}
}
