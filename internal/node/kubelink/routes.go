package kubelink

import (
	"net/netip"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// routesLast is how long a copy of the routing table is used.
const routesLast = 5 * time.Second

// routes is the subnets to which the host has a route of their own.
type routes struct {
	read    time.Time
	subnets map[netip.Prefix]bool
}

// has reports whether a route other than the default one leads to ip.
func (r *routes) has(ip netip.Addr) bool {
	if time.Since(r.read) > routesLast {
		r.load()
	}
	for bits := 1; bits <= ip.BitLen(); bits++ {
		if r.subnets[netip.PrefixFrom(ip, bits).Masked()] {
			return true
		}
	}
	return false
}

func (r *routes) load() {
	r.read = time.Now()
	all, err := netlink.RouteList(nil, netlink.FAMILY_ALL)
	if err != nil {
		return // the last copy will do
	}
	r.subnets = map[netip.Prefix]bool{}
	for _, route := range all {
		if subnet, err := netip.ParsePrefix(route.Dst.String()); err == nil && route.Type == unix.RTN_UNICAST {
			r.subnets[subnet] = true
		}
	}
}
