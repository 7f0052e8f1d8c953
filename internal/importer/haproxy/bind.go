package haproxy

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"drover/internal/escape"
	"drover/internal/importer/draft"
)

// bind is one address and port of a bind line.
type bind struct {
	draft.Listen
	line   *statement
	params params // after the global defaults
}

const (
	bindValued = `accept-netscaler-cip alpn backlog curves ecdhe ca-file ca-ignore-err ca-sign-file ca-sign-pass ca-verify-file ciphers
		ciphersuites crl-file crt crt-ignore-err crt-list default-crt expose-fd gid group id interface level severity-output maxconn mode mss
		name namespace nice npn process proto quic-cc-algo shards ssl-max-ver ssl-min-ver tcp-ut thread tls-ticket-keys uid user verify
		sigalgs client-sigalgs guid-prefix`
	// bindHarmless change nothing that clients see, or are read elsewhere.
	bindHarmless = `accept-proxy backlog defer-accept id name nice process thread shards tfo transparent v4v6 v6only guid-prefix
		ssl alpn no-alpn ca-file crt crt-list default-crt strict-sni verify ciphers ssl-max-ver ssl-min-ver no-sslv3 no-tlsv10 no-tlsv11
		no-tlsv12 no-tlsv13 force-tlsv10 force-tlsv11 force-tlsv12 force-tlsv13 mode user group uid gid`
)

// binds reads a frontend's bind lines, and leaves out those that drover cannot have.
func (c *converter) binds(front *proxy) (all []bind) {
	for _, s := range front.lists["bind"] {
		own := c.readParams(s, s.from(2), bindValued)
		b := bind{line: s, params: own}
		if own.has("ssl") {
			b.params = slices.Concat(c.global.bind, own)
		}
		if !c.spend(s, len(b.params)) || !c.judgeBind(b) {
			continue
		}
		for address := range strings.SplitSeq(s.arg(1), ",") {
			for _, b.Listen = range c.listens(s, address) {
				all = append(all, b)
			}
			if len(all) > maxListeners {
				c.fail(s, "passes the limit of %d listeners", maxListeners)
				return nil
			}
		}
	}
	return c.mergeWildcards(all)
}

func (c *converter) judgeBind(b bind) (ok bool) {
	for _, p := range b.params {
		switch {
		case among(p.name, bindHarmless):
			c.Report.Converted(p.in.at)
		case among(p.name, "ciphersuites curves ecdhe sigalgs client-sigalgs prefer-client-ciphers dh-param"):
			c.Report.Changed(p.in.at, "the ciphers of TLS 1.3, the curves and their order are drover's own, and it has no DHE")
		case among(p.name, "no-tls-tickets tls-ticket-keys"):
			c.Report.Changed(p.in.at, "sessions resume by tickets, on the same node and until a reload")
		case among(p.name, "ca-ignore-err crt-ignore-err"):
			c.Report.Changed(p.in.at, "a client with a bad certificate is always refused")
		case among(p.name, "allow-0rtt npn no-ca-names mss tcp-ut maxconn"), p.name == "proto" && among(p.value, "h1 h2"):
			c.Report.Changed(p.in.at, "drover does without %s", p.name)
		default:
			c.Report.Guard(p.in.at, "the listener of line "+fmt.Sprint(b.line.at.Line), "drover has nothing like %s", escape.Quote(p.name))
			return false
		}
	}
	c.Report.Converted(b.line.at)
	return true
}

func (c *converter) listens(s *statement, address string) (all []draft.Listen) {
	family, host, ports := splitAddress(c.overLoopback(s, address))
	ip, err := netip.ParseAddr(host)
	switch {
	case strings.HasPrefix(family, "quic"):
		c.Report.Unsupported(s.at, "drover has no HTTP/3")
		return nil
	case !isTCP(family):
		c.Report.Unsupported(s.at, "drover listens only on TCP ports, and not on %s", escape.Quote(address))
		return nil
	case (host == "" || host == "*") && strings.HasSuffix(family, "6"), ip == netip.IPv6Unspecified():
		host = ""
	case host == "" || host == "*" || host == "0":
		host = "0.0.0.0"
	case err != nil && host != "localhost":
		c.Report.Unsupported(s.at, "the import looks up no names; write the IP of %s", escape.Quote(host))
		return nil
	}
	first, last, isRange := strings.Cut(ports, "-")
	if !isRange {
		last = first
	}
	low, high := c.port(s, first), c.port(s, last)
	if high < low {
		c.fail(s, "the range %s is empty", ports)
	}
	for port := low; port <= high && len(all) <= maxListeners && c.err == nil; port++ {
		all = append(all, draft.Listen{Host: host, Port: uint16(port), From: s.at})
	}
	return all
}

// mergeWildcards makes one listener of those for every IPv4 and every IPv6 address,
// and drops those that it covers. They must have the same settings.
func (c *converter) mergeWildcards(all []bind) (kept []bind) {
	covers := func(wide, narrow bind) bool {
		return wide.Port == narrow.Port && wide.traits() == narrow.traits() && (wide.Host == "" || wide.Host == narrow.Host ||
			wide.Host == "0.0.0.0" && narrow.Host != "" && !strings.Contains(narrow.Host, ":"))
	}
	for i, b := range all {
		hasIPv4 := func(other bind) bool { return other.Host == "0.0.0.0" && covers(b, other) }
		switch {
		case b.Host == "" && b.params.has("v6only") && !slices.ContainsFunc(all, hasIPv4):
			c.Report.Guard(b.line.at, "this listener", "drover cannot listen on every IPv6 address without IPv4")
		case slices.ContainsFunc(kept, func(other bind) bool { return covers(other, b) }):
		case slices.ContainsFunc(all[i+1:], func(other bind) bool { return covers(other, b) && other.Host != b.Host }):
		default:
			kept = append(kept, b)
		}
	}
	return kept
}

// traits is the same for binds that one balancer can serve alike.
func (b bind) traits() string {
	var traits []string
	for _, p := range b.params {
		if among(p.name, bindHarmless) && !among(p.name, "backlog defer-accept id name nice process thread shards tfo transparent v4v6 v6only") {
			traits = append(traits, p.name+"="+p.value)
		}
	}
	return strings.Join(traits, "\x00")
}

// groupBinds gives each balancer its binds. A balancer has one kind of TLS, on some
// ports or all, and one choice about the PROXY protocol.
func groupBinds(all []bind, byPort bool) (groups [][]bind) {
	clashes := func(a, b bind) bool {
		switch secure := a.params.has("ssl"); {
		case a.params.has("accept-proxy") != b.params.has("accept-proxy"), byPort && a.Port != b.Port:
			return true
		case secure != b.params.has("ssl"):
			return a.Port == b.Port
		default:
			return secure && a.line != b.line && a.traits() != b.traits()
		}
	}
	for _, b := range all {
		i := slices.IndexFunc(groups, func(group []bind) bool {
			return !slices.ContainsFunc(group, func(other bind) bool { return clashes(b, other) })
		})
		if i < 0 {
			i, groups = len(groups), append(groups, nil)
		}
		groups[i] = append(groups[i], b)
	}
	return groups
}

// proxySenders is accept_proxy.
func (l *listener) proxySenders() *draft.Node {
	all := l.binds[0].params.has("accept-proxy")
	var senders []cond
	for _, s := range l.front.lists["tcp-request connection"] {
		if s.arg(2) != "expect-proxy" {
			continue
		}
		when, err := scope{listener: l, proxy: l.front, line: s}.condition(s.from(4))
		if err != nil || !when.isAlways() && (when.fact != "client_ip" || when.test != "in") {
			l.guard(s, "drover expects a PROXY header by the sender's address only")
		}
		l.Report.Converted(s.at)
		all, senders = all || when.isAlways(), append(senders, when)
	}
	if all {
		return draft.Bool(true)
	}
	return draft.Texts(or(senders...).patterns...)
}
