package podnet

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"

	"drover/internal/phrase"
)

// protocol marks drover's routes. iproute2's rt_protos gives it to no other program.
const protocol = 118

// Peer is another node that runs pods.
type Peer struct {
	Name    string
	Address netip.Addr
	Subnet  netip.Prefix
	Down    bool
}

// Route keeps a route to each peer's pods, and to no others. The error names the peers
// that it cannot reach.
func (n Network) Route(peers []Peer) error {
	var routes []netlink.Route
	var apart []string
	for _, peer := range peers {
		link, ok := neighbour(peer.Address)
		if !ok {
			apart = append(apart, fmt.Sprintf("%s (%s)", peer.Name, peer.Address))
			continue
		}
		// Without a source, the kernel might choose a floating address.
		routes = append(routes, netlink.Route{Dst: ipNet(peer.Subnet), Gw: peer.Address.AsSlice(), LinkIndex: link, Src: n.Address.AsSlice()})
	}
	services, err := n.serviceRoutes()
	err = errors.Join(err, setRoutes(append(routes, services...)))
	if len(apart) > 0 {
		err = errors.Join(err, fmt.Errorf("its pods cannot reach those of %s, as drover's pod network needs all nodes on one subnet; "+
			"move the nodes there, or set `network: off` and install a network plug-in with tunnels", strings.Join(phrase.AtMost(5, apart), ", ")))
	}
	return err
}

// neighbour finds the interface on which an address is reached without a router.
func neighbour(address netip.Addr) (link int, ok bool) {
	ways, err := netlink.RouteGet(address.AsSlice())
	if err != nil || len(ways) == 0 || ways[0].Gw != nil || ways[0].Via != nil {
		return 0, false
	}
	return ways[0].LinkIndex, true
}

// serviceRoutes stand in for a default route, without which the machine itself cannot send
// to a Service. kube-proxy changes the destination before a packet takes them.
func (n Network) serviceRoutes() ([]netlink.Route, error) {
	defaults, err := netlink.RouteListFiltered(netlink.FAMILY_V4, &netlink.Route{}, netlink.RT_FILTER_DST)
	if err != nil || len(defaults) > 0 {
		return nil, err
	}
	link, err := n.uplink()
	if err != nil {
		return nil, err
	}
	return []netlink.Route{{Dst: ipNet(n.Services), LinkIndex: link.Index, Scope: netlink.SCOPE_LINK, Src: n.Address.AsSlice()}}, nil
}

func setRoutes(wanted []netlink.Route) error {
	present, err := netlink.RouteListFiltered(netlink.FAMILY_V4, &netlink.Route{Protocol: protocol}, netlink.RT_FILTER_PROTOCOL)
	if err != nil {
		return fmt.Errorf("reading the routes: %w", err)
	}
	old := map[string]netlink.Route{}
	for _, route := range present {
		old[route.Dst.String()] = route
	}
	var errs []error
	for _, route := range wanted {
		was, ok := old[route.Dst.String()]
		delete(old, route.Dst.String())
		if ok && was.Gw.Equal(route.Gw) && was.LinkIndex == route.LinkIndex && was.Src.Equal(route.Src) {
			continue
		}
		route.Protocol = protocol
		if err := netlink.RouteReplace(&route); err != nil {
			errs = append(errs, fmt.Errorf("adding the route to %s: %w", route.Dst, err))
		}
	}
	for _, route := range old {
		route.Flags = 0 // the kernel reports some that it does not accept
		if err := netlink.RouteDel(&route); err != nil {
			errs = append(errs, fmt.Errorf("removing the route to %s: %w", route.Dst, err))
		}
	}
	return errors.Join(errs...)
}

// uplink is the interface that has the node's address.
func (n Network) uplink() (*netlink.LinkAttrs, error) {
	addresses, err := netlink.AddrList(nil, netlink.FAMILY_V4)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(addresses, func(a netlink.Addr) bool { return a.IP.Equal(n.Address.AsSlice()) })
	if i < 0 {
		return nil, fmt.Errorf("no interface has %s as an IPv4 address", n.Address)
	}
	link, err := netlink.LinkByIndex(addresses[i].LinkIndex)
	if err != nil {
		return nil, err
	}
	return link.Attrs(), nil
}

func ipNet(p netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: p.Masked().Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
}
