// Package forward gets answers from other name servers, and remembers them.
package forward

import (
	"errors"
	"net/netip"
	"sync"
	"time"

	"github.com/miekg/dns"

	"drover/internal/notice"
)

const (
	// maxFlights bounds the questions that are being asked, and so the sockets.
	maxFlights = 512
	// maxWaiting bounds the clients of one route's flights. It is half of what the
	// server lets wait, so that a popular name with silent servers leaves room.
	maxWaiting = 2048
	// staleAfter is how long a client waits when there is an expired answer.
	staleAfter = time.Second
)

var errBusy = errors.New("too many queries are being forwarded")

// Question is what a client wants to know.
type Question struct {
	Name      string // absolute, in lower case
	Type      uint16
	DNSSEC    bool // the DO bit
	Unchecked bool // the CD bit
}

// Result is a reply, which the receiver may change, or why there is none.
type Result struct {
	Reply *dns.Msg
	Stale bool
	Err   error
}

// Options connect a Forwarder to its surroundings.
type Options struct {
	// Event reports a change in Warnings. It must not block.
	Event notice.Recorder
	Now   func() time.Time // the clock of TTLs and penalties
}

// Forwarder is safe for concurrent use.
type Forwarder struct {
	opts  Options
	cache cache

	mu      sync.Mutex // also guards the upstreams' state
	routes  []*Route
	flights map[key]*flight
	probes  probes
}

// key keeps apart what different servers have said.
type key struct {
	Question
	route *Route
}

// flight is a question that is being asked. Clients with the same one share it,
// which denies a forger many tries at once, and keeps a loop from growing.
type flight struct {
	key
	joined chan netip.Addr // later clients; a loop would be among them
	done   chan struct{}
	entry  entry // these two are set before done closes
	err    error
}

// New returns a forwarder with no routes.
func New(opts Options) *Forwarder {
	return &Forwarder{opts: opts, flights: map[key]*flight{}, probes: probes{open: map[string]func(){}}}
}

// Resolve answers at once if it can. Otherwise it returns a function that waits
// for the answer, a few seconds at most.
func (f *Forwarder) Resolve(route *Route, q Question, client netip.Addr) (Result, func() Result) {
	if f.recognize(q.Name) {
		return Result{Err: errLoop}, nil
	}
	k, now := key{q, route}, f.opts.Now()
	old, known := f.cache.get(k, now)
	if known && (now.Before(old.expires) || now.Before(old.recheck)) {
		return old.result(now), nil
	}
	return Result{}, func() Result {
		var impatient <-chan time.Time
		if known {
			impatient = time.After(staleAfter)
		}
		err := errBusy
		if fl := f.join(k, client); fl != nil {
			defer route.waiting.Add(-1)
			select {
			case <-fl.done:
				if err = fl.err; err == nil {
					return fl.entry.result(fl.entry.stored)
				}
			case <-impatient:
			}
		}
		if known {
			return old.result(f.opts.Now())
		}
		return Result{Err: err}
	}
}

// join returns the flight for k and counts the client as waiting, or returns nil if
// there is no room.
func (f *Forwarder) join(k key, client netip.Addr) *flight {
	f.mu.Lock()
	defer f.mu.Unlock()
	if k.route.waiting.Load() >= maxWaiting {
		return nil
	}
	if fl := f.flights[k]; fl != nil {
		k.route.waiting.Add(1)
		select {
		case fl.joined <- client:
		default:
		}
		return fl
	}
	// One zone whose servers are silent leaves room for the others.
	if k.route.flights >= maxFlights || len(f.flights) >= 2*maxFlights {
		return nil
	}
	fl := &flight{key: k, joined: make(chan netip.Addr, 8), done: make(chan struct{})}
	f.flights[k] = fl
	k.route.flights++
	k.route.waiting.Add(1)
	go f.fly(fl)
	return fl
}

func (f *Forwarder) fly(fl *flight) {
	reply, err := f.ask(fl)
	if err == nil {
		fl.entry, err = newEntry(fl.key, reply, f.opts.Now())
	}
	fl.err = err
	if err == nil {
		f.cache.put(fl.entry)
	} else {
		f.cache.postpone(fl.key, f.opts.Now())
	}
	f.mu.Lock()
	delete(f.flights, fl.key)
	fl.route.flights--
	f.mu.Unlock()
	close(fl.done)
}
