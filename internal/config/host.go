package config

import (
	"net"
	"net/netip"
	"strconv"
	"strings"

	"drover/internal/escape"
)

func parseIP(text string) (netip.Addr, bool) {
	ip, err := netip.ParseAddr(text)
	return ip.Unmap(), err == nil
}

// unusable says why no host can have this IP, or "".
func unusable(ip netip.Addr) string {
	switch {
	case ip.Zone() != "":
		return "has a zone, which would differ from node to node"
	case ip.IsUnspecified(), ip.Is4() && ip.As4()[0] == 0:
		return "is not the address of a host"
	case ip.IsMulticast():
		return "is a multicast address"
	case ip == netip.AddrFrom4([4]byte{255, 255, 255, 255}):
		return "is the broadcast address"
	}
	return ""
}

// needsZone reports whether a socket for ip would have to name an interface.
func needsZone(ip netip.Addr) bool { return ip.Is6() && ip.IsLinkLocalUnicast() }

// ip reads the address of a host.
func (v value) ip() (netip.Addr, bool) {
	const want = "an IP address"
	text, ok := v.scalar(want)
	if !ok {
		return netip.Addr{}, false
	}
	ip, ok := parseIP(text)
	if !ok {
		v.errorf("expected %s, not %s%s", want, escape.Quote(text), hostHint(text))
	}
	return ip, ok && v.usable(ip)
}

func (v value) usable(ip netip.Addr) bool {
	why := unusable(ip)
	if why != "" {
		v.errorf("%s %s", escape.Quote(ip.String()), why)
	}
	return why == ""
}

// hostHint ends a message about text that should have been a host.
func hostHint(text string) string {
	if prefix, err := netip.ParsePrefix(text); err == nil {
		return "; leave out the prefix length: " + prefix.Addr().String()
	}
	if strings.Contains(text, "://") {
		return "; leave out the scheme and any path"
	}
	if strings.ContainsAny(text, ", ") {
		return "; write several as a list: [a, b]"
	}
	if _, port, err := net.SplitHostPort(text); err == nil && isDigits(port) {
		return "; leave out the port"
	}
	if strings.Count(text, ".") == 3 && isDigits(strings.ReplaceAll(text, ".", "")) {
		return "; each of its four numbers is 0 to 255, with no leading zero"
	}
	return ""
}

func isDigits(s string) bool { return s != "" && strings.Trim(s, "0123456789") == "" }

// isHostName refuses a last label of digits, so a mistyped IP is not a name.
func isHostName(s string) bool {
	labels := strings.Split(strings.TrimSuffix(s, "."), ".")
	for _, label := range labels {
		if !isName(strings.TrimPrefix(label, "_")) || strings.HasSuffix(label, "-") {
			return false
		}
	}
	return len(s) <= 254 && !isDigits(labels[len(labels)-1])
}

// host is an IP address or else a DNS name.
type host struct {
	ip   netip.Addr
	name string // in lower case
}

func (h host) String() string {
	if h.ip.IsValid() {
		return h.ip.String()
	}
	return h.name
}

// host reads text, which is all or part of v, as a host to connect to.
func (v value) host(text string) (host, bool) {
	ip, isIP := parseIP(text)
	switch {
	case isIP && needsZone(ip):
		v.errorf("%s is link-local, so it cannot be reached without naming an interface", escape.Quote(text))
	case isIP:
		return host{ip: ip}, v.usable(ip)
	case isHostName(text):
		return host{name: strings.ToLower(text)}, true
	default:
		v.errorf("expected an IP address or a DNS name, not %s%s", escape.Quote(text), hostHint(text))
	}
	return host{}, false
}

// hosts is host, except that the name of a floating address stands for its IPs.
func (v value) hosts(text string) []host {
	address, ok := v.d.cfg.Address(text)
	if !ok {
		if h, ok := v.host(text); ok {
			return []host{h}
		}
		return nil
	}
	var hosts []host
	for _, ip := range address.IPs {
		if !needsZone(ip) {
			hosts = append(hosts, host{ip: ip})
		}
	}
	if len(hosts) == 0 && len(address.IPs) > 0 {
		v.errorf("the address %s has only link-local IPs, which cannot be used here", escape.Quote(text))
	}
	return hosts
}

// hostPort splits HOST:PORT. It does not judge the host, which may be empty.
func (v value) hostPort(want string) (name string, port uint16, ok bool) {
	text, ok := v.scalar(want)
	if !ok {
		return "", 0, false
	}
	name, digits, err := net.SplitHostPort(text)
	if err != nil || strings.Contains(text, "/") {
		hint := ""
		switch {
		case strings.Contains(text, "://"), strings.ContainsAny(text, ", "):
			hint = hostHint(text)
		case strings.Count(text, ":") > 1:
			hint = `; write an IPv6 address in brackets and quotes: "[2001:db8::1]:443"`
		case !strings.Contains(text, ":") && !isDigits(text):
			hint = "; the port is missing"
		}
		v.errorf("expected %s, not %s%s", want, escape.Quote(text), hint)
		return "", 0, false
	}
	port, ok = v.portIn(digits)
	return name, port, ok
}

// portIn reads digits, which are a part of v, as a port.
func (v value) portIn(digits string) (uint16, bool) {
	port, err := strconv.ParseUint(digits, 10, 16)
	if err != nil || port == 0 {
		v.errorf("expected a port from 1 to 65535, not %s", escape.Quote(digits))
		return 0, false
	}
	return uint16(port), true
}

// subnet reads text, which is v or its key, as a prefix. Host bits are dropped,
// so a node's address can be pasted as `ip address` shows it.
func (v value) subnet(text string) (netip.Prefix, bool) {
	prefix, err := netip.ParsePrefix(text)
	if err != nil || prefix.Addr().Is4In6() {
		v.errorf("expected a subnet such as 192.0.2.0/24, not %s", escape.Quote(text))
		return netip.Prefix{}, false
	}
	return prefix.Masked(), true
}
