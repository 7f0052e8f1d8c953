// Package dial connects a client to some backend of a pool. A connect that fails
// is retried on another backend. One that is overdue is hedged: the next backend
// is tried beside it, and the first to connect wins. With no other backend left,
// one that was silent is tried again.
package dial

import (
	"errors"
	"net/netip"
	"os"
	"slices"
	"syscall"
	"time"

	"drover/internal/balancer/loop"
	"drover/internal/balancer/pool"
	"drover/internal/shortage"
)

const (
	maxAttempts = 32 // for one client
	maxParallel = 8
	// pendingPoll is how often a client looks at a pool that is still finding
	// or checking its first backends.
	pendingPoll = 5 * time.Millisecond
)

// Owner gets the outcome of a Race: one call, unless the race is cancelled.
type Owner interface {
	// Connected hands over the socket, which needs a new handler, and the
	// backend, which must be released.
	Connected(loop.Socket, *pool.Backend)
	// Unconnected says that no backend is left to try.
	Unconnected()
}

// Race is the attempts to find a backend for one client.
type Race struct {
	Loop    *loop.Loop
	Pool    *pool.Pool
	Client  netip.Addr
	Timeout time.Duration // for each attempt
	Owner   Owner
	Wishes

	started time.Duration
	tried   []*pool.Backend
	running []*attempt   // the oldest first
	timer   loop.Timer   // while the pool is pending, or the client waits
	waiter  *pool.Waiter // while the client waits for a place
	begun   bool         // it no longer waits for the backend that it prefers
	short   bool         // the last attempt lacked a descriptor
	secondChances
}

// attempt is one connect in progress.
type attempt struct {
	race     *Race
	backend  *pool.Backend
	socket   loop.Socket
	timer    loop.Timer
	started  time.Duration
	patience time.Duration
	overdue  bool
	progress
}

// Start begins the race, or a new one once that has ended. It may call Unconnected
// or Reuse before it returns.
func (r *Race) Start() {
	r.started, r.tried, r.short = r.Loop.Now(), r.tried[:0], false
	r.secondChances = secondChances{}
	r.begin()
}

// begin tries the backend that the client wishes for, or else any.
func (r *Race) begin() {
	r.begun = true
	switch {
	case r.tryWished():
	case r.awaitsPreferred():
		r.begun = false
		r.Loop.Schedule(&r.timer, pendingPoll, r)
	default:
		r.advance()
	}
}

// awaitsPreferred keeps a client that sticks to a backend from losing it only because
// the check of another has been quicker.
func (r *Race) awaitsPreferred() bool {
	return r.Prefer != 0 && r.Loop.Now()-r.started < r.Timeout && r.Pool.Awaits(r.Prefer)
}

// Cancel gives up all attempts.
func (r *Race) Cancel() {
	r.Loop.Cancel(&r.timer)
	if r.waiter != nil {
		r.Pool.Leave(r.waiter, false)
		r.waiter = nil
	}
	for len(r.running) > 0 {
		r.running[0].abandon()
	}
}

// Expire ends a wait in the queue, or looks at a pending pool again.
func (r *Race) Expire() {
	switch {
	case r.waiter != nil:
		r.giveUpWaiting()
	case r.begun:
		r.advance()
	default:
		r.begin()
	}
}

// advance starts one more attempt if it can, and ends a race that has none.
func (r *Race) advance() {
	if r.launch() || len(r.running) > 0 {
		return
	}
	// Pending is read before a last try, since the pool may settle in between.
	pending, checking := r.Pool.Pending()
	switch {
	case r.launch():
	case len(r.starved) > 0:
		r.awaitMeans()
	case r.wait():
	case r.startOver():
		r.Loop.Schedule(&r.timer, max(redialPause, (r.Loop.Now()-r.started)/2), r)
	case r.forgiveSilence():
		r.advance()
	case pending && r.Loop.Now()-r.started-checking < r.Timeout:
		r.Loop.Schedule(&r.timer, pendingPoll, r)
	default:
		r.Owner.Unconnected()
	}
}

func (r *Race) launch() bool {
	waiting := make([]*pool.Backend, 0, maxParallel)
	for _, a := range r.running {
		waiting = append(waiting, a.backend)
	}
	for r.attempts < maxAttempts && len(r.running) < maxParallel {
		// This node's shortage is no reason to turn to a backup.
		backend := r.Pool.Pick(r.Client, r.tried, append(waiting, r.starved...))
		if backend == nil {
			return false
		}
		if r.attempt(backend) || r.short {
			return !r.short
		}
	}
	return false
}

// attempt starts to connect to a backend, or else releases it.
func (r *Race) attempt(backend *pool.Backend) (started bool) {
	if r.reuse(backend) {
		return true
	}
	a := &attempt{race: r, backend: backend, started: r.Loop.Now(), patience: backend.Patience()}
	var err error
	a.socket, err = r.Loop.Connect(backend.Addr(), a)
	lacks := shortage.Of(err)
	r.short = lacks == shortage.Descriptors
	if r.short {
		backend.Release()
		return false
	}
	r.tried = append(r.tried, backend)
	if lacks != shortage.None {
		r.starved = append(r.starved, backend)
		backend.Release()
		return false
	}
	r.attempts++
	if err != nil {
		backend.Failed(err)
		backend.Release()
		return false
	}
	r.running = append(r.running, a)
	r.Loop.Schedule(&a.timer, min(a.patience, r.Timeout), a)
	return true
}

// Ready takes the outcome of the connect.
func (a *attempt) Ready(events loop.Events) {
	a.socket.Note(events)
	switch {
	case a.greeting:
		a.greeted()
	case a.socket.Failed():
		a.fail(a.socket.Err())
	case a.socket.Writable() && a.overdue && a.backend.Vetoed(): // its check has been quicker
		a.abandon()
		a.race.advance()
	case a.socket.Writable():
		a.greet()
		a.greeted()
	}
}

// Expire runs each time the attempt has used up its backend's patience.
func (a *attempt) Expire() {
	r := a.race
	if a.greeting {
		a.failGreeting(os.ErrDeadlineExceeded)
		return
	}
	left := a.started + r.Timeout - r.Loop.Now()
	if left <= 0 {
		a.fail(os.ErrDeadlineExceeded)
		return
	}
	r.Loop.Schedule(&a.timer, min(a.patience, left), a)
	if !a.overdue {
		a.overdue = true
		a.backend.Overdue()
	}
	// Only the newest attempt hedges, or their number would double each time.
	if a == r.running[len(r.running)-1] && !r.launch() && r.startOver() {
		if len(r.running) == maxParallel {
			a.abandon() // the older ones are nearer to an answer from a slow backend
		}
		r.launch()
	}
}

func (a *attempt) fail(err error) {
	a.backend.Failed(err)
	// Lost ARP requests end in EHOSTUNREACH, but unlike a router's refusal not at once.
	if errors.Is(err, os.ErrDeadlineExceeded) || a.overdue && errors.Is(err, syscall.EHOSTUNREACH) {
		a.race.silent = append(a.race.silent, a.backend)
	}
	a.abandon()
	a.race.advance()
}

func (a *attempt) abandon() {
	a.leave()
	a.socket.Close()
	a.backend.Release()
}

func (a *attempt) leave() {
	r := a.race
	r.Loop.Cancel(&a.timer)
	i := slices.Index(r.running, a)
	r.running = slices.Delete(r.running, i, i+1)
}
