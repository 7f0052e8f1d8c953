package address

import (
	"slices"
	"time"
)

// round is when the announcements of one round go out. The later ones outlast
// lost frames, caches that are locked for a second, and a killed holder's
// kernel, which answers until the address expires.
var round = [...]time.Duration{
	0, 50 * time.Millisecond, 150 * time.Millisecond, 400 * time.Millisecond, 700 * time.Millisecond,
	1100 * time.Millisecond, 1500 * time.Millisecond, 2500 * time.Millisecond, 4 * time.Second,
}

const (
	// remindEvery keeps switches and routers from forgetting a quiet address.
	remindEvery  = 8 * time.Second
	resolveEvery = 300 * time.Millisecond
)

// announcing is the state of a holder's announcements.
type announcing struct {
	owed      bool   // a round is to start
	answered  uint64 // the last Want.Announcements
	roundAt   time.Time
	left      int // announcements still to come in this round
	announced time.Time
}

// speak sends what is due on the links.
func (m *Manager) speak(now time.Time) {
	soliciting, holds := map[*wire]bool{}, false
	for _, f := range m.floats {
		if len(f.sites) == 0 || f.problem != "" {
			f.probing = probing{}
			continue
		}
		m.probe(now, f)
		m.announce(now, f)
		holds = holds || f.applied.Mode == Held
		if f.want.Solicit {
			soliciting[m.wires[f.sites[0].link.index]] = true
		}
	}
	for _, w := range m.wires {
		w.overlook(m.crowd)
		search := m.askContacts(now, w)
		if soliciting[w] || search {
			w.solicit(now, m.handle, m.isFloating, m.echoes)
			m.stepAt(w.next)
		} else {
			w.endSolicitation()
		}
	}
	if holds {
		m.resolveDeadPeers(now)
	}
}

func (m *Manager) announce(now time.Time, f *float) {
	f.owed, f.answered = f.owed || f.answered != f.want.Announcements, f.want.Announcements
	if f.applied.Mode != Held || f.want.Hushed {
		// The election asks for a round when the hush ends.
		f.owed, f.left, f.announced = false, 0, now
		return
	}
	if f.owed {
		f.owed, f.roundAt, f.left = false, now, len(round)
	}
	if f.left > 0 {
		if m.isDue(now, f.roundAt.Add(round[len(round)-f.left])) {
			m.announceOnce(now, f)
			f.left--
			if f.left > 0 {
				m.stepAt(f.roundAt.Add(round[len(round)-f.left]))
			}
		}
		return
	}
	// A reminder is preceded by a probe, so that a stranger is never fought.
	remindAt := f.announced.Add(remindEvery)
	if !m.isDue(now, remindAt) {
		return
	}
	if f.asked.Before(remindAt) {
		m.ask(now, f)
	}
	if m.isDue(now, f.asked.Add(probeWait)) || now.Sub(remindAt) > time.Second {
		f.announced = now
		if !m.strangerSince(f, remindAt) {
			m.announceOnce(now, f)
		}
	}
}

func (m *Manager) announceOnce(now time.Time, f *float) {
	f.announced = now
	for _, s := range f.placed {
		if w := m.wires[s.link.index]; w != nil {
			router := s.ip().Is6() && readNumber("/proc/sys/net/ipv6/conf", w.link.name, "forwarding") != 0
			w.send(announcements(w.link.mac, s.ip(), router)...)
		}
	}
}

// resolveDeadPeers asks for dead peers' MACs more often than the kernel's once a second,
// so that heartbeats flow, and a conflict ends, soon after a partition heals.
func (m *Manager) resolveDeadPeers(now time.Time) {
	dead := func(p Peer) bool { return !p.Alive }
	if !slices.ContainsFunc(m.plan.Peers, dead) || !m.isDue(now, m.resolved.Add(resolveEvery)) {
		return
	}
	m.resolved = now
	m.stepAt(now.Add(resolveEvery))
	for _, p := range m.plan.Peers {
		for _, w := range m.wires {
			if subnet := w.link.subnet(p.Addr); dead(p) && subnet.IsValid() {
				for _, mac := range p.MACs {
					w.send(question(mac, w.link.mac, subnet.Addr(), p.Addr))
				}
			}
		}
	}
}
