package election

import (
	"cmp"
	"slices"
	"time"
)

// What a node does differently in a large cluster, where its peers' traffic is a load.

const (
	largeFrom = 8 // nodes
	// addressesPerHeir is how many of a holder's addresses one neighbour may be named for.
	addressesPerHeir = 4
)

// Large reports whether the cluster is one.
func (e *Engine) Large() bool { return len(e.peers)+1 >= largeFrom }

// leisure is added to the time of a peer that is no standby. It leaves out every other slow beat.
func (t Timing) leisure() time.Duration { return 2 * t.slow() }

// mayBeMute reports whether a question that goes unanswered proves little. Slow heartbeats are
// too rare to set that right in time.
func (e *Engine) mayBeMute() bool {
	return e.Large() && slices.ContainsFunc(e.peers, func(p *peer) bool { return p.alive && p.phase == Running && !p.hearsMe })
}

// rollCall follows a peer's death. If the others are silent too, this node may be the one that
// is cut off, and must not take their slow heartbeats' time to find out.
func (e *Engine) rollCall(now time.Time) {
	if !e.Large() || within(now, e.heardPeer, e.timing.grace()) {
		return
	}
	for _, p := range e.peers {
		e.confirm(now, p)
	}
}

// confirm calls a peer that has come to matter, and may have died over a second ago.
func (e *Engine) confirm(now time.Time, p *peer) {
	if e.Large() && p.alive && p.interval == e.timing.slow() && !p.called && !e.mayBeMute() {
		e.call(now, p)
	}
}

// findNear picks the peers that a holder prefers as standbys once there are more addresses
// than nodes: its neighbours in the order of IDs. They pick it too, so that few pairs
// exchange fast heartbeats.
func (e *Engine) findNear(held int) {
	var ring []*peer
	for _, p := range e.peers {
		p.near = false
		if p.alive && p.phase == Running {
			ring = append(ring, p)
		}
	}
	if !e.Large() || len(e.addresses) <= len(ring)+1 {
		return
	}
	slices.SortFunc(ring, func(a, b *peer) int { return cmp.Compare(a.id-e.self, b.id-e.self) })
	for i := range min(len(ring), 1+max(held-1, 0)/(2*addressesPerHeir)) {
		ring[i].near, ring[len(ring)-1-i].near = true, true
	}
}

// One node taken for dead makes work for all, which makes more of them
// late. So a node that is late itself gives its peers longer, until that has passed.
type strain struct {
	allowance time.Duration
	until     time.Time
}

const (
	// allowanceFactor is how many times its own delay a node allows its peers.
	allowanceFactor  = 8
	longestAllowance = 5 * time.Second
)

// noteDelay takes in by how much a step is late.
func (e *Engine) noteDelay(now time.Time, delay time.Duration) {
	allowance := min(allowanceFactor*delay, longestAllowance)
	if !e.Large() || delay < e.timing.Heartbeat || allowance < e.allowed(now)/2 {
		return
	}
	e.strain = strain{allowance, now.Add(2 * allowance)}
	for _, p := range e.peers {
		p.leisure = max(p.leisure, allowance)
	}
}

// allowed is how much longer than usual this node now waits for others.
func (e *Engine) allowed(now time.Time) time.Duration {
	if now.Before(e.strain.until) {
		return e.strain.allowance
	}
	return 0
}
