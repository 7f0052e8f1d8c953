package httploop

import (
	"math"
	"net/http"
	"time"

	"drover/internal/balancer/site"
)

const (
	never = time.Duration(math.MaxInt64)
	// probeAfter is when an exchange counts as long. It is more than any delayed
	// acknowledgement takes.
	probeAfter = 300 * time.Millisecond
	// probeFactor times its patience is how long a far backend has to acknowledge.
	probeFactor = 5
	// abandonedAfter bounds a backend's silence once the client has ended its
	// data: most such clients have left, but some wait for the answer.
	abandonedAfter = 30 * time.Second
)

// arm makes sure that the timer is not late. Mostly it is early, and left alone.
func (s *session) arm() {
	due, _ := s.deadline()
	if x := s.exchange; x != nil && x.server != nil {
		due = min(due, x.probeAt)
	}
	if due != never && (s.wake == 0 || due < s.wake) {
		s.wake = due
		s.loopState.loop.Schedule(&s.timer, due-s.loopState.loop.Now(), s)
	}
}

// deadline is when the session will have waited too long, and whether for the client.
func (s *session) deadline() (due time.Duration, clientsFault bool) {
	after := func(limit time.Duration) time.Duration {
		if limit == 0 {
			return never
		}
		return s.since + limit
	}
	timeouts := &s.loopState.proxy.Load().Timeouts
	x := s.exchange
	switch {
	case x == nil && !s.client.Writable():
		return after(timeouts.Stall), true
	case x == nil && (s.partial != nil || !s.served):
		return after(timeouts.Header), true
	case x == nil:
		return after(timeouts.KeepAlive), true
	case x.server == nil:
		return never, false // the race has its own timeouts
	}
	due = after(x.site.Timeouts.Idle)
	if !s.client.Writable() || !x.request.Ended() && !x.answered && x.server.Writable() {
		return min(due, after(x.site.Timeouts.Stall)), true
	}
	if s.client.Finished() {
		due = min(due, after(abandonedAfter))
	}
	return due, false
}

func (s *session) Expire() {
	s.wake = 0
	if !s.tuned {
		s.tuned = true
		s.client.TuneForLongLife()
	}
	now, x := s.loopState.loop.Now(), s.exchange
	switch due, clientsFault := s.deadline(); {
	case now < due:
		if x != nil && x.server != nil && now >= x.probeAt {
			x.probe()
		}
	case !s.client.Writable():
		s.Reset()
	case x == nil && s.partial == nil:
		s.finish()
	case x == nil:
		s.newExchange().refuse(http.StatusRequestTimeout, site.ErrSlow)
	case clientsFault:
		x.refuse(http.StatusRequestTimeout, site.ErrSlow)
	default:
		x.refuse(http.StatusGatewayTimeout, site.ErrSilent)
	}
	s.pump()
}

// probe notices a host that lost power while its connection was idle, long before
// its check does: the request is not even acknowledged.
func (x *exchange) probe() {
	server, now := x.server, x.session.loopState.loop.Now()
	x.probeAt = never
	if !server.tuned {
		server.tuned = true
		server.TuneForLongLife()
	}
	if x.heard || !x.reused || !x.bodiless || server.Unacknowledged() == 0 {
		return
	}
	if due := x.sentAt + probeFactor*server.backend.Patience(); now < due {
		x.probeAt = due
		return
	}
	server.backend.Overdue()
	if x.mayRetry() {
		x.retry(server.backend)
	}
}
