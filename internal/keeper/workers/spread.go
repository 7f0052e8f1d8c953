package workers

import (
	"errors"
	"net"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"drover/internal/config"
)

// spread lists the listeners to open. A DNS listener on every address becomes one
// on each address if its port is taken on some, as by systemd-resolved's stub on
// 127.0.0.53. The list must then be made again as the host's addresses change.
func spread(cfg *config.Config, open []Socket) (listens []config.Listen, follows bool) {
	for _, l := range cfg.Listens() {
		isOpen := slices.ContainsFunc(open, func(s Socket) bool { return s.Listen.Endpoint == l.Endpoint })
		if isOpen || !l.Addr.Addr().IsUnspecified() || !cfg.DNS.Serves(l.Endpoint) || !taken(l.Endpoint) {
			listens = append(listens, l)
			continue
		}
		follows = true
		for _, each := range ownAddresses(cfg) {
			if ip := each.Addr.Addr(); l.Covers(ip) && !ip.IsLinkLocalUnicast() {
				each.Endpoint = config.Endpoint{Protocol: l.Protocol, Addr: netip.AddrPortFrom(ip, l.Addr.Port())}
				listens = append(listens, each)
			}
		}
	}
	return listens, follows
}

func taken(e config.Endpoint) bool {
	fd, _, err := bind(e, false)
	if err == nil {
		unix.Close(fd)
	}
	return errors.Is(err, unix.EADDRINUSE)
}

// ownAddresses gives a listener with no port for each IP that the host has or
// may get. Of the loopback addresses, only the usual ones count.
func ownAddresses(cfg *config.Config) (listens []config.Listen) {
	add := func(ip netip.Addr, floating string) {
		if l := (config.Listen{Endpoint: config.Endpoint{Addr: netip.AddrPortFrom(ip, 0)}, Floating: floating}); !slices.Contains(listens, l) {
			listens = append(listens, l)
		}
	}
	for _, a := range cfg.Addresses {
		for _, ip := range a.IPs {
			add(ip, a.Name)
		}
	}
	addrs, _ := net.InterfaceAddrs() // the next round tries again
	for _, addr := range addrs {
		prefix, err := netip.ParsePrefix(addr.String())
		if ip := prefix.Addr(); err == nil && !cfg.IsFloating(ip) && (!ip.IsLoopback() || ip == loopback(ip)) {
			add(ip, "")
		}
	}
	return listens
}

// openBeside is openSocket, except that a UDP listener is bound while a wider one
// that a reload drops is still open, so that no datagram falls between the two.
// They share the port only for that moment, which keeps other programs out.
func openBeside(l config.Listen, old []Socket) (Socket, error) {
	i := slices.IndexFunc(old, func(o Socket) bool {
		return o.Listen.Protocol == config.UDP && o.Listen.Addr.Port() == l.Addr.Port() && o.Listen.Covers(l.Addr.Addr())
	})
	if l.Protocol != config.UDP || i < 0 {
		return openSocket(l)
	}
	share := func(fd, on int) { _ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, on) } // else bind fails
	share(old[i].FD, 1)
	defer share(old[i].FD, 0)
	fd, _, err := bind(l.Endpoint, false, unix.SO_REUSEADDR)
	if err == nil {
		share(fd, 0)
	}
	return Socket{Listen: l, FD: fd}, explainBind(l, err)
}
