package kernel

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"drover/internal/socket"
	"drover/internal/wakeup"
)

const (
	connectWithin = time.Second
	greetWithin   = 10 * time.Second
	redialEvery   = 200 * time.Millisecond
	// silentFor is how long a standby's host may fail to acknowledge.
	silentFor = 3 * time.Second
	// complainAfter is how long a live standby may go without copies before status says so.
	complainAfter = 10 * time.Second
	// maxBacklog has room for all flows, and as many changes again.
	maxBacklog = 2 * 262144 * recordSize
)

// copier is the streams of copies between this node and the others. The Path's
// lock guards it.
type copier struct {
	copying  Copying
	standbys map[netip.Addr]*standby
	inlet    *inlet // nil while this node does not listen
}

// A standby is a node that may come to hold a front of this one.
type standby struct {
	name   string
	down   bool
	fronts map[ip]bool
	stop   context.CancelFunc
	wake   chan struct{}

	connected bool
	backlog   []byte
	repeated  time.Duration // when it was last sent all flows; 0: that is due
	failure   error
	goodAt    time.Duration // when it was last connected, new or known to be down
}

func (s *standby) add(r record) {
	if len(s.backlog) >= maxBacklog {
		s.backlog, s.repeated = nil, 0
	}
	s.backlog = r.appendTo(s.backlog)
	wakeup.Raise(s.wake)
}

// planCopies opens and closes streams. A node listens while it has a floating
// front, and sends while it serves one.
func (p *Path) planCopies(now time.Duration) {
	wanted, floating := map[netip.Addr]map[ip]bool{}, false
	for at, f := range p.program.fronts.written {
		t := p.tenures[at]
		floating = floating || f.Floating
		if !f.Floating || t == nil || !t.serving && (t.ended == 0 || now-t.ended > afterword) {
			continue
		}
		for _, n := range p.setup.Nodes {
			if !p.host.owns(n.Addr) && p.host.floating[at.addr()].Where.Matches(n.Labels) {
				if wanted[n.Addr] == nil {
					wanted[n.Addr] = map[ip]bool{}
				}
				wanted[n.Addr][at] = true
			}
		}
	}
	p.listen(floating)
	for addr, s := range p.standbys {
		if wanted[addr] == nil {
			s.stop()
			delete(p.standbys, addr)
		}
	}
	for _, n := range p.setup.Nodes {
		if wanted[n.Addr] == nil {
			continue
		}
		s := p.standbyAt(n.Addr, now)
		if !maps.Equal(s.fronts, wanted[n.Addr]) || now-s.repeated >= repeatEvery {
			s.fronts, s.repeated = wanted[n.Addr], 0
			wakeup.Raise(s.wake)
		}
		if s.name, s.down = n.Name, n.Down; s.connected || s.down {
			s.goodAt = now
		}
	}
}

func (p *Path) standbyAt(addr netip.Addr, now time.Duration) *standby {
	if s := p.standbys[addr]; s != nil {
		return s
	}
	if p.standbys == nil {
		p.standbys = map[netip.Addr]*standby{}
	}
	ctx, stop := context.WithCancel(p.ctx)
	s := &standby{stop: stop, wake: make(chan struct{}, 1), goodAt: now}
	p.standbys[addr] = s
	p.running.Go(func() {
		for ctx.Err() == nil {
			err := p.feed(ctx, s, netip.AddrPortFrom(addr, p.copying.Port))
			p.mu.Lock()
			s.connected, s.backlog, s.failure = false, nil, err
			p.mu.Unlock()
			wakeup.Sleep(ctx, redialEvery)
		}
	})
	return s
}

// keepAlive finds out within seconds that the other end has lost power or has
// started again, also while there is nothing to copy.
func keepAlive() net.KeepAliveConfig {
	return net.KeepAliveConfig{Enable: true, Idle: time.Second, Interval: time.Second, Count: int(silentFor / time.Second)}
}

// feed sends a standby all flows and then their changes, until that fails.
func (p *Path) feed(ctx context.Context, s *standby, to netip.AddrPort) error {
	dialer := net.Dialer{Timeout: connectWithin, KeepAliveConfig: keepAlive(), Control: socket.Control(func(fd int) error {
		_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(silentFor.Milliseconds())) // else it takes longer
		return nil
	})}
	raw, err := dialer.DialContext(ctx, "tcp", to.String())
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	context.AfterFunc(ctx, func() { raw.Close() })
	conn, version := tls.Client(raw, p.copying.Client), make([]byte, 1)
	_ = raw.SetDeadline(time.Now().Add(greetWithin)) // it fails only once closed
	if _, err := io.ReadFull(conn, version); err != nil {
		return err
	}
	if version[0] != copyVersion {
		return fmt.Errorf("it takes copies of version %d, and this node makes version %d", version[0], copyVersion)
	}
	_ = raw.SetDeadline(time.Time{})
	p.running.Go(func() {
		_, err := conn.Read(version)
		cancel(err)
	})
	p.mu.Lock()
	s.connected, s.repeated = true, 0
	p.mu.Unlock()
	for {
		if _, err := conn.Write(p.takeBacklog(s)); err != nil {
			return err
		}
		if !wakeup.Next(ctx, s.wake) {
			return context.Cause(ctx)
		}
	}
}

func (p *Path) takeBacklog(s *standby) (records []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	records, s.backlog = s.backlog, nil
	if s.repeated == 0 {
		s.repeated = clock()
		mark := func(kind copyKind) {
			for at := range s.fronts {
				if p.serves(at) {
					records = record{kind: kind, tuple: tuple{Front: at, Protocol: unix.IPPROTO_TCP}}.appendTo(records)
				}
			}
		}
		mark(listBegins)
		defer mark(listEnds)
		for t, e := range p.entries {
			if s.fronts[t.Front] {
				records = recordOf(carried, t, e).appendTo(records)
			}
		}
	}
	return records
}

// uncopied names a live standby that gets no copies of a balancer's flows.
func (p *Path) uncopied(a *account, now time.Duration) string {
	for _, addr := range slices.SortedFunc(maps.Keys(p.standbys), netip.Addr.Compare) {
		s := p.standbys[addr]
		concerned := slices.ContainsFunc(a.listeners, func(l netip.AddrPort) bool { return s.fronts[l.Addr().As16()] })
		if concerned && s.failure != nil && now-s.goodAt > complainAfter {
			why := s.failure
			if op, ok := errors.AsType[*net.OpError](why); ok {
				why = op.Err
			}
			return fmt.Sprintf("%s takes no copies of its connections on TCP port %d (%v)", s.name, p.copying.Port, why)
		}
	}
	return ""
}

// Rekeyed ends the streams, so that only those who have a present key get new ones.
func (p *Path) Rekeyed() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stopCopying()
	p.plan()
}

func (p *Path) stopCopying() {
	for _, s := range p.standbys {
		s.stop()
	}
	p.standbys = nil
	p.listen(false)
}
