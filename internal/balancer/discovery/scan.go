package discovery

import (
	"context"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"sync"
	"time"

	"drover/internal/config"
	"drover/internal/health"
	"drover/internal/notice"
	"drover/internal/wakeup"
)

const (
	// eagerPause is how soon a host that is alive but not listening is asked again,
	// and a range that has just lost a member. Asking the former costs no broadcast.
	eagerPause = time.Second
	// maxProbeTime bounds how many probes can be under way.
	maxProbeTime = 5 * time.Second
)

// scanSpec is all that decides what a scan finds.
type scanSpec struct {
	owner string // the balancer
	config.Scan
	port  uint16
	check config.Check
}

func (s scanSpec) same(other scanSpec) bool {
	s.check, other.check = *s.check.Undated(), *other.check.Undated()
	return reflect.DeepEqual(s, other)
}

// scan is one range. A host is a member only while it keeps proving itself: a pool
// tries its failed backends as a last resort, and by then DHCP may have given the
// address to a printer.
type scan struct {
	scanSpec
	all  *Scans
	ctx  context.Context
	stop context.CancelFunc
	wake chan struct{}

	// all.mu guards the rest.
	members []netip.Addr
	busy    map[netip.Addr]bool // being visited, so rounds pass them by
	covered bool                // a round has ended
	lost    time.Time           // when a member last left
}

// run goes round the range until the scan is stopped.
func (s *scan) run(order []netip.Addr) {
	for {
		began := time.Now()
		s.round(order)
		s.all.mu.Lock()
		first, pause := !s.covered, s.Every-time.Since(began)
		s.covered = true
		if time.Since(s.lost) < doubtTime {
			pause = min(pause, eagerPause)
		}
		s.all.mu.Unlock()
		if first {
			s.all.options.Changed()
		}
		if !wakeup.Wait(s.ctx, s.wake, pause) {
			return
		}
	}
}

func (s *scan) round(order []netip.Addr) {
	var asked sync.WaitGroup
	defer asked.Wait()
	for _, ip := range order {
		if !s.setBusy(ip, true) {
			continue
		}
		if !s.awaitTurn() {
			return
		}
		asked.Add(1)
		s.all.workers.Go(func() { s.visit(ip, false, sync.OnceFunc(asked.Done)) })
	}
}

func (s *scan) setBusy(ip netip.Addr, busy bool) (changed bool) {
	s.all.mu.Lock()
	defer s.all.mu.Unlock()
	changed, s.busy[ip] = s.busy[ip] != busy, busy
	return changed
}

func (s *scan) awaitTurn() bool {
	select {
	case <-s.ctx.Done():
		return false
	case <-s.all.pace.C:
		return true
	}
}

// visit asks an address, and goes on asking while it is a member or may soon be
// one. It calls asked after each answer.
func (s *scan) visit(ip netip.Addr, member bool, asked func()) {
	defer s.setBusy(ip, false)
	defer asked()
	check := s.check
	check.Timeout = min(check.Timeout, maxProbeTime)
	at := netip.AddrPortFrom(ip, s.port)
	identify, misses := s.all.options.Identifier(check, at), 0
	for {
		finding := identify(s.ctx)
		if s.ctx.Err() != nil {
			return
		}
		switch {
		case finding == health.Genuine:
			misses = 0
			if !member {
				member = true
				s.join(at)
			}
		case member && finding != health.Unknown:
			misses++
			if misses >= check.Fall || finding == health.Stranger {
				member = false
				s.leave(at, finding)
			}
		}
		asked()
		again := member && wakeup.Sleep(s.ctx, check.Interval) ||
			!member && finding == health.Closed && wakeup.Sleep(s.ctx, eagerPause) && s.awaitTurn()
		if !again {
			return
		}
	}
}

func (s *scan) join(at netip.AddrPort) {
	s.all.mu.Lock()
	s.members = append(s.members, at.Addr())
	s.all.mu.Unlock()
	s.all.options.Changed()
	s.all.options.Event(notice.BackendFound, s.owner, fmt.Sprintf("the scan of %s has found %s", s.Range, at))
}

func (s *scan) leave(at netip.AddrPort, finding health.Finding) {
	s.all.mu.Lock()
	s.members = slices.DeleteFunc(s.members, func(ip netip.Addr) bool { return ip == at.Addr() })
	if time.Since(s.lost) >= doubtTime {
		wakeup.Raise(s.wake)
	}
	s.lost = time.Now()
	s.all.mu.Unlock()
	why := "it no longer passes the check"
	switch finding {
	case health.Absent:
		why = "its host does not answer"
	case health.Closed:
		why = "it refuses connections"
	case health.Stranger:
		why = "it has no certificate that the check trusts"
	}
	s.all.options.Changed()
	s.all.options.Event(notice.BackendLost, s.owner, fmt.Sprintf("%s leaves the scan of %s: %s", at, s.Range, why))
}
