package vrrp

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"time"
)

// housekeeping is how often an idle speaker lets warnings lapse and tries again
// to open its sockets.
const housekeeping = time.Second

// Run listens, and speaks while it is active, until ctx ends. It does not
// resign by itself, since the process may be back at once. Trouble with the
// sockets becomes a warning, and the speaker stays a backup meanwhile.
func (s *Speaker) Run(ctx context.Context) error {
	var readers sync.WaitGroup
	defer readers.Wait()
	defer s.update(func(time.Time) { s.closeSockets() })

	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-s.wake:
		case <-timer.C:
		}
		for _, socket := range s.attach() {
			readers.Go(func() {
				socket.serve(func(p packet) { s.update(func(now time.Time) { s.instance.receive(p, now) }) })
			})
		}
		timer.Reset(time.Until(s.step()))
	}
}

// step runs the timers and the callbacks, and returns when to do so again.
func (s *Speaker) step() time.Time {
	s.mu.Lock()
	now := time.Now()
	s.instance.tick(now)
	s.flush()
	before, after, events := s.published, s.view(now), s.events
	s.published, s.events = after, nil
	s.wakesAt = now.Add(housekeeping)
	if next := s.instance.next(now); !next.IsZero() && next.Before(s.wakesAt) {
		s.wakesAt = next
	}
	wakesAt := s.wakesAt
	s.mu.Unlock()

	if !before.equal(after) && s.opts.Changed != nil {
		s.opts.Changed()
	}
	after.warnings.Since(before.warnings).Log(s.log)
	for _, e := range events {
		e.Subject = s.opts.Address.Name
		s.opts.Event.Record(e)
	}
	return wakesAt
}

// attach opens the sockets that the link lacks, and returns them.
func (s *Speaker) attach() (opened []*socket) {
	s.mu.Lock()
	want := s.link
	needed := want.ifindex != 0 && s.checkSources() == nil && s.sockets == [families]*socket{}
	s.mu.Unlock()
	if !needed {
		return nil
	}

	sockets, actual, err := s.open(want)
	s.update(func(now time.Time) {
		if s.link != want {
			closeAll(sockets) // SetLink has asked for another round
			return
		}
		s.sockets, s.instance.sources, s.linkErr = sockets, actual.sources, err
		s.instance.setLink(err == nil, now)
		s.instance.advertAt = now // a master has had no voice so far
		opened = slices.DeleteFunc(sockets[:], func(s *socket) bool { return s == nil })
	})
	return opened
}

// open opens all of a link's sockets or none, and settles its sources.
func (s *Speaker) open(l attachment) (sockets [families]*socket, actual attachment, err error) {
	iface, err := net.InterfaceByIndex(l.ifindex)
	if err != nil {
		return sockets, l, err
	}
	for f, source := range l.sources {
		if source.IsValid() {
			var openErr error
			sockets[f], openErr = openSocket(family(f), iface)
			err = errors.Join(err, openErr)
		}
	}
	if err != nil {
		closeAll(sockets)
		return [families]*socket{}, l, err
	}
	if s.opts.Address.VRRP.Multicast && l.sources[ipv6].IsValid() {
		l.sources[ipv6] = linkLocal(iface, l.sources[ipv6], s.opts.Address.IPs)
	}
	return sockets, l, nil
}

func (s *Speaker) closeSockets() {
	closeAll(s.sockets)
	s.sockets = [families]*socket{}
}

func closeAll(sockets [families]*socket) {
	for _, s := range sockets {
		if s != nil {
			_ = s.conn.Close() // it holds nothing that could be lost
		}
	}
}
