package address

import (
	"maps"
	"net"
	"net/netip"
	"slices"
	"time"

	"drover/internal/election"
)

const (
	probeWait  = 60 * time.Millisecond
	probeEvery = 300 * time.Millisecond
	// claimLasts is how long a stranger is remembered. It outlasts the time
	// between a holder's probes.
	claimLasts = remindEvery + 4*time.Second
	maxClaims  = 8
)

// probing is what is known of other machines that answer for an address.
type probing struct {
	asked  time.Time
	sent   int // questions of the probe under way; 0 if there is none
	use    election.Use
	claims map[[6]byte]claim
}

type claim struct {
	ip netip.Addr
	at time.Time
}

// sight notes a frame, and reports whether it is news that someone waits for.
func (m *Manager) sight(now time.Time, s sighting) bool {
	w := m.wires[s.index]
	if w == nil || slices.ContainsFunc(m.links, func(l *hostInterface) bool { return l.ethernet && l.mac == s.mac }) {
		return false
	}
	awaited := !w.began.IsZero() && now.Sub(w.frame) > firstSolicitPause
	w.frame = now
	m.noteContact(now, w, s)
	f := m.floatOn(s.claims, s.index)
	switch {
	case f != nil:
		maps.DeleteFunc(f.claims, func(_ [6]byte, c claim) bool { return now.Sub(c.at) > claimLasts })
		_, known := f.claims[s.mac]
		if f.claims == nil {
			f.claims = map[[6]byte]claim{}
		}
		if known || len(f.claims) < maxClaims {
			f.claims[s.mac] = claim{s.claims, now}
			awaited = awaited || !known
		}
	case w.link.subnet(s.claims).IsValid() || slices.ContainsFunc(w.link.given, func(p netip.Prefix) bool { return p.Contains(s.claims) }):
		w.remember(neighbour{s.claims, s.mac})
	}
	return awaited
}

// probe asks who uses an address, for as long as the election wants to know.
func (m *Manager) probe(now time.Time, f *float) {
	if !f.want.Probe {
		f.use, f.sent = election.Unasked, 0
		return
	}
	pause := probeEvery
	if f.use == election.ByStranger || f.applied.Mode == Held {
		pause = time.Second
	}
	switch {
	case f.sent == 0 && (f.use == election.Unasked || m.isDue(now, f.asked.Add(pause))):
		m.ask(now, f)
		f.sent = 1
		m.stepAt(now.Add(probeWait / 2))
	case f.sent == 1 && m.isDue(now, f.asked.Add(probeWait/2)):
		m.sendQuestions(f)
		f.sent = 2
		m.stepAt(f.asked.Add(probeWait))
	case f.sent == 2 && m.isDue(now, f.asked.Add(probeWait)):
		for len(m.seen) > 0 {
			m.sight(now, <-m.seen)
		}
		maps.DeleteFunc(f.claims, func(_ [6]byte, c claim) bool { return c.at.Before(f.asked) })
		f.use, f.sent = m.judge(f), 0
		m.stepAt(f.asked.Add(probeEvery))
	}
}

func (m *Manager) ask(now time.Time, f *float) {
	f.asked = now
	m.sendQuestions(f)
}

func (m *Manager) sendQuestions(f *float) {
	for _, s := range f.sites {
		if w := m.wires[s.link.index]; w != nil {
			w.probe(s.ip())
		}
	}
}

func (m *Manager) judge(f *float) election.Use {
	if m.strangerSince(f, f.asked) {
		return election.ByStranger
	}
	for mac := range f.claims {
		if m.isMember(mac) {
			return election.ByMember
		}
	}
	return election.Free
}

func (m *Manager) isMember(mac [6]byte) bool {
	return slices.ContainsFunc(m.plan.Peers, func(p Peer) bool { return slices.Contains(p.MACs, mac) })
}

// stranger is the machine outside the cluster that last claimed the address.
func (m *Manager) stranger(f *float) (mac [6]byte, last claim) {
	for from, c := range f.claims {
		if !f.want.movedByOthers() && !m.isMember(from) && c.at.After(last.at) {
			mac, last = from, c
		}
	}
	return mac, last
}

func (m *Manager) strangerSince(f *float, since time.Time) bool {
	_, last := m.stranger(f)
	return last.ip.IsValid() && !last.at.Before(since)
}

func (m *Manager) describeSurvey(now time.Time, f *float, state *State) {
	m.describeReach(f, state)
	state.Survey.Use = f.use
	if w := m.wires[state.Index]; w != nil {
		if !w.began.IsZero() { // otherwise nobody asks, and each frame would be news
			w.shown = w.frame
		}
		state.Survey.Frame, state.Survey.IP = w.shown, w.ip
	} else if f.want.Solicit {
		state.Survey.Frame = now // a link without ARP has nobody to mislead
	}
	if mac, last := m.stranger(f); last.ip.IsValid() && now.Sub(last.at) < claimLasts {
		state.Stranger, state.StrangerIP = net.HardwareAddr(mac[:]).String(), last.ip
	}
}
