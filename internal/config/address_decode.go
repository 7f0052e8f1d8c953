package config

import (
	"net/netip"
	"slices"
	"strings"
	"unicode"

	"drover/internal/escape"
)

func (d *decoder) addresses(v value) {
	entries := v.optional().entries("a map from names to addresses, such as {api: 192.0.2.100}")
	if len(entries) > MaxAddresses {
		v.errorf("has %d addresses, but the limit is %d", len(entries), MaxAddresses)
		entries = entries[:MaxAddresses]
	}
	for _, e := range entries {
		// Even a faulty address is kept, so that its name is not unknown below.
		d.cfg.Addresses = append(d.cfg.Addresses, d.address(e))
	}
}

func (d *decoder) address(v value) Address {
	a := Address{Name: v.keyName()}
	if v.is(mapNode) {
		f := v.fields("")
		a.IPs = d.floatingIPs(f.require("ip"))
		f.get("interface").interfaces(&a)
		for _, item := range f.get("track").list() {
			a.Track = append(a.Track, item.interfaceName())
		}
		a.Where = f.get("where").selector()
		a.Prefer = f.get("prefer").nodeNames()
		a.Check = f.get("check").addressCheck(a)
		a.Release = choice(f.get("when_all_fail"), "keep", "release") == "release"
		a.Acquire = f.get("acquire").command()
		a.Notify = f.get("notify").command()
		a.OnMaster, a.OnBackup = f.get("on_master").command(), f.get("on_backup").command()
		a.OnFault, a.OnStop = f.get("on_fault").command(), f.get("on_stop").command()
		a.VRRP = f.get("vrrp").vrrp(a)
		f.done()
	} else {
		a.IPs = d.floatingIPs(v)
	}
	routable := func(ip netip.Addr) bool { return !needsZone(ip) }
	if len(a.IPs) > 0 && a.Interface == "" && a.Interfaces == nil && !slices.ContainsFunc(a.IPs, routable) {
		v.errorf("a link-local address fits every interface; name one with `interface`")
	}
	return a
}

func (d *decoder) floatingIPs(v value) []netip.Addr {
	items := v.atLeastOne("IP address")
	if len(items) > maxIPs {
		v.errorf("has %d IPs, but the limit for one address is %d", len(items), maxIPs)
		return nil
	}
	var ips []netip.Addr
	for _, item := range items {
		ip, ok := item.ip()
		switch {
		case !ok:
		case ip.IsLoopback():
			item.errorf("%s is a loopback address, which cannot move between nodes; a balancer can listen on it directly", ip)
		case slices.Contains(ips, ip):
			item.errorf("%s is listed twice", ip)
		case d.cfg.IsFloating(ip):
			item.errorf("%s already belongs to the address %s", ip, escape.Quote(d.cfg.floating(ip)))
		case d.seeds[host{ip: ip}]:
			item.errorf("%s is also under `nodes`; a floating address needs an IP that no node has as its own", ip)
		default:
			ips = append(ips, ip)
			d.warnIfEdge(item, ip)
		}
	}
	slices.SortFunc(ips, netip.Addr.Compare)
	return ips
}

// warnIfEdge only warns, because `network` may be narrower than the real subnet.
func (d *decoder) warnIfEdge(v value, ip netip.Addr) {
	for _, p := range d.cfg.Network {
		if ip.Is4() && p.Bits() < 31 && p.Contains(ip) && (ip == p.Addr() || !p.Contains(ip.Next())) {
			v.warnf("%s is the network or broadcast address of %s", ip, p)
			return
		}
	}
}

// interfaces reads one interface's name, or a map from IPs to such names.
func (v value) interfaces(a *Address) {
	if !v.is(mapNode) {
		a.Interface = v.interfaceName()
		return
	}
	for _, e := range v.entries("") {
		if a.Interfaces == nil {
			a.Interfaces = map[netip.Addr]string{}
		}
		ip, _ := parseIP(e.key)
		if !slices.Contains(a.IPs, ip) {
			e.errorf("is not one of this address's IPs")
		}
		a.Interfaces[ip] = e.interfaceName()
	}
}

// interfaceName follows the kernel's dev_valid_name.
func (v value) interfaceName() string {
	const want = "an interface's name of up to 15 bytes, such as eth0"
	name, ok := v.scalar(want)
	odd := func(r rune) bool { return r == '/' || r == ':' || r == ' ' || !unicode.IsPrint(r) }
	if ok && (len(name) > 15 || name == "." || name == ".." || strings.ContainsFunc(name, odd)) {
		v.mismatch(want)
	}
	return name
}

func (v value) nodeNames() []string {
	var names []string
	for _, item := range v.list() {
		name := item.name()
		_, isIP := parseIP(name)
		switch {
		case name == "":
		case isIP:
			item.mismatch("a node's name, which is its short host name")
		case slices.Contains(names, name):
			item.errorf("%s is listed twice", escape.Quote(name))
		default:
			item.warnIfNotShort(name)
			names = append(names, name)
		}
	}
	return names
}
