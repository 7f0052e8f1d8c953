// Package vrrp makes the whole cluster one VRRP router (RFC 3768 and RFC 9568)
// among others, such as keepalived. drover's own election picks the node that
// speaks; the other nodes only listen. Nothing here touches an address.
package vrrp

import (
	"cmp"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"time"

	"drover/internal/config"
	"drover/internal/notice"
	"drover/internal/wakeup"
)

// maxEvents bounds the events that wait for a slow callback.
const maxEvents = 64

// Options configure a Speaker. The callbacks may be nil. Only Run calls them,
// with no lock held, so they may call the Speaker.
type Options struct {
	Log     *slog.Logger
	Address config.Address // with VRRP set
	// Changed follows a change of State or Warnings.
	Changed func()
	Event   notice.Recorder
}

// State is what the keeper acts on.
type State struct {
	Master bool       // this node should have the address
	Rival  netip.Addr // the master outside the cluster, if one is heard
	// Announce rises when a master should announce the address again, because
	// another router has claimed it.
	Announce uint64
}

// Speaker speaks VRRP for one floating address. Its methods are safe for
// concurrent use, and all but Run take effect before they return, without waiting.
type Speaker struct {
	opts Options
	log  *slog.Logger
	wake chan struct{}

	mu        sync.Mutex // guards all below; never held across a callback
	instance  *instance
	link      attachment
	sockets   [families]*socket // for link, once Run has opened them
	linkErr   error             // why the link is of no use
	sendErr   error             // of the last advert
	events    notice.Events     // not yet delivered
	wakesAt   time.Time         // when Run's timer fires
	published view              // as of the last Changed
}

// attachment is where the speaker should speak.
type attachment struct {
	ifindex int
	sources [families]netip.Addr
}

type view struct {
	state    State
	warnings notice.Warnings
}

func (v view) equal(o view) bool { return v.state == o.state && slices.Equal(v.warnings, o.warnings) }

// NewSpeaker makes a speaker that is inactive and has no link.
func NewSpeaker(opts Options) *Speaker {
	return &Speaker{
		opts: opts, log: cmp.Or(opts.Log, slog.New(slog.DiscardHandler)),
		wake: make(chan struct{}, 1), instance: newInstance(opts.Address),
	}
}

// SetLink names the interface, or 0 while it is down, and this node's own
// addresses on it. A source is needed for each IP version that the floating
// address has. IPv6 multicast goes out from the interface's link-local address
// if source6 is not one.
func (s *Speaker) SetLink(ifindex int, source4, source6 netip.Addr) {
	s.update(func(now time.Time) {
		l := attachment{ifindex, [families]netip.Addr{source4.Unmap(), source6.WithZone("")}}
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
		s.instance.setLink(ifindex != 0 && s.linkErr == nil, now)
		s.poke()
	})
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

// Activate makes this node the cluster's speaker. With inherit, the cluster was
// master, and this node carries on as master at once, unless it hears that an
// outside router is master after all. Otherwise it is a backup whose timers have
// run since it began to listen.
func (s *Speaker) Activate(inherit bool) {
	s.update(func(now time.Time) { s.instance.activate(inherit, now) })
}

// Deactivate undoes Activate. With resign, a master tells the other routers to
// take over; without, it leaves its place to another node.
func (s *Speaker) Deactivate(resign bool) {
	s.update(func(now time.Time) { s.instance.deactivate(resign, now) })
}

// SetYielding makes the cluster the last choice among the routers. As master it
// keeps the address but resigns in every advert, so any backup takes over.
func (s *Speaker) SetYielding(yielding bool) {
	s.update(func(now time.Time) {
		if r := s.instance; r.yielding != yielding {
			r.yielding = yielding
			if r.master {
				r.send(r.Priority, now)
			}
		}
	})
}

// SetMembers names the cluster's nodes, whose adverts are never a rival's. Leave
// the dead ones out: their machines may be running keepalived again.
func (s *Speaker) SetMembers(members []netip.Addr) {
	s.update(func(time.Time) { s.instance.members = slices.Clone(members) })
}

// State is the speaker's state.
func (s *Speaker) State() State {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.instance.state(time.Now())
}

// Warnings lists what an operator should look at.
func (s *Speaker) Warnings() notice.Warnings {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.view(time.Now()).warnings
}

func (s *Speaker) view(now time.Time) view {
	v := view{s.instance.state(now), s.instance.warnings(now)}
	if err := cmp.Or(s.linkErr, s.sendErr); err != nil {
		v.warnings.Add(notice.VRRPLink, "%s: cannot speak VRRP: %v", s.instance.name, err)
	}
	return v
}

// update makes a change under the lock and carries out its consequences. Run
// is woken only if it has something to do sooner than it planned.
func (s *Speaker) update(change func(now time.Time)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	change(now)
	s.flush()
	if next := s.instance.next(now); len(s.events) > 0 || !s.view(now).equal(s.published) || !next.IsZero() && next.Before(s.wakesAt) {
		s.poke()
	}
}

func (s *Speaker) flush() {
	out := s.instance.take()
	s.events = append(s.events, out.events...)
	s.events = s.events[max(0, len(s.events)-maxEvents):]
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

func (s *Speaker) poke() {
	wakeup.Raise(s.wake)
}
