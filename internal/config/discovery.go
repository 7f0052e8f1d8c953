package config

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	"drover/internal/escape"
	"drover/internal/phrase"
)

// MaxScan is the most addresses in one scanned range.
const MaxScan = 1024

// maxScanned is the most addresses in all ranges of a config.
const maxScanned = 4096

// Scan is a range of addresses in which backends are looked for.
type Scan struct {
	Range string       // as the config has it
	Addrs []netip.Addr // in order, without the floating ones
	Every time.Duration
	// Unverified says that every host in the range is trusted.
	Unverified bool
}

// sourceFields are the keys by which a backend entry finds its own hosts.
type sourceFields struct{ scan, rescan, unverified, sameHosts, srv, name, kubernetes value }

// sources reads the keys of a backend entry beside its address.
func (f *fields) sources(b *Backend) sourceFields {
	s := sourceFields{
		f.get("scan"), f.get("rescan"), f.get("unverified"), f.get("same_hosts_as"), f.get("srv"), f.get("name"), f.get("kubernetes_nodes"),
	}
	b.Name = s.name.name()
	b.MaxConnections = f.get("max_connections").integer(0, 1, maxConnections)
	b.CheckPort = f.get("check_port").port()
	for _, at := range []value{s.rescan, s.unverified} {
		at.only(s.scan.given(), "applies only to a backend with scan")
	}
	s.name.only(f.peek("address").given(), "applies only to a backend with address; the others name themselves")
	return s
}

func (s sourceFields) given() bool {
	return s.scan.given() || s.sameHosts.given() || s.srv.given() || s.kubernetes.given()
}

// backend completes an entry that has one of these keys.
func (s sourceFields) backend(f *fields, b Backend) []Backend {
	var keys []string
	for _, key := range []string{"address", "nodes", "scan", "same_hosts_as", "srv", "kubernetes_nodes"} {
		if f.peek(key).given() {
			keys = append(keys, key)
		}
	}
	switch port := f.peek("port"); {
	case len(keys) > 1:
		f.errorf("has both %s and %s; make them two backends", keys[0], keys[1])
		return nil
	case s.srv.given() && port.given():
		port.errorf("does not apply to srv: the records give the ports")
	case s.srv.given() && f.peek("weight").given():
		f.peek("weight").errorf("does not apply to srv: the records give the weights")
	case !s.srv.given() && !port.given():
		f.errorf(`the key "port" is missing`)
	}
	switch {
	case s.scan.given():
		b.Kind, b.Scan = BackendScan, s.scan.scan()
		b.Scan.Every = s.rescan.duration(5*time.Second, time.Second, time.Hour)
		b.Scan.Unverified = s.unverified.boolean(false)
	case s.kubernetes.given():
		b.Kind, b.NodeSelector = BackendKubernetes, s.kubernetes.nodeSelector()
	case s.sameHosts.given():
		b.Kind, b.SameHostsAs = BackendSameHosts, s.sameHosts.name()
	default:
		b.Kind, b.Host = BackendSRV, strings.ToLower(s.srv.text("a DNS name such as _https._tcp.example.com", isHostName))
	}
	return []Backend{b}
}

func (v value) scan() *Scan {
	const want = "a subnet such as 192.0.2.0/24, or a range such as 192.0.2.10-192.0.2.50"
	scan := &Scan{}
	text, ok := v.scalar(want)
	if !ok {
		return scan
	}
	first, within, ok := parseRange(text)
	if !ok {
		v.mismatch(want)
		return scan
	}
	scan.Range = text
	count := 0
	for ip := first; ip.IsValid() && within(ip); ip = ip.Next() {
		count++
		if count > MaxScan {
			v.errorf("%s has more than %d addresses; name the part of it that the servers are in", escape.Quote(text), MaxScan)
			return &Scan{}
		}
		if ip.IsLinkLocalUnicast() {
			v.errorf("%s has link-local addresses, which are not scanned", escape.Quote(text))
			return &Scan{}
		}
		if !v.usable(ip) {
			return &Scan{}
		}
		if !v.d.cfg.IsFloating(ip) {
			scan.Addrs = append(scan.Addrs, ip)
		}
	}
	if len(scan.Addrs) == 0 {
		v.errorf("%s has only floating addresses, which are never scanned", escape.Quote(text))
	}
	v.d.scanned += len(scan.Addrs)
	if v.d.scanned > maxScanned {
		v.errorf("passes the limit of %d scanned addresses in all; same_hosts_as reuses what another scan finds", maxScanned)
		return &Scan{}
	}
	return scan
}

// parseRange reads a subnet, or FIRST-LAST.
func parseRange(text string) (first netip.Addr, within func(netip.Addr) bool, ok bool) {
	if prefix, err := netip.ParsePrefix(text); err == nil {
		return prefix.Masked().Addr(), prefix.Contains, !prefix.Addr().Is4In6()
	}
	from, to, _ := strings.Cut(text, "-")
	first, firstOK := parseIP(strings.TrimSpace(from))
	last, lastOK := parseIP(strings.TrimSpace(to))
	ok = firstOK && lastOK && first.Is4() == last.Is4() && last.Zone() == "" && first.Compare(last) <= 0
	return first, func(ip netip.Addr) bool { return ip.Compare(last) <= 0 }, ok
}

// refuseBlindScans holds the check of the backends that v lists to what a scan needs of it.
func (v value) refuseBlindScans(backends []Backend, check Check) {
	for _, b := range backends {
		switch {
		case b.Kind != BackendScan:
		case check.Kind == CheckNone:
			v.errorf("a scan needs a check, or every address in its range would be a backend")
		case check.Kind == CheckUDP && !check.Expects():
			v.errorf("a scan cannot tell a silent UDP server from no server; give the check steps that expect an answer")
		case check.CA == nil && !b.Scan.Unverified && b.Scan.Range != "":
			v.unsafef("any host in %s could pass the check and get clients; check by `tls` or `https` with a `ca`, "+
				"or add `unverified: true` beside `scan` if you trust them all", b.Scan.Range)
		}
	}
}

// resolveSameHosts runs once all balancers are known.
func (d *decoder) resolveSameHosts() {
	names := phrase.Each(d.cfg.Balancers, func(b Balancer) string { return b.Name })
	borrows := func(b Backend) bool { return b.Kind == BackendSameHosts }
	for _, b := range slices.Concat(d.backends, d.udpBackends) {
		name := b.setting.SameHostsAs
		if name == "" || d.errs.full() {
			continue
		}
		switch i := slices.Index(names, name); {
		case i < 0:
			b.from.errorf("no balancer is named %s%s", escape.Quote(name), didYouMean(name, names))
		case slices.ContainsFunc(d.cfg.Balancers[i].Backends, borrows):
			b.from.errorf("%s has a same_hosts_as itself; name a balancer that finds its own hosts", escape.Quote(name))
		case len(d.cfg.Balancers[i].Backends) == 0 && d.errs.count == 0:
			b.from.errorf("%s has no backends of its own, only those of its routes", escape.Quote(name))
		}
	}
}
