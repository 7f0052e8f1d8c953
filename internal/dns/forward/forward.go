// Package forward gets answers from other name servers, and remembers them.
package forward

import (
	"context"
	"errors"
	"net/netip"
	"sync"
	"time"

	"github.com/miekg/dns"

	"drover/internal/notice"
	"drover/internal/shortage"
	"drover/internal/wakeup"
)

// staleAfter is how long a client waits when there is an expired answer.
const staleAfter = time.Second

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
	// Changed reports one that is no event.
	Changed func()
	Now     func() time.Time // the clock of TTLs and penalties
}

// Forwarder is safe for concurrent use.
type Forwarder struct {
	opts      Options
	cache     cache
	shortages *shortage.Monitor

	mu      sync.Mutex // also guards the upstreams' state
	routes  []*Route
	flights flights
	probes  probes
}

// key keeps apart what different servers have said.
type key struct {
	Question
	route *Route
}

// New returns a forwarder with no routes.
func New(opts Options) *Forwarder {
	f := &Forwarder{opts: opts, flights: newFlights(), probes: probes{open: map[string]func(){}}}
	f.shortages = shortage.NewMonitor(func(kind shortage.Kind) {
		warning := shortageWarning(kind)
		opts.Event(warning.Code.Kind(), "", warning.Message)
	}, opts.Changed)
	return f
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
	now, fl := f.flights.now(), f.flights.byKey[k]
	if f.flights.full(fl == nil) && f.flights.dropFor(k.Name, now) == nil {
		return nil
	}
	if fl != nil {
		wakeup.Offer(fl.joined, client)
	} else {
		ctx, drop := context.WithCancel(context.Background())
		fl = f.flights.add(k, drop)
		go f.fly(ctx, fl)
	}
	f.flights.wait(fl, now)
	return fl
}

// makeRoom frees a socket for a flight that lacks one, and reports whether it could.
func (f *Forwarder) makeRoom(fl *flight) bool {
	f.mu.Lock()
	var dropped *flight
	if f.flights.byKey[fl.key] == fl { // or two could wait for each other
		dropped = f.flights.dropFor(fl.Name, f.flights.now())
	}
	f.mu.Unlock()
	if dropped != nil {
		<-dropped.done
	}
	return dropped != nil
}

func (f *Forwarder) fly(ctx context.Context, fl *flight) {
	reply, err := f.ask(ctx, fl)
	for shortage.Of(err) != shortage.None && f.makeRoom(fl) {
		reply, err = f.ask(ctx, fl)
	}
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
	f.flights.remove(fl)
	f.mu.Unlock()
	close(fl.done)
}
