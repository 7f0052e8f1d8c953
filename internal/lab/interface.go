package lab

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Interface is a host's network card and the cable from it to the switch.
type Interface struct {
	Name string // on the host: eth0, eth1, ...
	Port string // on the switch: "n1" for n1's eth0, "n1.1" for its eth1
	MAC  net.HardwareAddr
	LAN  *LAN

	host *Host

	// Guarded by the lab's mutex. Both outlast a loss of power.
	unplugged, blocked bool
}

// Connect gives a running host one more interface.
func (h *Host) Connect(lan *LAN) (*Interface, error) {
	h.lab.mu.Lock()
	defer h.lab.mu.Unlock()
	return h.connect(lan)
}

func (h *Host) connect(lan *LAN) (*Interface, error) {
	h.lab.ports++
	i := &Interface{
		Name: fmt.Sprintf("eth%d", len(h.interfaces)),
		Port: h.Name,
		MAC:  net.HardwareAddr{0x02, 0, 0, byte(h.lab.ports >> 8), byte(h.lab.ports), h.number},
		LAN:  lan,
		host: h,
	}
	if len(h.interfaces) > 0 {
		i.Port = fmt.Sprintf("%s.%d", h.Name, len(h.interfaces))
	}
	if err := i.create(); err != nil {
		return nil, err
	}
	h.interfaces = append(h.interfaces, i)
	return i, nil
}

// Interfaces lists the host's interfaces, eth0 first.
func (h *Host) Interfaces() []*Interface {
	h.lab.mu.Lock()
	defer h.lab.mu.Unlock()
	return slices.Clone(h.interfaces)
}

// IP is the host's own IPv4 address on eth0.
func (h *Host) IP() netip.Addr { return h.Interfaces()[0].IP() }

// IP6 is the host's own IPv6 address on eth0.
func (h *Host) IP6() netip.Addr { return h.Interfaces()[0].IP6() }

// MAC is the hardware address of eth0.
func (h *Host) MAC() net.HardwareAddr { return h.Interfaces()[0].MAC }

// IP is the interface's own IPv4 address.
func (i *Interface) IP() netip.Addr { return i.LAN.Addr(i.number()) }

// IP6 is the interface's own IPv6 address.
func (i *Interface) IP6() netip.Addr { return i.LAN.Addr6(i.number()) }

func (i *Interface) number() uint8 {
	i.host.lab.mu.Lock()
	defer i.host.lab.mu.Unlock()
	return i.host.number
}

// create makes the cable and returns when it carries traffic.
func (i *Interface) create() error {
	m := i.host.machine.Load()
	if m == nil {
		return ErrPoweredOff
	}
	cable := &netlink.Veth{
		LinkAttrs:        netlink.NewLinkAttrs(),
		PeerName:         i.Name,
		PeerHardwareAddr: i.MAC,
		PeerNamespace:    netlink.NsFd(m.net.Fd()),
		PeerTxQLen:       -1,
	}
	cable.Name, cable.MasterIndex = i.Port, i.LAN.bridge.Attrs().Index
	// The kernel reports a change of carrier at once, rather than within a
	// second, only if the two ends have different indexes.
	i.host.lab.ports++
	cable.Index = 1000 + i.host.lab.ports
	err := i.host.lab.Switch.Do(func() error { return netlink.LinkAdd(cable) })
	if err == nil {
		err = i.host.Do(func() error { return onLink(i.Name, i.configure) })
	}
	if err == nil && !i.unplugged {
		err = i.raisePort()
	}
	if err != nil {
		return fmt.Errorf("connect %s of %s: %w", i.Name, i.host.Name, err)
	}
	return nil
}

func (i *Interface) configure(link netlink.Link) error {
	prefixes := []netip.Prefix{netip.PrefixFrom(i.LAN.Addr(i.host.number), i.LAN.IPv4.Bits())}
	if hasIPv6() {
		prefixes = append(prefixes, netip.PrefixFrom(i.LAN.Addr6(i.host.number), i.LAN.IPv6.Bits()))
		if err := sysctl("net/ipv6/conf/"+i.Name+"/keep_addr_on_down", "1"); err != nil {
			return err
		}
	}
	for _, p := range prefixes {
		if err := netlink.AddrAdd(link, netlinkAddr(p)); err != nil {
			return err
		}
	}
	if err := netlink.LinkSetUp(link); err != nil {
		return err
	}
	return i.addDefaultRoutes()
}

func (i *Interface) addDefaultRoutes() error {
	if i.Name != "eth0" || i.LAN.router == nil || i.host.forwards {
		return nil
	}
	gateways := []netip.Addr{i.LAN.Addr(routerNumber)}
	if hasIPv6() {
		gateways = append(gateways, i.LAN.Addr6(routerNumber))
	}
	for _, gateway := range gateways {
		if err := netlink.RouteReplace(&netlink.Route{Gw: gateway.AsSlice()}); err != nil {
			return fmt.Errorf("route through %s: %w", gateway, err)
		}
	}
	return nil
}

// raisePort gives the interface carrier and waits until it is usable. Duplicate
// address detection is off only meanwhile: an address that a program adds later
// waits for it, as on a real host.
func (i *Interface) raisePort() error {
	return i.host.Do(func() error {
		dad := "net/ipv6/conf/" + i.Name + "/accept_dad"
		if err := errors.Join(optionalSysctl(dad, "0"), i.onPort(netlink.LinkSetUp)); err != nil {
			return err
		}
		return errors.Join(await(i.Name+" to come up", i.usable), optionalSysctl(dad, "1"))
	})
}

func (i *Interface) usable() (bool, error) {
	link, err := netlink.LinkByName(i.Name)
	if err != nil || link.Attrs().Flags&net.FlagUp == 0 {
		return true, err // the host itself keeps it down
	}
	up := link.Attrs().OperState == netlink.OperUp
	err = i.onPort(func(port netlink.Link) error {
		up = up && port.Attrs().OperState == netlink.OperUp
		return nil
	})
	if err != nil || !up || !hasIPv6() {
		return up, err
	}
	addrs, err := dump(func() ([]netlink.Addr, error) { return netlink.AddrList(link, netlink.FAMILY_V6) })
	// With no address at all, IPv6 has been turned off on this host.
	return len(addrs) == 0 || slices.ContainsFunc(addrs, func(a netlink.Addr) bool {
		return a.IP.IsLinkLocalUnicast() && a.Flags&unix.IFA_F_TENTATIVE == 0
	}), err
}

func (i *Interface) onPort(fn func(netlink.Link) error) error {
	return i.host.lab.Switch.Do(func() error { return onLink(i.Port, fn) })
}

func onLink(name string, fn func(netlink.Link) error) error {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return fn(link)
}

func hasIPv6() bool {
	_, err := os.Stat("/proc/sys/net/ipv6")
	return err == nil
}
