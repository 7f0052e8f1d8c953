package workers

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/netfilter"
	"drover/internal/notice"
)

// Health is how well this node's data path would serve one floating address.
type Health struct {
	Checked bool   // the rest is well founded
	Broken  string // why it would not serve at all; empty if it would
	Stuck   bool   // so long that its connections are not worth waiting for
	// Misrouted is why the address does not lead to the worker, though that works.
	Misrouted string
	// Captured says that a NAT rule takes the clients of one of its listeners. A standby knows that too.
	Captured bool
	// CutOff lists the address's balancers that reach no backend.
	CutOff []string
	// Closed lists its listeners to which the firewall admits no client.
	Closed []Closure
}

// Health judges an address. One that no part of drover listens on does not
// depend on the worker.
func (s *Supervisor) Health(a config.Address) Health {
	s.mu.Lock()
	defer s.mu.Unlock()
	serves := func(l config.Listen) bool { return slices.ContainsFunc(a.IPs, l.Covers) }
	h := Health{Checked: true}
	if s.cfg == nil {
		return Health{}
	}
	u := s.useOf(a, serves)
	if !u.listened {
		return h
	}
	h.Checked, h.Closed = s.verdict.checked, s.firewall.closed[a.Name]
	for _, name := range u.balancers {
		reach := s.reach[name]
		h.Checked = h.Checked && reach.Checked
		if reach.Checked && !reach.Reachable {
			h.CutOff = append(h.CutOff, name)
		}
	}
	for _, ip := range a.IPs {
		if f := s.verdict.paths[ip]; time.Now().Before(f.until) {
			h.Misrouted = f.why.Error()
		}
	}
	for e := range s.nat.captures() {
		if !slices.Contains(a.IPs, e.Addr.Addr()) {
			continue
		}
		h.Captured = true
		// The self-check cannot ask a UDP balancer, so the rule is all there is to go by.
		if e.Protocol == config.UDP && slices.Contains(s.held, e.Addr.Addr()) {
			h.Misrouted = cmp.Or(h.Misrouted, fmt.Sprintf("a NAT rule takes the udp clients of %s", e.Addr))
		}
	}
	for i := 0; i < len(s.listens) && len(s.unbound) > 0; i++ {
		if err := s.unbound[s.listens[i]]; err != nil && serves(s.listens[i]) {
			h.Broken = "it " + err.Error()
		}
	}
	if s.verdict.failures > 0 {
		h.Broken, h.Stuck = fmt.Sprintf("its worker fails the self-check: %v", s.verdict.why), s.verdict.failures >= stuckAfter
	}
	return h
}

// use is what the config has on a floating address.
type use struct {
	ips       []netip.Addr
	listened  bool
	balancers []string
}

// useOf remembers its answers, as every change asks about every address.
func (s *Supervisor) useOf(a config.Address, serves func(config.Listen) bool) use {
	if u, known := s.uses[a.Name]; known && slices.Equal(u.ips, a.IPs) {
		return u
	}
	u := use{ips: a.IPs, listened: slices.ContainsFunc(s.written, serves)}
	for i := range s.cfg.Balancers {
		if b := &s.cfg.Balancers[i]; slices.ContainsFunc(b.Listen, serves) {
			u.balancers = append(u.balancers, b.Name)
		}
	}
	s.uses[a.Name] = u
	return u
}

// Shares lists the listeners that need the packet filter.
func (s *Supervisor) Shares() (shares []netfilter.Share) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, socket := range s.sockets {
		if socket.Private.IsValid() {
			shares = append(shares, netfilter.Share{Floating: socket.Listen.Addr, Private: socket.Private})
		}
	}
	return shares
}

// Warnings lists what an operator should look at.
func (s *Supervisor) Warnings() (warnings notice.Warnings) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.cfg == nil {
		return nil
	}
	if err := s.verdict.blind; err != nil {
		warnings.Add(notice.SelfCheckBlocked,
			"cannot check its worker from TCP port %d on loopback, so a stuck one would go unnoticed: %v", s.selfCheck.Port, err)
	}
	warnings = slices.Concat(warnings, s.warnings, s.nat.warnings(), s.firewall.warnings(), bridgeWarnings(s.lookupFailure, s.sockets))
	for _, l := range s.listens {
		if err := s.unbound[l]; err != nil {
			warnings = append(warnings, notice.ListenFailed.Warn("%v", err).About(l.Describe()))
		}
	}
	for _, socket := range s.sockets {
		if l := socket.Listen; socket.Occupied && !l.Shared && !s.cfg.DNS.Serves(l.Endpoint) {
			warnings.Add(notice.PortOccupied,
				"another program had port %d, so %s is shared with it; set `share_port: true`, or that program cannot start after drover",
				l.Addr.Port(), l.Describe())
		}
	}
	if s.verdict.failures > 0 {
		warnings.Add(notice.SelfCheckFailed, "the worker fails the self-check: %v", s.verdict.why)
	}
	return warnings
}

// Condition judges the data path as a whole, by what is already known. Backends
// that fail do so for other nodes too, and do not count.
func (s *Supervisor) Condition() api.Condition {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.verdict.failures > 0:
		why := fmt.Sprintf("the worker fails the self-check: %v", s.verdict.why)
		return api.Condition{Unhealthy: why, Unready: why}
	case s.cfg == nil || !s.verdict.checked:
		return api.Condition{Unready: "it is starting"}
	}
	for _, l := range s.listens {
		if err := s.unbound[l]; err != nil {
			return api.Condition{Unready: "it " + err.Error()}
		}
	}
	for _, b := range s.cfg.Balancers {
		if !s.reach[b.Name].Checked {
			return api.Condition{Unready: "it has not yet checked the backends of " + b.Name}
		}
	}
	return api.Condition{}
}
