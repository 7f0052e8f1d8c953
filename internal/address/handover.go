package address

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"drover/internal/netfilter"
	"drover/internal/notice"
)

const (
	countEvery = 200 * time.Millisecond
	// linger keeps a drain going for clients that missed the first announcements.
	linger = time.Second
)

// draining is the progress of a drain.
type draining struct {
	began       time.Time
	used        time.Time // when it last had a connection
	connections int
	over        bool
	forwarded   int      // by the last count
	counting    chan int // the count under way, if any
	counts      int
}

// applyRules loads the rules for shared ports and for the handovers under way.
func (m *Manager) applyRules() {
	rules := netfilter.Ruleset{Shares: m.plan.Shares}
	var links []string
	for _, f := range m.floats {
		if f.want.Mode == Released || f.want.Mode == Held && len(f.want.PassTo) == 0 {
			continue
		}
		for _, s := range f.sites {
			rules.Handovers = append(rules.Handovers, handover(f.want, s, s.link == f.sites[0].link))
			if s.ip().Is4() {
				links = append(links, s.link.name)
			}
		}
	}
	m.acceptOwn(links)
	err := m.opts.Table.Apply(rules)
	if err != nil && m.rulesError == nil {
		m.opts.Log.Error("cannot load the packet filter's rules", "error", err)
	}
	m.rulesError = err
}

// handover describes one IP's rules. Peers are known only on the link of the
// address's first IP.
func handover(want Want, s site, peersOnLink bool) netfilter.Handover {
	h := netfilter.Handover{
		IP: s.ip(), Link: s.link.index, MAC: s.link.mac, MTU: s.link.mtu, Own: s.link.source(s.ip()), Mute: want.Mode != Held,
	}
	for _, via := range want.PassTo {
		peer := netfilter.Peer{Addr: via.V6, MAC: via.MAC}
		if s.ip().Is4() {
			peer.Addr = via.V4
		}
		switch {
		case peer == netfilter.Peer{} || !peersOnLink:
		case want.Mode == Draining:
			h.Holder = peer
		default:
			h.Former = append(h.Former, peer)
		}
	}
	return h
}

// acceptOwn lets these interfaces, and no others, take in packets from an address
// that this host has too. That is how another node answers this host's clients.
func (m *Manager) acceptOwn(links []string) {
	for name, restore := range m.restore {
		if !slices.Contains(links, name) {
			restore()
			delete(m.restore, name)
		}
	}
	for _, name := range links {
		if m.restore[name] != nil {
			continue
		}
		restore, err := acceptLocal.raise(name)
		if err != nil {
			m.opts.Log.Warn("connections from this node itself will not survive the handover", "error", err)
		}
		m.restore[name] = restore
	}
}

// drain counts the connections of draining addresses and ends their drains.
func (m *Manager) drain(now time.Time) {
	var (
		sockets []tcpSocket
		err     error
		counted bool
	)
	for _, f := range m.floats {
		if f.applied.Mode != Draining || f.over {
			continue
		}
		if !counted {
			if !m.isDue(now, m.counted.Add(countEvery)) {
				return
			}
			sockets, err = openSockets()
			m.counted, counted = now, true
			m.stepAt(now.Add(countEvery))
		}
		// Where connections cannot be counted, the drain takes its whole time.
		if f.connections = len(servedOn(sockets, f.want.IPs)) + f.countForwarded(now); f.connections > 0 || err != nil {
			f.used = now
		}
		var why string
		switch {
		case now.Sub(f.used) >= linger && f.counting == nil:
			f.over = true
			continue
		case len(f.placed) == 0:
			why = "this node cannot serve them"
		case now.Sub(f.began) >= m.plan.DrainTimeout:
			why = fmt.Sprintf("drain_timeout (%s) has passed", m.plan.DrainTimeout)
		case f.want.Abort:
			why = "its worker or its link does not serve them"
		case m.rulesError != nil:
			why = m.rulesError.Error()
		default:
			continue
		}
		if n := m.reset(f.want.IPs); n > 0 {
			m.opts.Event(notice.DrainCut, f.want.Name, fmt.Sprintf("reset the remaining connections (%d): %s", n, why))
		}
		f.over, f.connections = true, 0
	}
}

// countForwarded is the latest count of the connections that NAT passes on. It
// counts once a second, aside: a large table takes long to read.
func (f *float) countForwarded(now time.Time) int {
	select {
	case f.forwarded = <-f.counting:
		f.counting = nil
	default:
	}
	if due := f.began.Add(linger/2 + time.Duration(f.counts)*time.Second); f.counting == nil && now.After(due) {
		result, ips := make(chan int, 1), f.want.IPs
		f.counting, f.counts = result, int(now.Sub(f.began)/time.Second)+1
		go func() { result <- forwardedConnections(ips) }()
	}
	return f.forwarded
}

func (m *Manager) reset(ips []netip.Addr) int {
	n, err := resetConnections(ips)
	if err != nil {
		m.opts.Log.Warn("the kernel cannot reset connections; only the balancer's own are reset", "error", err)
		m.opts.Cut(ips)
	}
	return n
}
