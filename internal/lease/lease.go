// Package lease is the arithmetic by which something runs at most once: an exclusive
// replica, a job's attempt, or a pod that opts in. It does no I/O and reads no clock.
//
// The holder notes the time, and then learns from a quorum that it may go on. Its lease
// runs from the time that it noted. Whoever wants a successor first has the quorum
// record that the holder may not go on, then notes the time, and then waits. So the wait
// begins after the last lease has begun, and no time is ever compared between machines.
package lease

import "time"

// The steps before the end of a lease.
const (
	// StopMargin is when what runs under it is told to stop.
	StopMargin = 2 * time.Second
	// killMargin is when that is killed.
	killMargin = time.Second
	// backstopMargin is when something else kills it, for a supervisor that is frozen or dead.
	backstopMargin = 500 * time.Millisecond
)

const (
	// leastSlack covers a kill that takes its time.
	leastSlack = time.Second
	// Clocks may part by one in drift. NTP slews each by at most half of that.
	drift = 1000
)

// Instant is a time on a clock of the holder's machine that cannot be set, and that goes
// on while the machine is suspended.
type Instant time.Duration

// Add returns the instant d later.
func (i Instant) Add(d time.Duration) Instant { return i + Instant(d) }

// End is the instant at which a lease runs out. The zero End is no lease.
type End Instant

// Grant is the lease that a quorum's answer gives. asked is from before the question was sent.
func Grant(asked Instant, length time.Duration) End { return End(asked.Add(length)) }

// Stage is what must happen to that which runs under a lease.
type Stage int

// The stages, in their order.
const (
	Held Stage = iota // it may run, and start
	Stop              // it is told to stop, and does not start
	Kill
)

// StageAt is the lease's stage at a time.
func (e End) StageAt(now Instant) Stage {
	switch left := time.Duration(Instant(e) - now); {
	case left > StopMargin:
		return Held
	case left > killMargin:
		return Stop
	}
	return Kill
}

// Backstop is when a supervisor that has not killed is given up on.
func (e End) Backstop() Instant { return Instant(e).Add(-backstopMargin) }

// Wait is how long a successor waits, by any clock, once a quorum is known to have recorded
// that leases of this length are no longer granted.
func Wait(length time.Duration) time.Duration { return length + max(leastSlack, length/drift) }
