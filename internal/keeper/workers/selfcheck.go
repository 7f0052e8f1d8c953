package workers

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"drover/internal/config"
	"drover/internal/dns"
	"drover/internal/notice"
	"drover/internal/socket"
	"drover/internal/wakeup"
)

const (
	// Patience is counted in ticks that the keeper really waited, so that its own
	// stall is not held against the worker.
	tick          = 25 * time.Millisecond
	patienceTicks = 10
	// busyTicks bounds the patience with a worker that is short of CPU.
	busyTicks = 200
	// After this many failed checks in a row the worker's connections are given
	// up, and later the worker.
	stuckAfter = 6
	killAfter  = 30
	// misroutedAfter failures on a floating address, while the worker itself
	// answers, make the node unfit for that address.
	misroutedAfter = 3
	firstPenalty   = 5 * time.Second
	lastPenalty    = 5 * time.Minute
)

var errNoAnswer = errors.New("no answer")

// verdict is what the self-check has found.
type verdict struct {
	checked  bool
	failures int // of the worker itself, in a row
	why      error
	blind    error // why the last check could not be made at all
	paths    map[netip.Addr]pathFault
}

// pathFault is a floating IP on which something else than the worker answers, or
// nothing does. Only a holder can find that out, so after giving the address
// away the node stays unfit for a time that grows with each repeat.
type pathFault struct {
	failures map[config.Endpoint]int // in a row
	why      error
	penalty  time.Duration
	until    time.Time
}

// SetHeld names the floating IPs that this node has, and so can check.
func (s *Supervisor) SetHeld(ips []netip.Addr) {
	ips = slices.SortedFunc(slices.Values(ips), netip.Addr.Compare)
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Equal(s.held, ips) {
		wakeup.Raise(s.hurry)
		wakeup.Raise(s.reorder)
	}
	s.held = ips
}

// targets lists the worker's listeners on the held IPs that can answer a self-check.
func (s *Supervisor) targets() []config.Endpoint {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(endpointsOn(s.sockets, s.held), func(e config.Endpoint) bool {
		return e.Protocol != config.TCP && !s.cfg.DNS.Serves(e)
	})
}

// check asks the data path for the token, on each held listener in turn.
func (s *Supervisor) check(ctx context.Context) {
	for round, repeats := 0, 0; ctx.Err() == nil; round++ {
		var target config.Endpoint
		pause := standbyCheckEvery
		if targets := s.targets(); len(targets) > 0 {
			target, pause = targets[round%len(targets)], holderCheckEvery
		}
		own, path := s.checkPastNAT(ctx, target)
		if ctx.Err() != nil {
			return
		}
		own, path = s.excuse(own, path)
		s.judge(target, own, path)
		if errors.Is(own, errNoAnswer) { // only now, as a stuck worker is far more likely
			s.adaptToNAT(s.private.Listen.Endpoint)
		}
		repeats++
		if path == nil {
			repeats = 0
		} else if repeats < misroutedAfter {
			round--
		}
		if own != nil || path != nil {
			pause = urgentCheckEvery
		}
		s.rest(ctx, pause)
	}
}

// checkPastNAT is checkOnce, repeated for as long as a failure leads to a new exemption.
func (s *Supervisor) checkPastNAT(ctx context.Context, target config.Endpoint) (own, path error) {
	for adapted := true; adapted && ctx.Err() == nil; {
		own, path = s.checkOnce(ctx, target)
		switch {
		case own != nil:
			adapted = !errors.Is(own, errNoAnswer) && s.adaptToNAT(s.private.Listen.Endpoint)
		case s.nat.explain(target, path) != nil:
			adapted = s.adaptToNAT(target)
		default:
			return nil, nil
		}
	}
	return own, s.nat.explain(target, path)
}

// excuse keeps a check that never left the keeper from counting against the worker.
func (s *Supervisor) excuse(own, path error) (error, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.verdict.blind = nil
	for _, err := range []*error{&own, &path} {
		if call, ok := errors.AsType[*os.SyscallError](*err); ok && (call.Syscall == "socket" || call.Syscall == "bind") {
			s.verdict.blind, *err = call, nil
		}
	}
	return own, path
}

// checkOnce says what is wrong with the worker itself, or else with the path to
// it through target, which may be zero. The private listener is asked only when
// target is slow to answer, which tells the two apart in one wait.
func (s *Supervisor) checkOnce(ctx context.Context, target config.Endpoint) (own, path error) {
	var asking sync.WaitGroup
	defer asking.Wait() // for their resets, which need the NAT that the caller may go on to end
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	ask := func(at config.Endpoint) chan error {
		result := make(chan error, 1)
		asking.Go(func() { result <- s.ask(ctx, at) })
		return result
	}
	var viaTarget, viaPrivate chan error
	own, path = errNoAnswer, errNoAnswer
	if target.Addr.IsValid() {
		viaTarget = ask(target)
	} else {
		viaPrivate, path = ask(s.private.Listen.Endpoint), nil
	}
	askedPrivate := !target.Addr.IsValid()
	for waited, idle := 0, 0; viaTarget != nil || viaPrivate != nil; {
		select {
		case path = <-viaTarget:
			viaTarget = nil
			if path == nil {
				return nil, nil
			}
		case own = <-viaPrivate:
			viaPrivate = nil
		case <-time.After(tick):
			waited++
			idle++
			if waited > 1 && idle > 0 && s.busy() {
				idle = -patienceTicks / 2 // looking takes CPU too
			}
			if idle >= patienceTicks || waited >= busyTicks {
				if own == nil && idle < patienceTicks {
					path = nil // overload, which a move would only pass on
				}
				return own, path
			}
		}
		if !askedPrivate {
			viaPrivate, askedPrivate = ask(s.private.Listen.Endpoint), true
		}
	}
	return own, path
}

func (s *Supervisor) busy() bool {
	s.mu.Lock()
	p := s.current
	s.mu.Unlock()
	return p != nil && p.busy()
}

// ask connects as a client would, from the port that marks the self-check.
func (s *Supervisor) ask(ctx context.Context, e config.Endpoint) error {
	at := e.Addr
	if e.Protocol == config.UDP {
		return dns.CheckUDP(ctx, loopback(at.Addr()), at, s.selfCheck.Token)
	}
	dialer := net.Dialer{
		LocalAddr: net.TCPAddrFromAddrPort(netip.AddrPortFrom(loopback(at.Addr()), s.selfCheck.Port)),
		KeepAlive: -1,
		Control: socket.Control(func(fd int) error {
			// Ending with a reset leaves no TIME_WAIT in the next check's way.
			return errors.Join(
				unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1),
				unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}))
		}),
	}
	conn, err := dialer.DialContext(ctx, "tcp", at.String())
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	got := make([]byte, len(s.selfCheck.Token))
	if _, err := io.ReadFull(conn, got); err != nil {
		return err
	}
	if !bytes.Equal(got, s.selfCheck.Token) {
		return errors.New("another program answers")
	}
	return nil
}

func (s *Supervisor) judge(target config.Endpoint, own, path error) {
	now := time.Now()
	s.mu.Lock()
	v, p := &s.verdict, s.current
	before := v.failures
	changed := !v.checked || own != nil || before > 0
	v.checked, v.why = true, own
	v.failures++
	if own == nil {
		v.failures = 0
	}
	failures := v.failures
	maps.DeleteFunc(v.paths, func(_ netip.Addr, f pathFault) bool { return f.penalty > 0 && now.Sub(f.until) > lastPenalty })
	if ip := target.Addr.Addr(); own == nil && slices.Contains(s.held, ip) {
		changed = v.notePath(now, target, path) || changed
	}
	for _, f := range v.paths {
		changed = changed || now.Sub(f.until) < 2*standbyCheckEvery // its penalty may just have ended
	}
	s.mu.Unlock()

	switch {
	case failures == 1:
		s.opts.Event(notice.SelfCheckFailed.Kind(), "", fmt.Sprintf("the worker fails the self-check: %v", own))
	case failures == 0 && before > 0:
		s.opts.Event(notice.SelfCheckPassed, "", "the worker answers again")
	case errors.Is(own, errNoAnswer) && failures%killAfter == 0 && p != nil:
		s.opts.Event(notice.WorkerKilled, "", "the worker is stuck; killing it")
		p.kill()
	}
	if changed {
		s.opts.Changed()
	}
}

func (v *verdict) notePath(now time.Time, target config.Endpoint, err error) (changed bool) {
	f, known := v.paths[target.Addr.Addr()]
	if err == nil {
		delete(f.failures, target)
		if changed = known && len(f.failures) == 0 && now.Before(f.until); changed {
			f.until = now
			v.paths[target.Addr.Addr()] = f
		}
		return changed
	}
	if !known {
		f.failures = map[config.Endpoint]int{}
	}
	f.failures[target]++
	if f.failures[target] >= misroutedAfter {
		if !now.Before(f.until) {
			f.penalty = min(max(2*f.penalty, firstPenalty), lastPenalty)
		}
		sent := "connections"
		if target.Protocol == config.UDP {
			sent = "UDP queries"
		}
		f.until, f.why = now.Add(f.penalty), fmt.Errorf("its own %s to %s do not reach its worker: %w", sent, target.Addr, err)
	}
	if v.paths == nil {
		v.paths = map[netip.Addr]pathFault{}
	}
	v.paths[target.Addr.Addr()] = f
	return true
}
