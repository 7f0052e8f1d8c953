package config

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"drover/internal/escape"
)

// vrrp reads the VRRP settings of a. The defaults are keepalived's.
func (v value) vrrp(a Address) *VRRP {
	if !v.given() {
		return nil
	}
	f := v.fields("a map such as {id: 51, multicast: true}")
	before := v.d.errs.count
	excluded := f.get("exclude").vrrpExcluded(a)
	all := a
	a.VRRP = &VRRP{Exclude: excluded}
	a.IPs = a.Advertised()
	version := 2
	if slices.ContainsFunc(a.IPs, netip.Addr.Is6) {
		version = 3
	}
	idAt, versionAt := f.require("id"), f.get("version")
	r := &VRRP{
		ID:       uint8(idAt.integer(0, 1, 255)),
		Version:  uint8(versionAt.integer(version, 2, 3)),
		Priority: uint8(f.get("priority").integer(100, 1, 254)),
		Preempt:  f.get("preempt").boolean(true),
		Exclude:  excluded,
	}
	r.Interface = f.get("interface").interfaceName()
	intervalAt, peersAt, passwordAt, checksumAt := f.get("interval"), f.get("peers"), f.get("password"), f.get("checksum")
	r.Interval = intervalAt.duration(time.Second, 10*time.Millisecond, 255*time.Second)
	r.Multicast = f.get("multicast").boolean(false)
	r.Peers = peersAt.vrrpPeers(a)
	r.Password = passwordAt.vrrpPassword()
	r.PlainChecksum = choice(checksumAt, "keepalived", "rfc9568") == "rfc9568"
	if !f.done() || v.d.errs.count > before {
		return r // the rules below would judge stand-ins
	}

	if r.Multicast && len(r.Peers) > 0 {
		peersAt.errorf("is for unicast, but multicast is true; keep one of the two")
	} else if !r.Multicast && len(r.Peers) == 0 {
		v.errorf("needs `multicast: true`, or `peers` for unicast")
	}
	if r.Version == 2 {
		if version == 3 {
			versionAt.errorf("version 2 cannot carry IPv6; use version 3")
		}
		if r.Interval%time.Second != 0 {
			intervalAt.errorf("version 2 takes whole seconds, not %s; for less, set `version: 3` here and on the other routers", r.Interval)
		}
	} else if r.Interval%(10*time.Millisecond) != 0 || r.Interval > 40950*time.Millisecond {
		intervalAt.errorf("version 3 takes steps of 10ms up to 40.95s, not %s", r.Interval)
	}
	checksumAt.only(r.Version == 3, "applies only to version 3, and this is version 2")
	passwordAt.only(r.Version == 2, "version 3 has no password; remove it, as keepalived ignores it too")
	all.VRRP = r
	idAt.checkRouterID(all)
	return r
}

func (v value) vrrpExcluded(a Address) []netip.Addr {
	var excluded []netip.Addr
	for _, item := range v.list() {
		switch ip, _, ok := item.floatingIP(); {
		case !ok || slices.Contains(excluded, ip):
		case !slices.Contains(a.IPs, ip):
			item.errorf("%s is not one of this address's IPs", ip)
		case len(excluded) == len(a.IPs)-1:
			item.errorf("leaves no IP for the adverts to list")
		default:
			excluded = append(excluded, ip)
		}
	}
	return excluded
}

func hasFamilyOf(ips []netip.Addr, ip netip.Addr) bool {
	return slices.ContainsFunc(ips, func(other netip.Addr) bool { return other.Is4() == ip.Is4() })
}

func (v value) vrrpPeers(a Address) []netip.Addr {
	var peers []netip.Addr
	for _, item := range v.list() {
		ip, ok := item.ip()
		switch {
		case !ok:
		case slices.Contains(peers, ip):
			item.errorf("%s is listed twice", ip)
		case slices.Contains(a.IPs, ip):
			item.errorf("%s is the floating address; list the routers' own addresses", ip)
		case len(a.IPs) > 0 && !hasFamilyOf(a.IPs, ip):
			item.errorf("%s is not of the same IP version as the address", ip)
		default:
			peers = append(peers, ip)
		}
	}
	return peers
}

func (v value) vrrpPassword() string {
	const room = 8
	password, _ := v.scalar("a password of up to 8 bytes")
	if len(password) > room {
		v.warnf("only its first %d bytes count, as in keepalived", room)
		return password[:room]
	}
	return password
}

// checkRouterID finds an earlier address with the same ID. That is fine on
// another link, or in the other IP version.
func (v value) checkRouterID(a Address) {
	id, link := a.VRRP.ID, cmp.Or(a.VRRP.Interface, a.Interface)
	for _, other := range v.d.cfg.Addresses {
		overlaps := func(ip netip.Addr) bool { return hasFamilyOf(other.Advertised(), ip) }
		switch {
		case other.VRRP == nil || other.VRRP.ID != id || !slices.ContainsFunc(a.Advertised(), overlaps):
		case link == "" || cmp.Or(other.VRRP.Interface, other.Interface) == "":
			v.warnf("the address %s has the ID %d too, which works only if they are on different links", escape.Quote(other.Name), id)
		case link == cmp.Or(other.VRRP.Interface, other.Interface):
			v.errorf("the address %s already has the ID %d on %s; choose another, or put the IPs in one address", escape.Quote(other.Name), id, link)
		}
	}
}
