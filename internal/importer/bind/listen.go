package bind

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"drover/internal/importer/draft"
)

// listen reads listen-on and listen-on-v6, each of which is "any" by default.
func (r *reader) listen(options *statement, sc *scope) {
	port := "53"
	if s := sc.get("port"); s != nil {
		port = s.arg(1)
		r.report.Converted(s.at)
	}
	var all []*statement
	if options != nil {
		all = slices.DeleteFunc(slices.Clone(options.block), func(s *statement) bool { return !strings.HasPrefix(s.keyword(), "listen-on") })
	}
	for _, keyword := range []string{"listen-on", "listen-on-v6"} {
		if !slices.ContainsFunc(all, func(s *statement) bool { return s.keyword() == keyword }) {
			all = append(all, &statement{at: r.out.From, words: []string{keyword}, block: []*statement{{words: []string{"any"}}}})
		}
	}
	var listens []draft.Listen
	for _, s := range all {
		listens = append(listens, r.listeners(s, cmp.Or(s.after("port"), port))...)
	}
	// drover's listener on every IPv6 address takes IPv4 too.
	has := func(host string, port uint16) bool {
		return slices.ContainsFunc(listens, func(l draft.Listen) bool { return l.Host == host && l.Port == port })
	}
	for _, l := range listens {
		ip := netip.MustParseAddr(l.Host)
		switch every4, every6 := has("0.0.0.0", l.Port), has("::", l.Port); {
		case every4 && every6:
			l.Host = ""
		case l.Host == "::":
			r.report.Changed(l.From, "drover cannot listen on every IPv6 address but on only some of IPv4; add those of IPv6 to `listen` if they are needed")
			continue
		case every4 && ip.Is4():
			l.Host = "0.0.0.0"
		}
		r.out.Listen = append(r.out.Listen, l)
	}
	if len(r.out.Listen) == 0 {
		r.report.Unsupported(r.out.From, "no listener is left, so the name server is left out")
	}
}

func (r *reader) listeners(s *statement, portText string) (listens []draft.Listen) {
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil || s.after("http") != "" || cmp.Or(s.after("tls"), "none") != "none" || s.after("proxy") != "" {
		r.report.Unsupported(s.at, "drover listens on a port for plain DNS, with no TLS, HTTP or PROXY header")
		return nil
	}
	set, _ := r.allowed(s, clients{}, "this listener")
	if set.self || set.local { // as addresses of the server's own, both are all of them
		set = everyone()
	}
	for _, p := range set.subnets {
		if p.Addr().Is6() != (s.keyword() == "listen-on-v6") {
			continue
		}
		ips := []netip.Addr{p.Addr()}
		if p.Bits() > 0 && !p.IsSingleIP() {
			ips = slices.DeleteFunc(r.knownAddresses(), func(ip netip.Addr) bool { return !p.Contains(ip) })
			if len(ips) == 0 {
				r.report.Guard(s.at, "this listener", "drover listens on addresses, not on a subnet; give the one in %s with --address", p)
			} else {
				r.report.Changed(s.at, "drover listens on addresses, not on a subnet, so it takes those that the import knows in %s", p)
			}
		}
		for _, ip := range ips {
			listens = append(listens, draft.Listen{Host: ip.String(), Port: uint16(port), From: s.at})
		}
	}
	return listens
}

func (r *reader) knownAddresses() []netip.Addr {
	ips := slices.Concat([]netip.Addr{netip.MustParseAddr("127.0.0.1")}, r.imp.Floating, r.imp.Nodes, r.imp.Config.Nodes)
	for _, a := range r.imp.Config.Addresses {
		ips = append(ips, a.IPs...)
	}
	return ips
}
