package config

import "slices"

const dnsPort = 53

// Protocol is that of the balancer's listeners and backends.
func (b Balancer) Protocol() Protocol {
	if len(b.Listen) > 0 && b.Listen[0].Protocol == UDP {
		return UDP
	}
	return TCP
}

// protocol is what a balancer's mode listens with.
func (f *fields) protocol() Protocol {
	if f.peek("mode").isWord("udp") {
		return UDP
	}
	return TCP
}

// finishUDP replaces the defaults that suit only TCP.
func (f *fields) finishUDP(b *Balancer) {
	if f.protocol() != UDP {
		return
	}
	d, own := f.d, len(f.d.backends)-len(b.Backends)
	d.udpBackends, d.backends = append(d.udpBackends, d.backends[own:]...), d.backends[:own]
	for i := range b.Listen {
		b.Listen[i].Shared = false
	}
	if share := f.peek("share_port"); share.given() {
		share.errorf("does not apply to mode udp")
	}
	if b.Timeouts.Idle == 0 {
		if timeouts := f.peek("timeouts"); timeouts.has("idle") {
			timeouts.errorf("a UDP session ends only by being idle, so idle needs a duration")
		}
		b.Timeouts.Idle = defaultUDPIdle
	}
	check := f.peek("check")
	if b.Check.Kind != CheckTCP || check.isWord("tcp") || check.has("tcp") {
		return
	}
	otherPort := func(backend Backend) bool { return backend.Port != dnsPort }
	if len(b.Check.Steps) == 0 && b.Check.Port == 0 && !slices.ContainsFunc(b.Backends, otherPort) {
		b.Check.Kind = CheckDNS
		return
	}
	b.Check.Kind = CheckUDP
	if !check.has("timeout") {
		b.Check.Timeout = defaultUDPTimeout
	}
}

// has reports whether v is a map with this key.
func (v value) has(key string) bool {
	return v.is(mapNode) && slices.ContainsFunc(v.node.entries, func(e entry) bool { return e.key == key })
}
