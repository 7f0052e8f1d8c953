package config

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"drover/internal/config/zonefile"
	"drover/internal/escape"
	"drover/internal/phrase"
)

const maxUpstreams = 8 // of one zone

func (d *decoder) dns(v value) {
	if v = v.optional(); !v.given() {
		return
	}
	f := v.fields("a map with listen, and zones or forward")
	server := &DNS{Listen: f.require("listen").listensTwice()}
	d.cfg.DNS = server
	var budget zonefile.Budget
	taken := map[string]value{}
	for _, e := range f.get("zones").optional().entries("a map from zone names to zones") {
		if name, ok := e.zoneName(taken); ok {
			server.Zones = append(server.Zones, e.zone(name, &budget))
		}
	}
	for _, e := range f.get("forward").optional().entries(`a map from zone names to servers, such as {".": [192.0.2.1]}`) {
		if name, ok := e.zoneName(taken); ok {
			server.Forwards = append(server.Forwards, Forward{name, e.upstreams()})
		}
	}
	server.Allow = f.get("allow").forwardClients()
	if f.done() && len(taken) == 0 {
		v.warnf("has neither zones nor forward, so it refuses every query")
	}
}

// listensTwice reads listeners that take both TCP and UDP.
func (v value) listensTwice() []Listen {
	before := v.d.errs.count
	listens := v.listens(TCP)
	if v.d.errs.count > before {
		return listens
	}
	return append(listens, v.listens(UDP)...) // a repeated finding is shown once
}

// zoneName reads v's key, which must not be among those taken.
func (v value) zoneName(taken map[string]value) (string, bool) {
	name, err := zonefile.Name(strings.ToLower(v.key), ".")
	_, isIP := parseIP(v.key)
	if err != nil || isIP || strings.ContainsFunc(v.key, func(r rune) bool { return !isNameRune(r) && r != '/' && r != '*' }) {
		v.errorf(`expected the name of a zone in ASCII, such as lab.example, or "." for all names`)
		return "", false
	}
	if first, ok := taken[name]; ok {
		v.errorf("this zone is already %s on line %d", first.path, first.at.line)
		return "", false
	}
	if rest, ok := strings.CutPrefix(name, "*."); ok {
		v.warnf("a * in a zone's name is no wildcard; %s already covers every name below it", escape.Quote(cmp.Or(rest, ".")))
	}
	taken[name] = v
	return name, true
}

func (v value) upstreams() (upstreams []netip.AddrPort) {
	for _, item := range v.atLeastOne("server") {
		for _, at := range item.upstream() {
			if v.d.isOwnDNS(at) {
				item.warnf("%s is this cluster's own DNS listener, so queries would loop; name another server", at)
			}
			if !slices.Contains(upstreams, at) {
				upstreams = append(upstreams, at)
			}
		}
	}
	if len(upstreams) > maxUpstreams {
		v.errorf("passes the limit of %d servers, counting one for each IP", maxUpstreams)
	}
	return upstreams
}

// upstream reads one server. The name of a floating address gives one for each IP.
func (v value) upstream() (upstreams []netip.AddrPort) {
	const want = "an IP or the name of a floating address, perhaps with :PORT"
	name, ok := v.scalar(want)
	port := uint16(53)
	if _, isIP := parseIP(name); ok && !isIP && strings.Contains(name, ":") {
		name, port, ok = v.hostPort(want)
	}
	if !ok {
		return nil
	}
	for _, h := range v.hosts(name) {
		if !h.ip.IsValid() {
			v.errorf("expected %s, not %s%s", want, escape.Quote(name), didYouMean(name, v.d.addressNames()))
			return nil
		}
		upstreams = append(upstreams, netip.AddrPortFrom(h.ip, port))
	}
	return upstreams
}

// isOwnDNS reports whether the file alone shows that at is the name server.
// Other loopback addresses may belong to a stub resolver.
func (d *decoder) isOwnDNS(at netip.AddrPort) bool {
	ip := at.Addr()
	return slices.ContainsFunc(d.cfg.DNS.Listen, func(l Listen) bool {
		own := l.Addr.Addr() == ip || ip == localhost() || d.cfg.IsFloating(ip) || d.seeds[host{ip: ip}]
		return own && l.Addr.Port() == at.Port() && l.Covers(ip)
	})
}

func (d *decoder) addressNames() []string {
	return phrase.Each(d.cfg.Addresses, func(a Address) string { return a.Name })
}

func (v value) forwardClients() Clients {
	if !v.given() {
		return Clients{Local: true, Private: true}
	}
	return v.clients("lets everyone use the forwarding; if the Internet reaches this port, that is an open resolver")
}

// clients reads who may ask. ifEveryone is the warning, if any, for a subnet that holds all.
func (v value) clients(ifEveryone string) (c Clients) {
	for _, item := range v.atLeastOne("subnet") {
		switch {
		case item.isWord("self"):
			c.Self = true
		case item.isWord("local"):
			c.Local = true
		case item.isWord("localnets"):
			c.Localnets = true
		case item.isWord("private"):
			c.Private = true
		default:
			if subnet, ok := item.source("a subnet, an IP, self, local, localnets or private"); ok {
				c.Subnets = append(c.Subnets, subnet)
				if subnet.Bits() == 0 && ifEveryone != "" {
					item.warnf("%s", ifEveryone)
				}
			}
		}
	}
	return c
}

// source reads a subnet, or an IP as the subnet of one host.
func (v value) source(want string) (netip.Prefix, bool) {
	text, ok := v.scalar(want)
	if !ok {
		return netip.Prefix{}, false
	}
	if strings.Contains(text, "/") {
		return v.subnet(text)
	}
	ip, ok := parseIP(text)
	if !ok {
		v.mismatch(want)
	}
	return netip.PrefixFrom(ip, ip.BitLen()), ok
}
