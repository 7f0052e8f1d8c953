package config

import (
	"net/netip"
	"strings"

	"drover/internal/escape"
)

// listens reads a `listen` key of any section, and enters it for the checks
// across sections.
func (v value) listens(protocol Protocol) []Listen {
	var listens []Listen
	for _, item := range v.atLeastOne("listener") {
		name, port, ok := item.hostPort("ADDRESS:PORT, IP:PORT or :PORT")
		if !ok {
			continue
		}
		if first := int(v.d.cfg.Ports); int(port) >= first && int(port) < first+PortCount {
			item.errorf("port %d is one of drover's own, %d to %d; choose another, or move those with the top-level key port",
				port, first, first+PortCount-1)
			continue
		}
		for _, ip := range item.listenIPs(name) {
			if len(v.d.listeners) == maxListeners {
				v.errorf("passes the limit of %d listeners, counting one for each IP", maxListeners)
				return listens
			}
			l := Listen{Endpoint: Endpoint{protocol, netip.AddrPortFrom(ip, port)}, Floating: v.d.cfg.floating(ip)}
			listens = append(listens, l)
			v.d.listeners = append(v.d.listeners, placed[Listen]{l, item})
		}
	}
	return listens
}

func (v value) listenIPs(name string) (ips []netip.Addr) {
	cfg := v.d.cfg
	ip, isIP := parseIP(name)
	_, isAddress := cfg.Address(name)
	switch {
	case name == "" || name == "*":
		return []netip.Addr{netip.IPv6Unspecified()}
	case isIP && ip.IsUnspecified():
		return []netip.Addr{ip}
	case isIP || isAddress:
		for _, h := range v.hosts(name) {
			if !h.ip.IsLoopback() && !cfg.IsFloating(h.ip) && cfg.Nodes.Count > 1 {
				v.warnf("%s is not under `addresses`, so it does not move: only a node that has it can answer there", h)
			}
			ips = append(ips, h.ip)
		}
	case strings.EqualFold(name, "localhost"):
		return []netip.Addr{localhost()}
	case !v.d.errs.full():
		hint := didYouMean(name, v.d.addressNames())
		if hint == "" {
			hint = "; expected a name under `addresses`, an IP, or nothing before the colon"
		}
		v.errorf("no address is named %s%s", escape.Quote(name), hint)
	}
	return ips
}

func localhost() netip.Addr { return netip.AddrFrom4([4]byte{127, 0, 0, 1}) }

// listenersByPort groups the listeners that could get in each other's way.
func (d *decoder) listenersByPort() map[uint16][]placed[Listen] {
	byPort := map[uint16][]placed[Listen]{}
	for _, l := range d.listeners {
		port := l.setting.Addr.Port()
		byPort[port] = append(byPort[port], l)
	}
	return byPort
}

func (d *decoder) refuseClashes() {
	byPort := d.listenersByPort()
	for _, l := range d.listeners {
		ip := l.setting.Addr.Addr()
		for _, earlier := range byPort[l.setting.Addr.Port()] {
			if earlier == l {
				break
			}
			if other := earlier.setting; other.Protocol == l.setting.Protocol && (other.Covers(ip) || l.setting.Covers(other.Addr.Addr())) {
				l.from.errorf("clashes with %s on line %d: both would listen on port %d of the same IP",
					earlier.from.path, earlier.from.at.line, l.setting.Addr.Port())
				break
			}
		}
	}
}

func (d *decoder) refuseLoops(protocol Protocol, backends []placed[Backend]) {
	byPort, chains := d.listenersByPort(), d.chains()
	for _, b := range backends {
		for _, l := range byPort[b.setting.Port] {
			if l.setting.Protocol != protocol || !d.reaches(b.setting, l.setting) || d.servesWeb(l.setting) ||
				chains.allows(b.setting, l.setting) {
				continue
			}
			hint := "name a server's own address and port"
			if l.setting.Addr.Addr().IsUnspecified() {
				hint = "listen on a floating address or on another port"
			}
			b.from.errorf("this backend is drover's own listener, %s on line %d; %s", l.from.path, l.from.at.line, hint)
			break
		}
	}
}

// reaches reports whether the file alone shows that b leads to a listener.
func (d *decoder) reaches(b Backend, l Listen) bool {
	ip, bound := b.IP, l.Addr.Addr()
	if b.Host == "localhost" {
		ip = localhost()
	}
	switch {
	case b.Kind == BackendService:
		return bound.IsUnspecified()
	case b.Kind == BackendNodes:
		return bound.IsUnspecified() || len(b.Nodes) == 0 && d.seeds[host{ip: bound}]
	case !ip.IsValid():
		return bound.IsUnspecified() && d.seeds[host{name: b.Host}]
	case bound.IsUnspecified():
		return l.Covers(ip) && (ip.IsLoopback() || d.cfg.IsFloating(ip) || d.seeds[host{ip: ip}])
	}
	return ip == bound
}
