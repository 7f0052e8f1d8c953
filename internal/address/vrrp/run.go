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

// run listens, and speaks while it is active, until ctx ends. Trouble with the
// sockets becomes a warning, and the speaker stays a backup meanwhile.
func (s *Speaker) run(ctx context.Context) {
	var readers sync.WaitGroup
	defer readers.Wait()
	defer s.update(func(time.Time) { s.closeSockets() })

	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return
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
	before, after := s.published, s.view(now)
	s.published = after
	s.wakesAt = now.Add(housekeeping)
	if next := s.instance.next(now); !next.IsZero() && next.Before(s.wakesAt) {
		s.wakesAt = next
	}
	wakesAt := s.wakesAt
	s.mu.Unlock()

	if !before.equal(after) {
		s.Changed()
	}
	after.warnings.Since(before.warnings).Log(s.Log)
	return wakesAt
}

// attach opens the sockets that the link lacks, and returns them.
func (s *Speaker) attach() (opened []*rawSocket) {
	s.mu.Lock()
	want := s.link
	needed := want.ifindex != 0 && s.checkSources() == nil && s.sockets == [families]*rawSocket{}
	s.mu.Unlock()
	if !needed {
		return nil
	}

	sockets, err := openAll(want)
	s.update(func(now time.Time) {
		if s.link != want {
			closeAll(sockets) // attachTo has asked for another round
			return
		}
		s.sockets, s.linkErr = sockets, err
		s.instance.setLink(err == nil, now)
		s.instance.advertAt = now // a master has had no voice so far
		opened = slices.DeleteFunc(sockets[:], func(s *rawSocket) bool { return s == nil })
	})
	return opened
}

// openAll opens all of a link's sockets or none.
func openAll(l attachment) (sockets [families]*rawSocket, err error) {
	iface, err := net.InterfaceByIndex(l.ifindex)
	if err != nil {
		return sockets, err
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
		return [families]*rawSocket{}, err
	}
	return sockets, nil
}

func (s *Speaker) closeSockets() {
	closeAll(s.sockets)
	s.sockets = [families]*rawSocket{}
}

func closeAll(sockets [families]*rawSocket) {
	for _, s := range sockets {
		if s != nil {
			_ = s.conn.Close() // it holds nothing that could be lost
		}
	}
}
