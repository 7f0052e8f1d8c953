package address

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"drover/internal/election"
	"drover/internal/lease"
	"drover/internal/notice"
)

// A host that could not add an address says so for a while before it may try
// again, and for longer after each repeat.
const (
	firstPenalty = 5 * time.Second
	lastPenalty  = 5 * time.Minute
)

// float is the manager's state for one floating address.
type float struct {
	want      Want
	sites     []site // where its IPs belong; nil if that is not known
	problem   string // found by the last scan
	misrouted string // likewise
	failure   string // of the last attempt to add it
	failed    time.Time
	penalty   time.Duration

	applied Stage
	placed  []site       // the IPs that this host serves
	routed  []site       // the IPv6 ones among them that have a local route
	served  []netip.Addr // the IPs that may have connections, placed or not
	mend    bool         // one of them must be put back

	announcing
	probing
	draining
}

func (f *float) trouble(now time.Time) string {
	if f.problem == "" && now.Sub(f.failed) < f.penalty {
		return f.failure
	}
	return f.problem
}

// onInterface reports whether the IP belongs on its interface in this mode.
func onInterface(mode Mode, ip netip.Addr) bool { return mode == Held || mode != Released && ip.Is4() }

// scan reads the interfaces again and compares them with what should be there.
func (m *Manager) scan(now time.Time) {
	m.scanned = now
	links, err := scanLinks(m.handle, m.isFloating)
	if err != nil {
		m.opts.Log.Warn("cannot read the interfaces", "error", err)
		m.stepAt(now.Add(scanPause))
		return
	}
	if m.links == nil {
		restoreSettings(links)
	}
	m.links, m.stale = links, false
	m.opts.Table.Distrust()
	used := map[int]bool{}
	for _, f := range m.floats {
		f.problem, f.misrouted = "", ""
		if f.sites, err = locate(f.want.Address, links); err != nil {
			f.problem = err.Error()
		}
		for _, name := range tracked(f.want.Address) {
			l, err := named(links, name)
			if err == nil {
				err = l.down()
			}
			if err != nil {
				f.problem = err.Error()
			}
		}
		for _, s := range f.sites {
			used[s.link.index] = true
			if err := m.listenAt(s); err != nil {
				f.problem = fmt.Sprintf("it cannot listen on %s: %v%s", s.link.name, err, needs(err, "CAP_NET_RAW"))
			}
			if err := s.link.down(); err != nil {
				f.problem = err.Error()
			}
			if s.given.IsValid() {
				s.link.given = append(s.link.given, netip.PrefixFrom(s.ip(), s.given.Bits()))
			}
			m.inspect(f, s)
		}
		if !m.capable {
			f.problem = "it cannot add addresses (drover needs root or CAP_NET_ADMIN)"
		}
	}
	for index, w := range m.wires {
		if !used[index] {
			w.close()
			delete(m.wires, index)
		}
	}
}

func needs(err error, capability string) string {
	if errors.Is(err, unix.EPERM) {
		return " (drover needs root or " + capability + ")"
	}
	return ""
}

func (m *Manager) listenAt(s site) error {
	if !s.link.ethernet {
		return nil
	}
	w := m.wires[s.link.index]
	if w == nil {
		w = &wire{}
		m.wires[s.link.index] = w
	}
	w.link = s.link
	return w.open(s.ip(), m.seen)
}

// inspect removes a floating IP that should not be on its interface as it is,
// and notes one that has gone missing.
func (m *Manager) inspect(f *float, s site) {
	placed := slices.ContainsFunc(f.placed, s.same) && onInterface(f.applied.Mode, s.ip())
	present := false
	for _, a := range s.link.floating {
		if a.prefix.Addr() != s.ip() {
			continue
		}
		inOrder := a.prefix == s.prefix && (a.secondary || a.prefix.IsSingleIP() || s.given.IsValid())
		if inOrder && (placed || onInterface(f.want.Mode, s.ip())) {
			present, f.mend = true, f.mend || a.permanent
			continue
		}
		if err := removeAddress(m.handle, s.link, a); err != nil {
			m.opts.Log.Warn("cannot remove an address", "ip", s.ip(), "interface", s.link.name, "error", err)
		} else if !placed {
			m.opts.Event(notice.AddressSwept, f.want.Name, fmt.Sprintf("removed %s from %s, as this node does not hold it", s.ip(), s.link.name))
		}
	}
	if placed && present {
		f.misrouted = cmp.Or(f.misrouted, m.misrouted(s))
	}
	if placed && !present && s.link.up {
		f.mend, f.owed = true, true
		m.opts.Event(notice.AddressRestored, f.want.Name, fmt.Sprintf("%s was deleted from %s or expired there; putting it back", s.ip(), s.link.name))
	}
}

// apply brings addresses and rules in line with the plan. An address goes before
// its rules do, and comes after them.
func (m *Manager) apply(now time.Time) {
	for _, f := range m.floats {
		switch {
		case f.want.Mode == Released, m.outOfLease(f):
			m.withdraw(f, nil, nil)
		case f.trouble(now) != "":
			// TCP outlasts a short loss of the link, so connections are kept.
			m.withdraw(f, nil, f.want.IPs)
		default:
			m.withdraw(f, f.sites, f.want.IPs)
		}
	}
	m.applyRules()
	renew := !now.Before(m.renewed.Add(renewEvery))
	if renew {
		m.renewed = now
	}
	for _, f := range m.floats {
		if f.want.Mode != Released && f.trouble(now) == "" {
			m.stepAt(m.renewed.Add(renewEvery))
			if renew || f.mend || f.applied != f.want.Stage || len(f.placed) != len(f.sites) {
				if !m.renewLeased(now, f) {
					continue
				}
			}
		}
		// A host that cannot have the address has done all that an offer asks.
		if f.applied != f.want.Stage && (f.want.Mode != Held || f.trouble(now) == "") {
			f.owed = f.owed || f.want.Mode == Held && f.applied.Mode != Held
			f.applied, f.draining = f.want.Stage, draining{began: now, used: now}
		}
	}
}

// renew is place, and reports whether that has worked.
func (m *Manager) renew(now time.Time, f *float) bool {
	err := m.place(f)
	if err != nil {
		f.failure, f.failed = fmt.Sprintf("it cannot add the address: %v%s", err, needs(err, "CAP_NET_ADMIN")), now
		f.penalty = min(max(2*f.penalty, firstPenalty), lastPenalty)
		m.stale = true
		m.stepAt(now)
	}
	return err == nil
}

// place adds or renews the IPs of an address.
func (m *Manager) place(f *float) error {
	mode := f.want.Mode
	for _, s := range f.sites {
		fresh := !slices.ContainsFunc(f.placed, s.same)
		if fresh {
			f.placed, f.owed = append(f.placed, s), true
			if !slices.Contains(f.served, s.named) {
				f.served = append(f.served, s.named)
			}
		}
		if err := putSubnet(s, Lifetime); err != nil {
			return err
		}
		// A new IPv6 address takes in packets only a moment after it is added,
		// and the route bridges that moment too.
		if s.ip().Is6() && (fresh || mode != Held || f.applied.Mode != Held) {
			if err := localRoute(s).put(Lifetime); err != nil {
				return err
			}
			if fresh {
				forgetRoutes(s)
			}
			if !slices.ContainsFunc(f.routed, s.same) {
				f.routed = append(f.routed, s)
			}
		} else if i := slices.IndexFunc(f.routed, s.same); i >= 0 && !f.mend {
			localRoute(s).remove()
			f.routed = slices.Delete(f.routed, i, i+1)
		}
		var err error
		if onInterface(mode, s.ip()) {
			err = putAddress(m.handle, s, Lifetime)
		} else if f.applied.Mode == Held {
			err = removeAddress(m.handle, s.link, assigned{prefix: s.prefix})
		}
		if err != nil {
			return err
		}
		if fresh {
			stopResolving(m.handle, s)
		}
	}
	f.mend = false
	return nil
}

// withdraw removes the placed IPs that are not among keep, and ends the
// connections of those that are not among serve.
func (m *Manager) withdraw(f *float, keep []site, serve []netip.Addr) {
	var gone []site
	var ips []netip.Addr
	f.placed, gone = partition(f.placed, func(s site) bool { return slices.ContainsFunc(keep, s.same) })
	f.served, ips = partition(f.served, func(ip netip.Addr) bool { return slices.Contains(serve, ip) })
	if len(f.placed) == 0 {
		f.misrouted = ""
	}
	// A reset from an address that is not muted could draw clients to this host.
	silently := f.want.Lost && f.applied.Mode == Held
	cut := 0
	if len(ips) > 0 && !silently && !f.over {
		cut = m.reset(ips)
	}
	for _, s := range gone {
		if err := removeAddress(m.handle, s.link, assigned{prefix: s.prefix}); err != nil {
			m.opts.Log.Warn("cannot remove an address; it will expire", "ip", s.ip(), "error", err)
			m.lingering = time.Now().Add(lease.Wait(lease.AddressLength))
		}
		if i := slices.IndexFunc(f.routed, s.same); i >= 0 {
			localRoute(s).remove()
			f.routed = slices.Delete(f.routed, i, i+1)
		}
		if s.given.Addr().Is6() {
			subnetRoute(s).remove()
			m.renewed = time.Time{} // another IP may need it
		}
		forgetNeighbour(m.handle, s)
	}
	switch {
	case len(ips) == 0:
	case f.want.Failed, f.want.Exclusive:
		// A client that was reset may have come back before the address was gone.
		cut += m.reset(ips)
		go forgetForwarded(ips) // a large table takes long to read
		if cut > 0 && f.want.Failed {
			m.opts.Event(notice.DrainCut, f.want.Name, fmt.Sprintf("reset its connections (%d): the check has failed on this node", cut))
		}
	case silently:
		m.reset(ips)
	}
}

func partition[T any](all []T, keep func(T) bool) (kept, rest []T) {
	for _, item := range all {
		if keep(item) {
			kept = append(kept, item)
		} else {
			rest = append(rest, item)
		}
	}
	return kept, rest
}

func (m *Manager) state(now time.Time, f *float) State {
	state := State{Problem: f.trouble(now), Misrouted: f.misrouted, Applied: f.applied, Drained: f.over, Connections: f.connections}
	if len(f.sites) == 0 {
		return state
	}
	l := f.sites[0].link
	state.Interface, state.Index, state.Via = l.name, l.index, election.Via{MAC: l.mac}
	state.Via.V4, state.Via.V6 = l.sources(f.want.IPs)
	if r := f.want.VRRP; r != nil {
		if l, err := named(m.links, cmp.Or(r.Interface, l.name)); err == nil {
			state.Adverts = advertsOn(l, f.want.Address)
		}
	}
	m.describeSurvey(now, f, &state)
	return state
}
