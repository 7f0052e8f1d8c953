package address

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// route is an IPv6 route that expires, which the netlink library cannot make.
type route struct {
	table, kind uint8
	to          netip.Prefix
	index       int
}

// localRoute makes the host take in packets for an IPv6 address that is on none of its
// interfaces, so that it neither answers for it by NDP nor uses it as a source.
func localRoute(s site) route {
	return route{unix.RT_TABLE_LOCAL, unix.RTN_LOCAL, s.prefix, s.link.index}
}

// subnetRoute leads to an IPv6 site's given subnet. The one that would come with the
// address would go with it too, at the start of a drain.
func subnetRoute(s site) route {
	return route{unix.RT_TABLE_MAIN, unix.RTN_UNICAST, s.given, s.link.index}
}

// put adds the route or renews its lifetime.
func (r route) put(lifetime time.Duration) error {
	req := r.request(unix.RTM_NEWROUTE, unix.NLM_F_CREATE)
	req.AddData(nl.NewRtAttr(unix.RTA_EXPIRES, nl.Uint32Attr(uint32(lifetime/time.Second))))
	if _, err := req.Execute(unix.NETLINK_ROUTE, 0); !errors.Is(err, unix.EEXIST) { // which renews it all the same
		return err
	}
	return nil
}

// remove reports nothing: the route expires in any case.
func (r route) remove() { _, _ = r.request(unix.RTM_DELROUTE, 0).Execute(unix.NETLINK_ROUTE, 0) }

func (r route) request(kind, flags int) *nl.NetlinkRequest {
	const metric = 7640 // sets it apart from the route that comes with an address
	req := nl.NewNetlinkRequest(kind, flags|unix.NLM_F_ACK)
	req.AddData(&nl.RtMsg{RtMsg: unix.RtMsg{
		Family: unix.AF_INET6, Dst_len: uint8(r.to.Bits()), Table: r.table, Protocol: unix.RTPROT_STATIC, Type: r.kind,
	}})
	req.AddData(nl.NewRtAttr(unix.RTA_DST, r.to.Addr().AsSlice()))
	req.AddData(nl.NewRtAttr(unix.RTA_OIF, nl.Uint32Attr(uint32(r.index))))
	req.AddData(nl.NewRtAttr(unix.RTA_PRIORITY, nl.Uint32Attr(metric)))
	return req
}

// forgetRoutes makes the host's sockets look for a new route to an IPv6 address that
// has just become local. They keep the one from the main table until that table
// changes, and the kernel tells them of a new address only after duplicate detection.
func forgetRoutes(s site) {
	r := localRoute(s)
	r.table = unix.RT_TABLE_MAIN
	if r.put(time.Second) == nil {
		r.remove()
	}
}

// misrouted says why the host's answers would not reach the neighbours of an IP that
// it has, if they would not. An IP that is routed to the host has no neighbours.
func (m *Manager) misrouted(s site) string {
	ip, own := s.ip(), s.link.source(s.ip())
	subnet := s.link.subnet(ip).Masked()
	if s.given.IsValid() {
		subnet = s.given
	}
	numbered := own.IsValid() && !own.IsLinkLocalUnicast()
	if !s.link.ethernet || ip.IsLinkLocalUnicast() || numbered && !subnet.IsValid() {
		return ""
	}
	raw := ip.AsSlice()
	raw[len(raw)-1] ^= 1
	routes, _ := m.handle.RouteGetWithOptions(raw, &netlink.RouteGetOptions{SrcAddr: ip.AsSlice()}) // none if it is unreachable
	other := slices.IndexFunc(m.links, func(l *hostInterface) bool { return len(routes) > 0 && l.index == routes[0].LinkIndex })
	switch {
	case len(routes) > 0 && (routes[0].Type != unix.RTN_UNICAST || routes[0].LinkIndex == s.link.index):
	case !subnet.IsValid():
		return fmt.Sprintf("has no route to the neighbours of %s on %s, where it has no address of its own; write the IP with its prefix length", ip, s.link.name)
	case other >= 0:
		return fmt.Sprintf("has %s on %s, but answers %s by way of %s; unless the two are one network, give them different subnets",
			ip, s.link.name, subnet, m.links[other].name)
	}
	return ""
}
