package config

import (
	"cmp"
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
	d.separateLinks(entries)
}

func (d *decoder) address(v value) Address {
	a := Address{Name: v.keyName()}
	if v.is(mapNode) {
		f := v.fields("")
		d.floatingIPs(f.require("ip"), &a)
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
		a.Exclusive = f.get("exclusive").exclusive(a)
		f.done()
	} else {
		d.floatingIPs(v, &a)
	}
	routable := func(ip netip.Addr) bool { return !needsZone(ip) }
	if len(a.IPs) > 0 && a.Interface == "" && a.Interfaces == nil && !slices.ContainsFunc(a.IPs, routable) {
		v.errorf("a link-local address fits every interface; name one with `interface`")
	}
	return a
}

// exclusive reads that key, once the rest of the address is known.
func (v value) exclusive(a Address) bool {
	exclusive := v.boolean(false)
	switch {
	case !exclusive:
	case a.VRRP != nil:
		v.errorf("cannot go with `vrrp`, whose other routers take the address without a lease; remove one of the two")
	case len(a.Acquire) > 0:
		v.errorf("cannot go with `acquire`, as no lease binds the provider that routes the address; remove one of the two")
	case v.d.cfg.Nodes.Count == 2:
		v.warnf("of two nodes only one votes, and the address is down while that one is; add a third machine as a `witness`")
	}
	return exclusive
}

func (d *decoder) floatingIPs(v value, a *Address) {
	items := v.atLeastOne("IP address")
	if len(items) > maxIPs {
		v.errorf("has %d IPs, but the limit for one address is %d", len(items), maxIPs)
		return
	}
	for _, item := range items {
		ip, subnet, ok := item.floatingIP()
		switch {
		case !ok:
		case ip.IsLoopback():
			item.errorf("%s is a loopback address, which cannot move between nodes; a balancer can listen on it directly", ip)
		case slices.Contains(a.IPs, ip):
			item.errorf("%s is listed twice", ip)
		case d.cfg.IsFloating(ip) && !needsZone(ip):
			item.errorf("%s already belongs to the address %s", ip, escape.Quote(d.cfg.floating(ip)))
		case d.seeds[host{ip: ip}]:
			item.errorf("%s is also under `nodes`; a floating address needs an IP that no node has as its own", ip)
		case isEdge(ip, subnet):
			item.errorf("%s is the network or broadcast address of %s; name the one IP that is to move", ip, subnet)
		default:
			a.IPs = append(a.IPs, ip)
			d.warnIfEdge(item, ip)
			if ip.Zone() != "" {
				put(&a.Interfaces, ip, ip.Zone())
			}
			if subnet.IsValid() && !subnet.IsSingleIP() && !needsZone(ip) {
				put(&a.Lengths, ip, subnet.Bits())
			}
		}
	}
	slices.SortFunc(a.IPs, netip.Addr.Compare)
}

func put[V any](m *map[netip.Addr]V, ip netip.Addr, value V) {
	if *m == nil {
		*m = map[netip.Addr]V{}
	}
	(*m)[ip] = value
}

// floatingIP reads an IP that may have a prefix length, and if it is link-local an interface.
func (v value) floatingIP() (ip netip.Addr, subnet netip.Prefix, ok bool) {
	const want = "an IP address"
	text, ok := v.scalar(want)
	if !ok {
		return ip, subnet, false
	}
	bare, length, hasLength := strings.Cut(text, "/")
	ip, ok = parseIP(bare)
	if !ok {
		v.errorf("expected %s, not %s%s", want, escape.Quote(text), hostHint(text))
		return ip, subnet, false
	}
	if hasLength {
		subnet, _ = netip.ParsePrefix(ip.WithZone("").String() + "/" + length)
		if subnet.Bits() < 1 {
			v.errorf("expected a prefix length from 1 to %d, not %s", ip.BitLen(), escape.Quote(length))
			return ip, subnet, false
		}
	}
	switch {
	case !needsZone(ip):
		return ip, subnet.Masked(), v.usable(ip)
	case !isInterfaceName(ip.Zone()):
		v.errorf("expected %s, not %s", wantInterface, escape.Quote(ip.Zone()))
		return ip, subnet, false
	}
	return ip, subnet.Masked(), true
}

// separateLinks gives a zone to each link-local IP that the config has more than once,
// so that no two IPs are equal.
func (d *decoder) separateLinks(entries []value) {
	count, owners := map[netip.Addr]int{}, map[netip.Addr]string{}
	for _, a := range d.cfg.Addresses {
		for _, ip := range a.IPs {
			count[ip.WithZone("")]++
		}
	}
	for i := range d.cfg.Addresses {
		a := &d.cfg.Addresses[i]
		for j, ip := range a.IPs {
			if count[ip.WithZone("")] == 1 {
				continue
			}
			zoned := ip.WithZone(cmp.Or(a.Interfaces[ip], a.Interface))
			switch {
			case zoned.Zone() == "":
				entries[i].errorf("%s is in the config more than once, so it needs its interface, as in %s%%eth0", ip, ip)
			case owners[zoned] != "":
				entries[i].errorf("%s already belongs to the address %s", zoned, escape.Quote(owners[zoned]))
			}
			owners[zoned], a.IPs[j] = a.Name, zoned
			delete(a.Interfaces, ip)
			put(&a.Interfaces, zoned, zoned.Zone())
			if a.VRRP != nil && slices.Contains(a.VRRP.Exclude, ip) {
				a.VRRP.Exclude[slices.Index(a.VRRP.Exclude, ip)] = zoned
			}
		}
		slices.SortFunc(a.IPs, netip.Addr.Compare)
	}
}

func isEdge(ip netip.Addr, p netip.Prefix) bool {
	return ip.Is4() && p.Bits() < 31 && p.Contains(ip) && (ip == p.Addr() || !p.Contains(ip.Next()))
}

// warnIfEdge only warns, because `network` may be narrower than the real subnet.
func (d *decoder) warnIfEdge(v value, ip netip.Addr) {
	for _, p := range d.cfg.Network {
		if isEdge(ip, p) {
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
		ip, _ := parseIP(e.key)
		if !slices.Contains(a.IPs, ip) {
			e.errorf("is not one of this address's IPs")
		}
		name := e.interfaceName()
		if ip.Zone() != "" && ip.Zone() != name {
			e.errorf("is on %s by its own zone", escape.Quote(ip.Zone()))
		}
		put(&a.Interfaces, ip, name)
	}
}

const wantInterface = "an interface's name of up to 15 bytes, such as eth0"

func (v value) interfaceName() string {
	return v.text(wantInterface, isInterfaceName)
}

// isInterfaceName follows the kernel's dev_valid_name.
func isInterfaceName(name string) bool {
	odd := func(r rune) bool { return r == '/' || r == ':' || r == ' ' || !unicode.IsPrint(r) }
	return len(name) <= 15 && name != "." && name != ".." && !strings.ContainsFunc(name, odd)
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
