package kubelink

import (
	"net/netip"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"drover/internal/kube/lb"
)

// routesLast is how long a copy of the routing table is used.
const routesLast = 5 * time.Second

// routes is the host's main routing table, without its default routes.
type routes struct {
	read    time.Time
	subnets map[netip.Prefix]lb.Route
}

// to returns the longest match.
func (r *routes) to(ip netip.Addr) lb.Route {
	if time.Since(r.read) > routesLast {
		r.load()
	}
	for bits := ip.BitLen(); bits > 0; bits-- {
		if route, ok := r.subnets[netip.PrefixFrom(ip, bits).Masked()]; ok {
			return route
		}
	}
	return lb.NoRoute
}

func (r *routes) forget() { r.read = time.Time{} }

func (r *routes) load() {
	r.read = time.Now()
	all, err := netlink.RouteList(nil, netlink.FAMILY_ALL)
	if err != nil {
		return // the last copy will do
	}
	r.subnets = map[netip.Prefix]lb.Route{}
	kinds := map[int]lb.Route{} // by link
	for _, route := range all {
		subnet, err := netip.ParsePrefix(route.Dst.String())
		if err != nil {
			continue
		} else if route.Type != unix.RTN_UNICAST {
			r.subnets[subnet] = lb.NoRoute
			continue
		}
		if _, known := kinds[route.LinkIndex]; !known {
			kinds[route.LinkIndex] = lb.Routed
			if link, err := netlink.LinkByIndex(route.LinkIndex); err == nil && link.Type() == "bridge" {
				kinds[route.LinkIndex] = lb.Bridged
			}
		}
		r.subnets[subnet] = kinds[route.LinkIndex]
	}
}
