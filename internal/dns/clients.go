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
		c.Local && contains(s.subnets.get().subnets, ip) ||
		c.Self && s.subnets.get().own[ip]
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
	addrs, err := net.InterfaceAddrs()
	if err != nil {
		return // the last list stands
	}
	var subnets []netip.Prefix
	own := map[netip.Addr]bool{}
	for _, addr := range addrs {
		if p, err := netip.ParsePrefix(addr.String()); err == nil && p.Bits() > 0 {
			subnets, own[p.Addr()] = append(subnets, p.Masked()), true
		}
	}
	slices.SortFunc(subnets, netip.Prefix.Compare)
	l.current.Store(&interfaces{slices.Compact(subnets), own})
}
