package kernel

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"drover/internal/config"
)

// plan brings the programs in line with the setup, the leases and the pools.
func (p *Path) plan() {
	if !p.started {
		return
	}
	now, accounts := clock(), *p.accounts.Load()
	wanted := slices.ContainsFunc(p.setup.Balancers, func(b Balancer) bool {
		return b.Config.Path == config.PathKernel && b.Config.NeedsProxy() == ""
	})
	var trouble string
	switch {
	case !wanted && len(p.entries) == 0 && now >= p.inheritUntil:
		if p.program != nil {
			p.discard()
		}
	case !p.ensureSurveyed(now):
		trouble = "the interfaces cannot be read"
	case !p.ensureLoaded(now):
		trouble = p.refusal
	}
	if p.program == nil || p.host == nil {
		for _, a := range accounts {
			a.listeners = nil
			if a.Config.Path == config.PathKernel {
				p.pronounce(a, Status{Reason: cmp.Or(a.Config.NeedsProxy(), trouble)})
			} else {
				p.pronounce(a, Status{})
			}
		}
		return
	}

	reasons := map[*account]string{}
	p.owners = map[endpoint]*account{}
	for _, b := range p.setup.Balancers {
		a := accounts[b.Config.Name]
		reasons[a] = p.planBalancer(a, now)
	}
	if err := p.write(now); err != nil {
		trouble = err.Error()
		p.program.services.keep(func(endpoint) bool { return false })
	}
	p.planCopies(now)
	for _, a := range accounts {
		verdict := Status{Active: len(a.listeners) > 0, Reason: reasons[a], Uncopied: p.uncopied(a, now)}
		if verdict.Active && trouble != "" {
			a.listeners, verdict = nil, Status{Reason: trouble}
		}
		p.pronounce(a, verdict)
	}
}

func (p *Path) ensureSurveyed(now time.Duration) bool {
	if p.host == nil || now-p.surveyed >= surveyEvery {
		if h, err := survey(p.setup.Addresses); err == nil { // else the last one must do
			p.host, p.surveyed = h, now
		}
	}
	return p.host != nil
}

// A listener is one IP and port of a balancer.
type listener struct {
	netip.AddrPort
	// implied marks a node's own address that only a wildcard covers. Nobody has
	// asked for it by name, so it goes to the proxy without a word.
	implied bool
}

// listenersOf leaves out loopback. A wildcard stands for the floating IPs, and for
// the host's addresses on the interface over which it talks to the cluster.
func (p *Path) listenersOf(b config.Balancer) (all []listener) {
	main := p.host.own[p.self()].link
	for _, l := range b.Listen {
		if ip := l.Addr.Addr(); !ip.IsUnspecified() {
			if p.host.floats(ip) || p.host.owns(ip) {
				all = append(all, listener{AddrPort: l.Addr})
			}
			continue
		}
		for ip := range p.host.floating {
			if l.Covers(ip) {
				all = append(all, listener{AddrPort: netip.AddrPortFrom(ip, l.Addr.Port())})
			}
		}
		for ip, own := range p.host.own {
			if l.Covers(ip) && own.link == main {
				all = append(all, listener{netip.AddrPortFrom(ip, l.Addr.Port()), true})
			}
		}
	}
	slices.SortFunc(all, func(a, b listener) int { return a.Compare(b.AddrPort) })
	return all
}

// self is this node's address in the cluster, if it is known.
func (p *Path) self() netip.Addr {
	for _, n := range p.setup.Nodes {
		if p.host.owns(n.Addr) {
			return n.Addr
		}
	}
	return netip.Addr{}
}

// planBalancer settles which listeners the programs serve, and says why not all.
func (p *Path) planBalancer(a *account, now time.Duration) (reason string) {
	listeners := p.listenersOf(a.Config)
	for _, l := range listeners {
		p.owners[endpointOf(l.AddrPort, a.Config.Protocol())] = a
	}
	a.listeners = nil
	if a.Config.Path != config.PathKernel {
		return ""
	}
	backends := a.Pool.Addrs()
	if len(backends) > maxSlots {
		reason = fmt.Sprintf("it has %d backends, and the kernel path takes %d", len(backends), maxSlots)
	}
	reason = cmp.Or(a.Config.NeedsProxy(), reason, p.deafness(a, a.Pool.Offers(), now))
	for _, b := range backends {
		if reason != "" {
			break
		}
		reason = p.host.obstacleTo(b)
		if len(listeners) > 0 && !slices.ContainsFunc(listeners, func(l listener) bool { return sameFamily(l.AddrPort, b) }) {
			reason = fmt.Sprintf("no listener has the IP version of the backend %s", b)
		}
	}
	if reason != "" {
		return reason
	}
	var impliedReason string
	for _, l := range listeners {
		_, obstacle := p.host.front(l.Addr())
		if len(backends) > 0 && !slices.ContainsFunc(backends, func(b netip.AddrPort) bool { return sameFamily(l.AddrPort, b) }) {
			obstacle = fmt.Sprintf("no backend has the IP version of the listener %s", l)
		}
		switch {
		case obstacle == "":
			a.listeners = append(a.listeners, l.AddrPort)
		case l.implied:
			impliedReason = obstacle
		case p.host.linkOf(l.Addr()) != 0: // else the node never holds it
			reason = obstacle
		default:
			impliedReason = obstacle
		}
	}
	if len(a.listeners) == 0 {
		return cmp.Or(reason, impliedReason, "it listens on no floating address, nor on an Ethernet interface of this node")
	}
	return reason
}

func sameFamily(a, b netip.AddrPort) bool { return a.Addr().Is4() == b.Addr().Is4() }

// write fills the maps and attaches the programs. Routes and hooks come before the
// services that lead clients to them. Its error is a reason for using the proxy.
func (p *Path) write(now time.Duration) error {
	fronts, backends := map[ip]front{}, map[endpoint]uint32{}
	served := map[endpoint]bool{}
	for at := range p.frontUses {
		fronts[at] = front{}
	}
	for backend := range p.backendUses {
		backends[backend] = 0
	}
	for _, a := range *p.accounts.Load() {
		for _, l := range a.listeners {
			fronts[l.Addr().As16()], served[endpointOf(l, a.Config.Protocol())] = front{}, true
		}
		if len(a.listeners) > 0 {
			for _, backend := range a.Pool.Addrs() {
				backends[endpointOf(backend, a.Config.Protocol())] = 0
			}
		}
	}
	routes, links := map[ip]uint32{}, map[uint32]bool{loopback: true}
	for own := range p.host.own {
		routes[own.As16()] = loopback
	}
	for backend := range backends {
		if index := p.host.route(backend.IP.addr()); p.host.links[index].ethernet {
			routes[backend.IP], links[index] = index, true
		}
	}
	for at := range fronts {
		f, obstacle := p.host.front(at.addr())
		if obstacle != "" {
			// It may be a moment without an address, which flows outlast.
			if f = p.program.fronts.written[at]; !p.host.links[f.Link].ethernet {
				delete(fronts, at)
				continue
			}
		}
		f.Until = p.tenureOf(at).until
		if !f.Floating {
			f.Until = now + lease
		}
		fronts[at], links[f.Link] = f, true
	}
	p.reviewTenures(fronts, now)
	p.program.services.keep(func(l endpoint) bool { return served[l] })
	if err := p.program.attach(links, p.host, p.privileges); err != nil {
		return err
	}
	err := cmp.Or(p.program.routes.become(routes), p.program.backends.become(backends), p.program.fronts.become(fronts))
	for _, a := range *p.accounts.Load() {
		if err == nil {
			err = p.schedule(a)
		}
	}
	if err != nil {
		return errors.New(explain(err))
	}
	return nil
}

// reviewTenures notes the fronts that this node has begun or ceased to serve.
func (p *Path) reviewTenures(fronts map[ip]front, now time.Duration) {
	changed := map[ip]bool{}
	for at, t := range p.tenures {
		if serving := fronts[at].Until > now; serving != t.serving {
			t.serving, changed[at] = serving, true
			if serving {
				t.began = now
			} else {
				t.ended = now
			}
		}
	}
	maps.DeleteFunc(p.tenures, func(at ip, t *tenure) bool {
		_, exists := fronts[at]
		return !exists && t.until < now
	})
	if len(changed) == 0 {
		return
	}
	for t, e := range p.entries {
		if changed[t.Front] {
			e.since, e.probesLeft = now, len(probeAfter)
			p.book(t, e)
		}
	}
}
