package election

import "time"

// Some faults come with the address: a NAT rule that every node has, or a check that
// fails under the clients' load. Each holder is then less fit than its standbys, and the
// address would go round for ever.

// Faults is a set of reasons why a node is less than fit.
type Faults uint8

// The faults. Their bits are on the wire.
const (
	OwnFault      Faults = 1 << iota // surely the node's: its worker, its carrier, a stop
	DrainFault                       // an operator has drained it
	PathFault                        // the address does not lead to its worker; only a holder can tell
	CaptureFault                     // a NAT rule would cause a PathFault; a standby is fit in spite of it
	CheckFault                       // the address's check fails
	BackendsFault                    // it reaches no backend of a balancer
	LinkFault                        // it has a Handicap, or its firewall admits no client

	mayFollow = PathFault | CheckFault | BackendsFault | LinkFault
)

// trail is what a node knows of the moves that faults have caused.
type trail struct {
	// As the holder.
	left     Faults    // what the last holder had when the address left it
	moves    uint8     // in a row, that it has caused
	taken    time.Time // when the last of them ended
	seen     time.Time // when this node last had it too
	followed bool      // it has it now
	shared   Faults    // what no move is expected to cure
	stuck    bool      // a fitter standby is passed over for that

	// From its last time as the holder.
	gaveUp    time.Time // when it last left for a fault that may follow
	relapses  uint8     // how often in a row that was right after Preference had brought the address
	modestFor time.Duration
}

// inherit begins a tenure. The claim is the last of the previous holder, if there was one.
func (t *trail) inherit(now time.Time, c Claim) {
	t.left, t.moves, t.taken, t.seen = c.Faults&mayFollow, min(c.Moves, maxMoves)+1, now, time.Time{}
	t.followed, t.shared, t.stuck = false, 0, false
}

// traceFault works out whether a holder's fault has come with the address.
func (e *Engine) traceFault(now time.Time, a *address) {
	t, own := &a.trail, a.local.Faults
	fresh := within(now, t.taken, a.local.Onset) && t.seen.IsZero() || within(now, t.seen, min(a.local.Onset, curedAfter))
	t.followed = own&t.left != 0 && (t.followed || fresh)
	t.shared = 0
	if !t.followed {
		return
	}
	t.seen = now
	if now.Sub(t.taken) < backOff(t.moves-1) {
		t.shared = own & t.left & PathFault
	}
	// Standbys test the rest themselves, so a fit one is likely to do better, and gets
	// one more chance. If all the former holders still fail, the address was not the cause.
	if t.moves < 2 || now.Sub(t.taken) >= backOff(t.moves-2) {
		return
	}
	failing := 0
	for _, c := range a.line {
		if c.faults&own&t.left != 0 {
			failing++
		}
	}
	if failing < int(t.moves) {
		t.shared |= own & t.left &^ PathFault
	}
}

// backOff is how long the address rests before a move is tried again, after so many retries.
func backOff(retries uint8) time.Duration { return min(firstRetry<<min(retries, maxMoves), lastRetry) }

// helps reports whether a standby may be spared a fault that the holder has.
func (a *address) helps(to candidate) bool {
	own, shared := a.local.Faults, a.trail.shared
	if own&CaptureFault != 0 { // the cause is known, so there is no need to guess
		shared &^= PathFault
		if to.faults&CaptureFault != 0 {
			shared |= PathFault
		}
	}
	return a.local.Fitness == Ineligible || own&shared == 0 || own&^(shared|to.faults|CaptureFault) != 0
}

// giveUp notes that the holder leaves for a fault. If it is the preferred node and has
// failed at once, it would get the address back just to fail again.
func (a *address) giveUp(now time.Time) {
	t := &a.trail
	if a.local.Faults&mayFollow == 0 {
		return
	}
	t.gaveUp, t.modestFor = now, 0
	if a.cause != Preferred || !within(now, t.taken, a.local.Onset+a.local.Patience) {
		t.relapses = 0
		return
	}
	t.modestFor, t.relapses = backOff(t.relapses), min(t.relapses+1, maxMoves)
}

// preference is the one that this node claims.
func (a *address) preference(now time.Time) uint8 {
	if !a.role.InCharge() && within(now, a.trail.gaveUp, a.trail.modestFor) {
		return 0
	}
	return a.local.Preference
}
