package config

import (
	"slices"
	"strings"
	"time"

	"drover/internal/escape"
)

func (d *decoder) balancers(v value) {
	for _, e := range withBuiltins(d.builtins.balancers, v.optional().entries("a map from names to balancers"), "balancer") {
		d.cfg.Balancers = append(d.cfg.Balancers, d.balancer(e))
	}
}

func (d *decoder) balancer(v value) Balancer {
	f := v.fields("a map with listen and backends")
	b := Balancer{
		Name:     v.keyName(),
		Listen:   f.require("listen").listens(f.protocol()),
		Backends: f.require("backends").backends(),
		Balance:  choice(f.get("balance"), RoundRobin, LeastConnections, Source),
		Check:    f.get("check").poolCheck(),
		Timeouts: f.get("timeouts").timeouts(),
	}
	b.Policy = f.policy(f.protocol())
	f.get("share_port").sharePort(&b)
	f.finishUDP(&b)
	f.peek("backends").refuseBlindScans(b.Backends, b.Check)
	b.Mode = choice(f.get("mode"), ModeTCP, ModeHTTP, ModeUDP)
	f.protocols(&b)
	b.Path = f.get("path").dataPath(b)
	f.done()
	return b
}

// sharePort marks the listeners whose port a local server may have too. By
// default those are the ones with a backend's port, as it may run on this node.
func (v value) sharePort(b *Balancer) {
	share, floating := v.boolean(true), false
	for i, l := range b.Listen {
		if l.Floating != "" {
			floating = true
			samePort := func(backend Backend) bool { return backend.Port == l.Addr.Port() }
			b.Listen[i].Shared = share && (v.given() || slices.ContainsFunc(b.Backends, samePort))
		}
	}
	if v.given() && share && !floating && len(b.Listen) > 0 {
		v.warnf("has no effect: only a listener on a floating address can share its port")
	}
}

func (v value) timeouts() Timeouts {
	f := v.optional().fields("a map such as {connect: 2s, idle: 10m}")
	t := Timeouts{Connect: f.get("connect").duration(2*time.Second, time.Millisecond, time.Hour)}
	if idle := f.get("idle"); !idle.isWord("never") {
		t.Idle = idle.duration(0, 0, 365*day)
	}
	f.phaseTimeouts(&t)
	f.done()
	return t
}

func (v value) backends() []Backend {
	type identity struct {
		host host
		port uint16
	}
	var backends []Backend
	seen := map[identity]int{}
	before := v.d.errs.count
	for _, item := range v.atLeastOne("backend") {
		earlier := len(backends)
		for _, b := range item.backend() {
			if b.Name != "" && slices.ContainsFunc(backends[:earlier], func(o Backend) bool { return o.Name == b.Name }) {
				item.errorf("another backend is already named %s", escape.Quote(b.Name))
			}
			if b.Kind == BackendStatic || b.Kind == BackendName {
				id := identity{host{b.IP, b.Host}, b.Port}
				if line, ok := seen[id]; ok {
					item.warnf("this backend is already on line %d; for a larger share, give it a weight", line)
				}
				seen[id] = item.at.line
			}
			backends = append(backends, b)
			v.d.backends = append(v.d.backends, placed[Backend]{b, item})
		}
	}
	takesConnections := func(b Backend) bool { return b.Weight > 0 }
	if len(backends) > 0 && v.d.errs.count == before && !slices.ContainsFunc(backends, takesConnections) {
		v.warnf("every backend has weight 0, so none takes a connection")
	}
	return backends
}

// backend reads one entry. The name of a floating address gives one for each IP.
func (v value) backend() []Backend {
	b := Backend{Weight: 1}
	if !v.is(mapNode) {
		return v.backendsAt(b)
	}
	f := v.fields("")
	addressAt, nodesAt, portAt := f.get("address"), f.get("nodes"), f.get("port")
	serviceAt := f.get("service")
	if !serviceAt.given() {
		b.Port = portAt.port()
	}
	b.Weight = f.get("weight").integer(1, 0, 256)
	b.Backup = f.get("backup").boolean(false)
	sources := f.sources(&b)
	sound := f.done()
	switch {
	case serviceAt.given() && (addressAt.given() || nodesAt.given() || sources.given()):
		v.errorf("has service beside another source of hosts; make them two backends")
	case serviceAt.given():
		return serviceAt.serviceBackend(b, portAt)
	case sources.given():
		return sources.backend(f, b)
	case addressAt.given() && nodesAt.given():
		v.errorf("has both address and nodes; make them two backends")
	case addressAt.given():
		if portAt.given() && b.Port == 0 {
			return nil
		}
		return addressAt.backendsAt(b)
	case nodesAt.given():
		b.Kind, b.Nodes = BackendNodes, nodesAt.selector()
		if sound && !portAt.given() {
			v.errorf(`the key "port" is missing`)
		}
		return []Backend{b}
	case sound:
		v.errorf("needs one of the keys address, nodes, scan, same_hosts_as or srv")
	}
	return nil
}

// backendsAt completes b from HOST:PORT, or from a host if b has its port.
func (v value) backendsAt(b Backend) (backends []Backend) {
	const want = "HOST:PORT"
	name, ok := v.scalar(want)
	if !ok {
		return nil
	}
	if _, isIP := parseIP(name); b.Port == 0 || !isIP && strings.Contains(name, ":") {
		var port uint16
		if name, port, ok = v.hostPort(want); !ok {
			return nil
		}
		if b.Port != 0 && b.Port != port {
			v.errorf("says port %d, but the key port says %d; keep one", port, b.Port)
		}
		b.Port = port
	}
	for _, h := range v.hosts(name) {
		b.Kind, b.IP, b.Host = BackendStatic, h.ip, h.name
		if h.name != "" {
			b.Kind = BackendName
		}
		backends = append(backends, b)
	}
	return backends
}
