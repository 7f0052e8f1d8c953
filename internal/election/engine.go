// Package election decides which node holds each floating address.
//
// It is pure: heartbeats, local facts and the time go in, and heartbeats to
// send and the wanted state of each address come out. It does no I/O and reads
// no clock. docs/features/election.md states the rules.
package election

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// Engine is one node's part in the election of all addresses. After any call
// that gives it news, and at Output.Wake, call Step.
type Engine struct {
	self     NodeID
	timing   Timing
	expected int // nodes in a complete cluster

	phase     Phase
	started   time.Time
	addresses []*address // by key
	byKey     map[Key]*address
	peers     []*peer
	byID      map[NodeID]*peer
	ages      map[NodeID]time.Duration // scratch space of overhearAll
	heardPeer time.Time
	holdUntil time.Time // heartbeats promise nothing before this
	calmUntil time.Time // after a stall, queued news may be stale
	strain    strain

	dirty    bool      // something that decisions depend on has changed
	busy     bool      // some decision waits for time to pass
	reviewAt time.Time // when to look at it again
	changes  []Change
	outbox
}

// Settings is the election's part of the config.
type Settings struct {
	Timing    Timing
	Nodes     int // how many nodes a starting one waits to hear, itself included
	Addresses []Key
}

// Output is the result of a step.
type Output struct {
	Sends   []Send
	Changes []Change
	// Reviewed is true when any address's View may have changed.
	Reviewed bool
	Wake     time.Time
}

// New returns the engine of a node that has just started.
func New(now time.Time, self NodeID, s Settings) *Engine {
	e := &Engine{self: self, started: now, byID: map[NodeID]*peer{}, ages: map[NodeID]time.Duration{}}
	e.Configure(s)
	return e
}

// Configure changes the settings. Addresses that stay keep their state.
func (e *Engine) Configure(s Settings) {
	e.timing, e.expected, e.dirty = s.Timing, s.Nodes, true
	old := e.byKey
	e.addresses, e.byKey = nil, make(map[Key]*address, len(s.Addresses))
	for _, key := range slices.Compact(slices.Sorted(slices.Values(s.Addresses))) {
		a := cmp.Or(old[key], &address{key: key})
		e.addresses, e.byKey[key] = append(e.addresses, a), a
	}
}

// Rekey gives an address another key, and keeps its state. It reports false if
// that key is taken.
func (e *Engine) Rekey(from, to Key) bool {
	a := e.byKey[from]
	if a == nil || e.byKey[to] != nil {
		return false
	}
	delete(e.byKey, from)
	a.key, e.byKey[to] = to, a
	keys := slices.Collect(maps.Keys(e.byKey))
	e.Configure(Settings{Timing: e.timing, Nodes: e.expected, Addresses: keys})
	return true
}

// Checked tells the engine that the fitness it was given is now well founded.
func (e *Engine) Checked() {
	if e.phase == Checking {
		e.phase, e.dirty = Listening, true
	}
}

// Hold asks the peers to bear with this node's silence until the given time.
func (e *Engine) Hold(until time.Time) {
	e.holdUntil, e.changed = until, true
}

// Leave makes the next step's heartbeats the last. Peers take over at once
// whatever this node still holds.
func (e *Engine) Leave() { e.phase, e.dirty = Gone, true }

// Step does what is due.
func (e *Engine) Step(now time.Time) Output {
	if !e.wake.IsZero() {
		delay := now.Sub(e.wake)
		if delay > e.timing.grace()-e.timing.askEvery() {
			e.recoverFromStall(now, delay < e.allowed(now))
		}
		e.noteDelay(now, delay)
	}
	e.watchPeers(now)
	// Slow beats review too, for what is in no hurry, such as the end of a shun.
	out := Output{Reviewed: e.dirty || e.busy && !now.Before(e.reviewAt) || !now.Before(e.nextSlow)}
	if out.Reviewed {
		e.review(now)
		if e.dirty { // a role has changed, and the new one has its own duties
			e.review(now)
		}
		e.compose(now)
	}
	out.Sends = e.sends(now)
	out.Changes, e.changes = e.changes, nil
	e.wake = e.nextWake(now)
	out.Wake = e.wake
	return out
}

// recoverFromStall handles a pause long enough for a peer to have taken over.
// That peer has the clients now, so this node's seniority is gone. One pause
// of many is not followed by announcements again, as those would cause the next.
func (e *Engine) recoverFromStall(now time.Time, again bool) {
	e.dirty, e.calmUntil = true, now.Add(e.timing.Heartbeat)
	for _, a := range e.addresses {
		a.vacantSince, a.betterSince = time.Time{}, time.Time{}
		if a.role.InCharge() {
			a.since = now
			if !again {
				a.standAnew(now, e.timing.DownAfter)
			}
		}
	}
	e.askAround()
}

func (e *Engine) review(now time.Time) {
	e.dirty, e.busy, e.reviewAt = false, false, now.Add(e.timing.askEvery())
	e.advancePhase(now)
	e.findInvolved()
	for _, a := range e.addresses {
		e.findHolder(now, a)
	}
	e.lineUp(now)
	for _, a := range e.addresses {
		before := a.role
		switch a.role {
		case Holding:
			e.hold(now, a)
		case Offering:
			e.offer(now, a)
		default:
			e.standBy(now, a)
		}
		if a.role != before {
			e.findHolder(now, a)
		}
		e.compareReach(now, a)
	}
}

// findInvolved spares each decision a search through all peers.
func (e *Engine) findInvolved() {
	for _, a := range e.addresses {
		a.involved = a.involved[:0]
	}
	for _, p := range e.peers {
		for _, key := range p.involvedIn {
			if a := e.byKey[key]; a != nil && p.alive {
				a.involved = append(a.involved, p)
			}
		}
	}
}

func (e *Engine) advancePhase(now time.Time) {
	if e.phase != Listening {
		return
	}
	checked, running := 1, false
	for _, p := range e.peers {
		if p.alive && p.phase != Checking {
			checked++
			running = running || p.phase == Running
		}
	}
	waited := now.Sub(e.started)
	if waited >= e.timing.startup() || waited >= e.timing.DownAfter && (running || checked >= e.expected) {
		e.phase = Running
	} else {
		e.busy = true
	}
}

func (e *Engine) nextWake(now time.Time) time.Time {
	wake := e.nextBeat
	if e.busy || e.dirty {
		wake = earlier(wake, e.reviewAt)
	}
	for _, p := range e.peers {
		if p.alive {
			wake = earlier(wake, p.wake(e.timing))
		}
	}
	for _, a := range e.addresses {
		if a.hearsay.alive {
			wake = earlier(wake, a.hearsay.wake(e.timing))
		}
	}
	if wake.Before(now) {
		return now
	}
	return wake
}
