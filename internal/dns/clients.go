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

func (s *Server) allows(c config.Clients, ip netip.Addr) bool {
	return c.Private && (ip.IsPrivate() || ip.IsLoopback() || ip.IsLinkLocalUnicast()) ||
		contains(c.Subnets, ip) ||
		c.Local && contains(s.subnets.get(), ip)
}

func contains(subnets []netip.Prefix, ip netip.Addr) bool {
	return slices.ContainsFunc(subnets, func(p netip.Prefix) bool { return p.Contains(ip) })
}

// localSubnets follows the subnets of the node's interfaces. Only the first
// query waits for the kernel, which may have thousands of addresses to list.
type localSubnets struct {
	first   sync.Once
	current atomic.Pointer[[]netip.Prefix]
	due     atomic.Bool
}

func (l *localSubnets) get() []netip.Prefix {
	l.first.Do(l.read)
	if l.due.CompareAndSwap(true, false) {
		go l.read()
	}
	if subnets := l.current.Load(); subnets != nil {
		return *subnets
	}
	return nil
}

func (l *localSubnets) read() {
	defer time.AfterFunc(subnetsMaxAge, func() { l.due.Store(true) })
	addrs, err := net.InterfaceAddrs()
	if err != nil {
		return // the last list stands
	}
	var subnets []netip.Prefix
	for _, addr := range addrs {
		if p, err := netip.ParsePrefix(addr.String()); err == nil && p.Bits() > 0 {
			subnets = append(subnets, p.Masked())
		}
	}
	slices.SortFunc(subnets, netip.Prefix.Compare)
	subnets = slices.Compact(subnets)
	l.current.Store(&subnets)
}
