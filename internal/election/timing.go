package election

import "time"

// Timing is the election's two settings. All other periods follow from them.
type Timing struct {
	Heartbeat time.Duration // between heartbeats among a holder and its standbys
	DownAfter time.Duration // silence after which such a node counts as dead
}

const (
	// asksBeforeDead is how many direct questions must go unanswered. Counting
	// them, besides watching the clock, keeps a node that was itself stalled
	// from blaming its peers.
	asksBeforeDead = 5
	// repeats is how many heartbeats to every peer follow a change.
	repeats = 2
	// preferAfter keeps a flapping preferred node from pulling an address.
	preferAfter = 3 * time.Second
	// readyWithin bounds the wait for a successor that has taken an offer but
	// is still busy, as with a provider's API.
	readyWithin = 10 * time.Second
	// shunFor is how long a standby that ignored an offer gets no other.
	shunFor = 5 * time.Second
	// handicapAfter outlasts the time in which nodes disagree about a host that fails or
	// returns for all. handicapLingers bridges a move, after which they ask anew.
	handicapAfter   = 2500 * time.Millisecond
	handicapLingers = 5 * time.Second
	// A move that has not helped is tried again after firstRetry, doubling to lastRetry.
	firstRetry = 2 * time.Minute
	lastRetry  = time.Hour
	maxMoves   = 16 // where counting them stops
	// curedAfter is how long a fault must have been gone for its return to be a new one.
	curedAfter = 10 * time.Second
	// reclaimAfter is how long a holder that hears no fitter standby may be less fit than one.
	reclaimAfter = 3 * time.Second
	// insistEvery is the time between rounds of announcements against such a holder.
	insistEvery = time.Second
	// asideAfter outlasts the answers of a killed holder's kernel.
	asideAfter = 3 * time.Second
	// maxHold bounds the silence that a peer may ask for.
	maxHold = 10 * time.Second
	// witnesses is how many nodes, besides its standbys, are asked about a
	// silent one. Asking all would swamp a large cluster just when it fails over.
	witnesses = 2
	// probers is how many of the nodes in line ask the link about a vacant address at once.
	probers = 3
)

// slow is the interval between heartbeats to all other nodes, dead ones too.
func (t Timing) slow() time.Duration { return max(t.Heartbeat, 400*time.Millisecond) }

// slack is how late a heartbeat may be before its sender is asked.
func (t Timing) slack() time.Duration { return t.Heartbeat / 2 }

// grace is how late a heartbeat may be before its sender is dead.
func (t Timing) grace() time.Duration { return t.DownAfter - t.Heartbeat }

// askEvery spreads the questions over the time between slack and grace.
func (t Timing) askEvery() time.Duration {
	return max((t.grace()-t.slack())/(asksBeforeDead+1), time.Millisecond)
}

// turn is how long a node waits for each live node ahead of it in line. It
// covers the slowest way in which that node can learn of the vacancy.
func (t Timing) turn() time.Duration { return t.slow() + 2*t.DownAfter }

// yieldWithin is how long a holder waits for a junior rival to yield.
func (t Timing) yieldWithin() time.Duration { return 3 * t.DownAfter }

// startup is how long a starting node waits for peers that it has not heard.
func (t Timing) startup() time.Duration { return max(2*time.Second, 2*t.DownAfter) }
