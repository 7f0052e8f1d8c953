// Package vrrp makes the whole cluster one VRRP router (RFC 3768 and RFC 9568)
// among others, such as keepalived. drover's own election picks the node that
// speaks; the other nodes only listen. Nothing here touches an address.
package vrrp

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"drover/internal/address"
	"drover/internal/config"
	"drover/internal/notice"
	"drover/internal/wakeup"
)

// state is what the router has decided.
type state struct {
	Master bool       // this node should have the address
	Rival  netip.Addr // the master outside the cluster, if one is heard
	// Announce rises when a master should announce the address again, because
	// another router has claimed it.
	Announce uint64
}

// Speaker is the address.Announcer for VRRP. The node that is in charge of the address
// speaks for the cluster, and has the address only while it is the master.
type Speaker struct {
	address.Services
	wake chan struct{}
	stop context.CancelFunc

	mu        sync.Mutex // guards all below
	instance  *instance
	link      attachment
	sockets   [families]*rawSocket // for link, once run has opened them
	linkErr   error                // why the link is of no use
	sendErr   error                // of the last advert
	wakesAt   time.Time            // when run's timer fires
	published view                 // as of the last Changed
}

// attachment is where the speaker should speak.
type attachment struct {
	ifindex int
	sources [families]netip.Addr
}

type view struct {
	state    state
	warnings notice.Warnings
}

func (v view) equal(o view) bool { return v.state == o.state && slices.Equal(v.warnings, o.warnings) }

// NewSpeaker starts a speaker for an address that has VRRP settings.
func NewSpeaker(services address.Services, a config.Address) *Speaker {
	ctx, stop := context.WithCancel(context.Background())
	s := &Speaker{Services: services, wake: make(chan struct{}, 1), stop: stop, instance: newInstance(a)}
	s.Go(func() { s.run(ctx) })
	return s
}

// Announce implements address.Announcer.
func (s *Speaker) Announce(d address.Duty) address.Standing {
	v := s.update(func(now time.Time) {
		r := s.instance
		r.setYielding(d.Yielding, now)
		s.attachTo(d.State, now)
		r.members = d.Members // not the dead ones, whose machines may be running keepalived again
		switch speak := d.Role.InCharge(); {
		case speak && !r.active:
			r.activate(d.Inherited || d.Held, now)
		case !speak && r.active:
			r.deactivate(d.Holder == 0 && d.Partner == 0, now) // it resigns unless a member carries on
		}
	})
	standing := address.Standing{Ceded: d.Role.InCharge() && !v.state.Master, Rounds: v.state.Announce, Warnings: v.warnings}
	if v.state.Rival.IsValid() {
		standing.Outsider = fmt.Sprint("the VRRP router ", v.state.Rival)
	}
	return standing
}

// Close implements address.Announcer.
func (s *Speaker) Close(withdraw bool) {
	s.update(func(now time.Time) { s.instance.deactivate(withdraw, now) })
	s.stop()
}

// attachTo takes the interface, and this node's own addresses on it. One is needed
// for each IP version that the floating address has.
func (s *Speaker) attachTo(state address.State, now time.Time) {
	l := attachment{state.Adverts.Index, [families]netip.Addr{state.Adverts.V4, state.Adverts.V6}}
	if state.Problem != "" {
		l.ifindex = 0
	}
	for f, addrs := range s.instance.addrs {
		if len(addrs) == 0 {
			l.sources[f] = netip.Addr{} // so that its changes change nothing
		}
	}
	if l == s.link {
		return
	}
	s.link, s.instance.sources = l, l.sources
	s.closeSockets()
	s.linkErr = s.checkSources()
	s.instance.setLink(l.ifindex != 0 && s.linkErr == nil, now)
	wakeup.Raise(s.wake)
}

func (s *Speaker) checkSources() error {
	for f, addrs := range s.instance.addrs {
		source := s.link.sources[f]
		usable := source.IsValid() && familyOf(source) == family(f) && !slices.Contains(addrs, source)
		if s.link.ifindex != 0 && len(addrs) > 0 && !usable {
			return fmt.Errorf("the interface has no IPv%d address of its own", [families]int{4, 6}[f])
		}
	}
	return nil
}

func (s *Speaker) view(now time.Time) view {
	v := view{s.instance.state(now), s.instance.warnings(now)}
	if err := cmp.Or(s.linkErr, s.sendErr); err != nil {
		v.warnings.Add(notice.VRRPLink, "%s: cannot speak VRRP: %v", s.instance.name, err)
	}
	return v
}

// update makes a change under the lock, and returns the outcome. run is woken only
// if it has something to do sooner than it planned.
func (s *Speaker) update(change func(now time.Time)) view {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	change(now)
	s.flush()
	v, next := s.view(now), s.instance.next(now)
	if !v.equal(s.published) || !next.IsZero() && next.Before(s.wakesAt) {
		wakeup.Raise(s.wake)
	}
	return v
}

func (s *Speaker) flush() {
	out := s.instance.take()
	for _, e := range out.events {
		s.Event(e.Kind, s.instance.name, e.Message)
	}
	for _, priority := range out.adverts {
		s.sendErr = nil
		for _, p := range s.instance.packets(priority) {
			if socket := s.sockets[familyOf(p.to)]; socket != nil {
				if err := socket.send(p); err != nil {
					s.sendErr = fmt.Errorf("sending to %s: %w", p.to, err)
				}
			}
		}
	}
	if !s.instance.master {
		s.sendErr = nil
	}
}
