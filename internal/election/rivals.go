package election

import "time"

// Two holders that do not hear each other are brought down to one by a node that hears
// both. It relays the word of the one that should stay, as it does for any holder, and says
// that the address is contested. The other yields to that word. When the contest is over,
// the one that is left announces again.

// noteRivals lets a standby find out that an address has two holders for good.
func (e *Engine) noteRivals(now time.Time, a *address) {
	holders := 0
	for _, p := range a.involved {
		if c, ok := p.claim(a.key); ok && c.Role == Holding && !c.Deaf {
			holders++
		}
	}
	if holders < 2 {
		a.rivalsSince = time.Time{}
	} else if a.rivalsSince.IsZero() {
		a.rivalsSince = now
	}
}

// contested is false for as long as a holder that has died may go unnoticed.
func (e *Engine) contested(now time.Time, a *address) bool {
	return !a.role.InCharge() && !a.rivalsSince.IsZero() && now.Sub(a.rivalsSince) >= e.timing.turn()
}

// overruled reports whether a holder must yield to one that it hears of only from others.
// Witnesses may disagree, so the better rank waits longer.
func (e *Engine) overruled(now time.Time, a *address) bool {
	rival := e.known(a.rumoured)
	if !a.hearsay.alive || rival != nil && rival.alive {
		a.overruledSince = time.Time{}
		return false
	}
	if a.overruledSince.IsZero() {
		a.overruledSince = now
	}
	wait := 2*e.timing.turn() + e.timing.slow() + e.allowed(now)
	if rank(a.key, e.self) > rank(a.key, a.rumoured) {
		wait *= 2
	}
	return now.Sub(a.overruledSince) >= wait
}
