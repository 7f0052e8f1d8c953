package mesh

import (
	"net/netip"
	"slices"
	"strings"
)

// local is one of this host's addresses.
type local struct {
	prefix  netip.Prefix // the address, and the length of its subnet
	ifindex int
	ifname  string

	unusable     bool // not yet, or never, cleared by duplicate detection
	borrowed     bool // looks like an alias, a privacy address or somebody's floating address
	up           bool
	defaultRoute bool // its interface has the default route
	routesToSeed bool
}

func (l local) addr() netip.Addr { return l.prefix.Addr() }

// hostOnly reports whether the interface is one that container and VM tools
// make. Its address is often the same on every host, and reaches no other.
func (l local) hostOnly() bool {
	return slices.ContainsFunc([]string{
		"docker", "podman", "cni", "flannel", "cali", "tunl", "vxlan.calico", "cilium", "lxc", "lxd", "incus", "weave",
		"kube-", "nodelocaldns", "antrea", "ovn-k8s", "virbr", "veth", "vmnet", "vboxnet",
	}, func(prefix string) bool { return strings.HasPrefix(l.ifname, prefix) }) ||
		// Docker's networks, but not OpenShift's br-ex.
		strings.HasPrefix(l.ifname, "br-") && len(l.ifname) == len("br-")+12
}

// behindNAT reports whether the address is from the private NAT that
// VirtualBox and QEMU give to each VM.
func (l local) behindNAT() bool {
	return l.prefix.Masked() == netip.MustParsePrefix("10.0.2.0/24") ||
		netip.MustParsePrefix("fec0::/64").Contains(l.addr()) || netip.MustParsePrefix("fd17:625c:f037:2::/64").Contains(l.addr())
}

func (l local) onLinkWith(addrs []netip.Addr) bool {
	return slices.ContainsFunc(addrs, func(a netip.Addr) bool { return a != l.addr() && l.prefix.Contains(a) })
}

// clues are what is known about which address is this node's own.
type clues struct {
	network  []netip.Prefix
	floating []netip.Addr
	listed   []netip.Addr // the resolved `nodes`
	beacons  []netip.Addr // where other nodes' beacons came from
	current  netip.Addr
}

// allows reports whether an address could be this node's own at all. It is
// better to wait for one than to settle on one that no other node can reach.
func (c clues) allows(l local) bool {
	addr := l.addr()
	switch {
	case l.unusable || addr.IsLinkLocalUnicast() || slices.Contains(c.floating, addr):
		return false
	case len(c.network) > 0:
		return inAny(c.network, addr) && (!addr.IsLoopback() || slices.ContainsFunc(c.network, isLoopback))
	case slices.Contains(c.listed, addr):
		return true
	case len(c.listed) > 0 && !slices.ContainsFunc(c.listed, func(a netip.Addr) bool { return a.Is4() == addr.Is4() }):
		return false
	default:
		return addr.IsGlobalUnicast() && (!l.hostOnly() || l.onLinkWith(c.listed))
	}
}

func isLoopback(p netip.Prefix) bool { return p.Addr().IsLoopback() }

func (c clues) candidates(locals []local) []local {
	return slices.DeleteFunc(slices.Clone(locals), func(l local) bool { return !c.allows(l) })
}

// choose picks this node's own address, or none.
func (c clues) choose(locals []local) netip.Addr {
	best := c.candidates(locals)
	for _, good := range []func(local) bool{
		func(l local) bool { return slices.Contains(c.listed, l.addr()) },
		func(l local) bool { return !l.hostOnly() },
		func(l local) bool { return l.onLinkWith(c.listed) },
		func(l local) bool { return l.routesToSeed },
		func(l local) bool {
			return l.onLinkWith(c.beacons) || l.addr().Is4() && c.sharesLinkWithBeacon(l, locals)
		},
		func(l local) bool { return !l.behindNAT() },
		func(l local) bool { return l.addr().Is4() },
		func(l local) bool { return !l.borrowed },
		func(l local) bool { return l.defaultRoute },
		func(l local) bool { return l.addr() == c.current },
		func(l local) bool { return l.up },
	} {
		best = prefer(best, good)
	}
	if len(best) == 0 {
		return netip.Addr{}
	}
	return best[0].addr()
}

// sharesLinkWithBeacon keeps a node from turning to IPv6 just because the IPv6
// beacon of a pair came first.
func (c clues) sharesLinkWithBeacon(l local, locals []local) bool {
	return slices.ContainsFunc(locals, func(o local) bool { return o.ifindex == l.ifindex && o.onLinkWith(c.beacons) })
}
