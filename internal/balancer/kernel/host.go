package kernel

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"drover/internal/config"
)

const (
	firstPort, lastPort = 1024, 65535
	// fewestPorts is the least that a listener on a node's own address is worth.
	fewestPorts = 1024
)

// host is this machine's network at one moment.
type host struct {
	links    map[uint32]hostLink
	own      map[netip.Addr]ownAddress // neither floating, loopback nor link-local
	routes   map[netip.Addr]uint32     // filled as asked; 0: there is none
	floating map[netip.Addr]config.Address
	// The ports that the host does not give to its own connections.
	firstSpare, spare int
}

type hostLink struct {
	name     string
	ethernet bool
	mtu      uint32
}

type ownAddress struct {
	subnet netip.Prefix
	link   uint32
}

func survey(addresses []config.Address) (*host, error) {
	h := &host{
		links: map[uint32]hostLink{}, own: map[netip.Addr]ownAddress{}, routes: map[netip.Addr]uint32{},
		floating: map[netip.Addr]config.Address{},
	}
	for _, a := range addresses {
		for _, ip := range a.IPs {
			h.floating[ip] = a
		}
	}
	links, err := netlink.LinkList()
	if err != nil {
		return nil, err
	}
	for _, l := range links {
		a := l.Attrs()
		h.links[uint32(a.Index)] = hostLink{name: a.Name, mtu: uint32(a.MTU), ethernet: a.EncapType == "ether" || a.Index == loopback}
	}
	addrs, err := netlink.AddrList(nil, netlink.FAMILY_ALL)
	if err != nil {
		return nil, err
	}
	for _, a := range addrs {
		ip, _ := netip.AddrFromSlice(a.IP)
		bits, _ := a.Mask.Size()
		if ip = ip.Unmap(); ip.IsGlobalUnicast() && !h.floats(ip) {
			h.own[ip] = ownAddress{netip.PrefixFrom(ip, bits), uint32(a.LinkIndex)}
		}
	}
	var low, high int
	text, err := os.ReadFile("/proc/sys/net/ipv4/ip_local_port_range") // it holds for IPv6 too
	if _, unreadable := fmt.Sscan(string(text), &low, &high); errors.Join(err, unreadable) == nil {
		if h.firstSpare, h.spare = firstPort, low-firstPort; lastPort-high > h.spare {
			h.firstSpare, h.spare = high+1, lastPort-high
		}
	}
	return h, nil
}

func (h *host) floats(ip netip.Addr) bool { _, ok := h.floating[ip]; return ok }

func (h *host) owns(ip netip.Addr) bool { _, ok := h.own[ip]; return ok }

// route is the interface towards a backend, or 0.
func (h *host) route(to netip.Addr) uint32 {
	index, known := h.routes[to]
	if !known {
		if found, err := netlink.RouteGet(to.AsSlice()); err == nil && len(found) > 0 {
			index = uint32(found[0].LinkIndex)
			if found[0].Type == unix.RTN_LOCAL {
				index = loopback
			}
		}
		if _, exists := h.links[index]; !exists {
			index = 0 // it is newer than this survey
		}
		h.routes[to] = index
	}
	return index
}

// linkOf is the interface that has an IP, or would have it if it floats, or 0.
func (h *host) linkOf(ip netip.Addr) (index uint32) {
	address, floats := h.floating[ip]
	if !floats {
		return h.own[ip].link
	}
	if address.Interface != "" {
		for index, l := range h.links {
			if l.name == address.Interface {
				return index
			}
		}
		return 0
	}
	// An IP in no subnet goes where its siblings are.
	for _, ip := range slices.Concat([]netip.Addr{ip}, address.IPs) {
		longest := -1
		for _, own := range h.own {
			bits := own.subnet.Bits()
			if own.link != loopback && own.subnet.Contains(ip) && (bits > longest || bits == longest && own.link < index) {
				index, longest = own.link, bits
			}
		}
		if index != 0 {
			break
		}
	}
	return index
}

// front describes an IP to the programs, or says why they cannot serve it.
func (h *host) front(ip netip.Addr) (f front, obstacle string) {
	f = front{Link: h.linkOf(ip), Floating: h.floats(ip), FirstPort: firstPort, Ports: lastPort - firstPort + 1}
	f.MTU = h.links[f.Link].mtu
	if !f.Floating {
		f.FirstPort, f.Ports = uint16(h.firstSpare), uint16(h.spare)
	}
	switch l := h.links[f.Link]; {
	case f.Link == 0:
		return f, fmt.Sprintf("this node has no interface for %s", ip)
	case !l.ethernet || f.Link == loopback:
		return f, fmt.Sprintf("%s is on %s, which is not an Ethernet interface", ip, l.name)
	case !f.Floating && h.spare < fewestPorts:
		return f, fmt.Sprintf("net.ipv4.ip_local_port_range leaves %s no source ports to spare; listen on a floating address", ip)
	}
	return f, ""
}

// obstacleTo says why the programs cannot reach a backend, if they cannot.
func (h *host) obstacleTo(backend netip.AddrPort) string {
	switch ip := backend.Addr(); {
	case !ip.IsGlobalUnicast():
		return fmt.Sprintf("the backend %s is on a loopback or link-local address", backend)
	case h.floats(ip):
		return fmt.Sprintf("the backend %s is on a floating address", backend)
	}
	if l, routed := h.links[h.route(backend.Addr())]; routed && !l.ethernet {
		return fmt.Sprintf("the backend %s is behind %s, which is not an Ethernet interface", backend, l.name)
	}
	return ""
}
