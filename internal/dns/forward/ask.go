package forward

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/miekg/dns"

	"drover/internal/shortage"
)

const (
	// askTimeout ends before the 5 s that a stub resolver waits.
	askTimeout = 4 * time.Second
	// nextAfter is when the next server is asked too.
	nextAfter = 300 * time.Millisecond
	// suspectAfter is when a question that others have joined may be in a loop.
	suspectAfter = 500 * time.Millisecond
	// doubtAfter is when a silent server is asked something else, to see if it is alive.
	doubtAfter = 500 * time.Millisecond
)

type outcome struct {
	from  *upstream
	reply *dns.Msg
	err   error
}

// ask brings in one server after the other, and takes the first usable reply.
func (f *Forwarder) ask(flying context.Context, fl *flight) (*dns.Msg, error) {
	ctx, cancel := context.WithTimeout(flying, askTimeout)
	defer cancel()
	var (
		unasked  = f.order(fl.route)
		outcomes = make(chan outcome, 2*len(unasked)) // of a query and a probe each
		awaited  []*upstream                          // in the order asked
		probed   []*upstream
		next     <-chan time.Time
		suspect  <-chan time.Time
		replies  = map[*upstream]uint64{} // of each, to anyone, when it was asked
		doubt    = time.After(doubtAfter)
		failure  = errLoop // stands if every server is skipped
	)
	askNext := func() {
		if len(unasked) == 0 {
			return
		}
		u := unasked[0]
		unasked, awaited, next = unasked[1:], append(awaited, u), time.After(nextAfter)
		replies[u] = u.replies.Load()
		go func() {
			reply, err := u.exchange(ctx, fl.Question)
			outcomes <- outcome{u, reply, err}
		}()
	}
	probe := func(suspected func(*upstream) bool) {
		for _, u := range awaited {
			if suspected(u) && !slices.Contains(probed, u) {
				probed = append(probed, u)
				go func() {
					if f.findLoop(fl.route, u, fl.Name) {
						outcomes <- outcome{from: u, err: errLoop}
					}
				}()
			}
		}
	}
	// A server that has replied to others meanwhile is only waiting for this name's servers.
	silent := func(u *upstream) bool { return u.replies.Load() == replies[u] }
	for askNext(); len(awaited) > 0; {
		select {
		case <-next:
			askNext()
		case <-doubt:
			for _, u := range awaited {
				if silent(u) {
					go f.checkAlive(fl.route, u)
				}
			}
		case client := <-fl.joined:
			probe(func(u *upstream) bool { return u.addr.Addr() == client })
			if suspect == nil {
				suspect = time.After(suspectAfter)
			}
		case <-suspect:
			suspect = nil
			probe(func(*upstream) bool { return true })
		case o := <-outcomes:
			i := slices.Index(awaited, o.from)
			switch {
			case i < 0:
				continue
			case o.err == nil && usable(o.reply):
				for _, overtaken := range awaited[:i] {
					if silent(overtaken) {
						f.noteMiss(fl.route, overtaken, errSilent)
					}
				}
				f.noteAnswer(o.from, fl.Name)
				return o.reply, nil
			case o.err == nil:
				o.err = fmt.Errorf("it answers %s", dns.RcodeToString[o.reply.Rcode])
				if o.reply.Rcode != dns.RcodeServerFailure { // that is usually the name's fault
					f.noteMiss(fl.route, o.from, o.err)
				}
			case flying.Err() != nil:
				o.err, unasked = errBusy, nil
			case shortage.Of(o.err) != shortage.None:
				f.shortages.Note(shortage.Of(o.err))
			case errors.Is(o.err, errLoop), errors.Is(o.err, errSilent) && !silent(o.from):
			default:
				f.noteMiss(fl.route, o.from, o.err)
			}
			awaited, failure = slices.Delete(awaited, i, i+1), fmt.Errorf("%s: %w", o.from.addr, o.err)
			askNext()
		}
	}
	return nil, failure
}

// checkAlive asks a server for its zone's SOA record, which no hanging domain holds up.
// Any reply shows that the server is not to blame for the queries that it owes.
func (f *Forwarder) checkAlive(route *Route, u *upstream) {
	if u.checking.Swap(true) {
		return
	}
	defer u.checking.Store(false)
	ctx, cancel := context.WithTimeout(context.Background(), askTimeout)
	defer cancel()
	before := u.replies.Load()
	_, err := u.exchange(ctx, Question{Name: route.config.Zone, Type: dns.TypeSOA})
	if errors.Is(err, errSilent) && u.replies.Load() == before {
		f.noteMiss(route, u, err)
	}
}

// exchange asks the server, and counts its reply.
func (u *upstream) exchange(ctx context.Context, q Question) (*dns.Msg, error) {
	reply, err := exchange(ctx, u.addr, q)
	if err == nil {
		u.replies.Add(1)
	}
	return reply, err
}
