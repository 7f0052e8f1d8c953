package workers

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"drover/internal/config"
	"drover/internal/netfilter"
	"drover/internal/notice"
)

// Closure is a listener on a floating IP to which the host's firewall admits no client.
// Neither the self-check nor ARP passes those rules, so they are read.
type Closure struct {
	config.Endpoint
	Barrier netfilter.Barrier
}

func (c Closure) String() string {
	return fmt.Sprintf("its firewall stops all %s clients of %s, by %s", c.Protocol, c.Addr, c.Barrier)
}

// firewallWatch is what is known of the host's firewall. Supervisor.mu guards it.
type firewallWatch struct {
	closed map[string][]Closure // by address

	// What that was worked out from.
	rules   *netfilter.HostRules
	cfg     *config.Config
	sockets []Socket
}

func (f *firewallWatch) warnings() (warnings notice.Warnings) {
	for _, name := range slices.Sorted(maps.Keys(f.closed)) {
		for _, c := range f.closed[name] {
			warnings.Add(notice.PortClosed, "%s", c)
		}
	}
	return warnings
}

// reviewFirewall follows reviewNAT, and reports whether any listener is closed.
func (s *Supervisor) reviewFirewall() bool {
	s.nat.mu.Lock()
	defer s.nat.mu.Unlock()
	s.mu.Lock()
	was, is := s.firewall, firewallWatch{map[string][]Closure{}, s.nat.rules, s.cfg, slices.Clone(s.sockets)}
	s.mu.Unlock()
	if is.rules == nil || is.rules == was.rules && is.cfg == was.cfg && slices.Equal(is.sockets, was.sockets) {
		return len(was.closed) > 0
	}
	sockets := slices.DeleteFunc(slices.Clone(is.sockets), func(socket Socket) bool { return bypassesFirewall(is.cfg, socket.Listen) })
	for _, a := range is.cfg.Addresses {
		if closed := closuresOf(is.rules, a, sockets); len(closed) > 0 {
			is.closed[a.Name] = closed
		}
	}
	s.mu.Lock()
	s.firewall = is
	s.mu.Unlock()
	if !maps.EqualFunc(was.closed, is.closed, slices.Equal) {
		s.opts.Changed()
	}
	return len(is.closed) > 0
}

func bypassesFirewall(cfg *config.Config, l config.Listen) bool {
	return slices.ContainsFunc(cfg.Balancers, func(b config.Balancer) bool { return b.Path == config.PathKernel && slices.Contains(b.Listen, l) })
}

// closuresOf looks up an address's listeners. One on every IP of the host may be meant for
// another network, and so counts only if the address has no open listener at all.
func closuresOf(rules *netfilter.HostRules, a config.Address, sockets []Socket) []Closure {
	var all, named []Closure
	endpoints := endpointsOn(sockets, a.IPs)
	for _, e := range endpoints {
		barrier, closed := rules.Closed(e, cmp.Or(a.Interfaces[e.Addr.Addr()], a.Interface))
		if !closed {
			continue
		}
		all = append(all, Closure{e, barrier})
		if slices.ContainsFunc(sockets, func(socket Socket) bool { return socket.Listen.Endpoint == e }) {
			named = append(named, Closure{e, barrier})
		}
	}
	if len(all) == len(endpoints) {
		return all
	}
	return named
}
