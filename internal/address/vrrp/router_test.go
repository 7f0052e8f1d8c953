package vrrp

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"drover/internal/config"
	"drover/internal/notice"
)

const (
	// downAfter is the down interval at priority 100 and one second.
	skew100   = 609375 * time.Microsecond
	downAfter = 3*time.Second + skew100
)

var lower, own, higher = ip("198.51.100.11"), ip("198.51.100.12"), ip("198.51.100.13")

// story is an instance of priority 100 and its clock. Its link has just come up.
type story struct {
	*instance
	t   *testing.T
	now time.Time
}

func newStory(t *testing.T, version uint8, ips ...netip.Addr) *story {
	vrrp := &config.VRRP{ID: 51, Version: version, Priority: 100, Interval: time.Second, Multicast: true, Preempt: true}
	s := &story{newInstance(config.Address{Name: "api", IPs: ips, VRRP: vrrp}), t, time.Unix(1e9, 0)}
	s.sources = [families]netip.Addr{own, ip("fe80::12")}
	s.setLink(true, s.now)
	return s
}

func asBackup(t *testing.T) *story {
	s := newStory(t, 3, vip4)
	s.activate(false, s.now)
	return s
}

func asMaster(t *testing.T) *story {
	s := newStory(t, 3, vip4)
	s.activate(true, s.now)
	s.expect(true, 100)
	return s
}

// pass lets time go by, with a tick whenever the router asks for one.
func (s *story) pass(d time.Duration) {
	end := s.now.Add(d)
	for next := s.next(s.now); !next.IsZero() && !next.After(end); next = s.next(s.now) {
		if next.After(s.now) {
			s.now = next
		}
		s.tick(s.now)
	}
	s.now = end
}

// hears delivers an advert that matches our settings, apart from the changes.
func (s *story) hears(from netip.Addr, priority uint8, changes ...func(*advert, *packet)) {
	f := familyOf(from)
	a := advert{s.Version, s.ID, priority, s.Interval, s.addrs[f], passwordAuth(s.Password)}
	p := packet{route: route{from, group(f)}, hops: onLinkHops, class: 0xc0}
	for _, change := range changes {
		change(&a, &p)
	}
	p.payload = a.encode(p.route, false)
	s.receive(p, s.now)
}

// expect checks the role, and the adverts sent since the last check.
func (s *story) expect(master bool, adverts ...uint8) {
	s.t.Helper()
	if sent := s.take().adverts; s.master != master || !slices.Equal(sent, adverts) {
		s.t.Fatalf("master %v and sent %v; want %v and %v", s.master, sent, master, adverts)
	}
}

func (s *story) takesOverAfter(d time.Duration) {
	s.t.Helper()
	s.pass(d - time.Microsecond)
	s.expect(false)
	s.pass(time.Microsecond)
	s.expect(true, 100)
}

func (s *story) warnsOf(code notice.Code, text string) {
	s.t.Helper()
	if w := s.warnings(s.now); len(w) != 1 || w[0].Code != code || !strings.Contains(w[0].Message, text) {
		s.t.Fatalf("warnings %v; want %s with %q", w, code, text)
	}
}

func listing(ips ...netip.Addr) func(*advert, *packet) {
	return func(a *advert, _ *packet) { a.addrs = ips }
}

func fromDrover(_ *advert, p *packet) { p.class = droverClass }

func TestRFC9568_6_4_1_StartsAsBackup(t *testing.T) {
	s := asBackup(t)
	s.takesOverAfter(downAfter)
	s.pass(3 * time.Second)
	s.expect(true, 100, 100, 100)
}

func TestRFC3768_6_1_SkewIgnoresTheInterval(t *testing.T) {
	s := newStory(t, 2, vip4)
	s.Interval = 4 * time.Second
	s.activate(false, s.now)
	s.hears(higher, 150)
	s.takesOverAfter(12*time.Second + skew100)
}

func TestRFC9568_6_4_2_Backup(t *testing.T) {
	for name, c := range map[string]struct {
		priority uint8
		interval time.Duration
		preempt  bool
		wait     time.Duration
	}{
		"waits for a higher priority":           {150, time.Second, true, downAfter},
		"waits for an equal at a lower address": {100, time.Second, true, downAfter},
		"ignores a lower priority":              {50, time.Second, true, downAfter - time.Second},
		"waits for a lower one without preempt": {50, time.Second, false, downAfter},
		"waits only the skew after priority 0":  {0, time.Second, true, skew100},
		"adopts the master's interval":          {150, 2 * time.Second, true, 2 * downAfter},
	} {
		t.Run(name, func(t *testing.T) {
			s := asBackup(t)
			s.Preempt = c.preempt
			s.pass(time.Second)
			s.hears(lower, c.priority, func(a *advert, _ *packet) { a.interval = c.interval })
			s.takesOverAfter(c.wait)
		})
	}
}

func TestRFC9568_6_4_3_Master(t *testing.T) {
	for name, c := range map[string]struct {
		from     netip.Addr
		priority uint8
		want     state
	}{
		"yields to a higher priority":            {lower, 101, state{Rival: lower}},
		"yields to an equal at a higher address": {higher, 100, state{Rival: higher}},
		"answers an equal at a lower address":    {lower, 100, state{Master: true, Announce: 1}},
		"answers a lower priority":               {higher, 99, state{Master: true, Announce: 1}},
		"answers priority 0":                     {higher, 0, state{Master: true}},
	} {
		t.Run(name, func(t *testing.T) {
			s := asMaster(t)
			for range 100 { // a flood gets one answer
				s.hears(c.from, c.priority)
			}
			s.expect(c.want.Master, 100)
			if got := s.state(s.now); got != c.want {
				t.Errorf("%+v, want %+v", got, c.want)
			}
		})
	}
}

func TestRFC9568_7_1_DropsWhatDoesNotMatch(t *testing.T) {
	for want, change := range map[string]func(*advert, *packet){
		"TTL":       func(_ *advert, p *packet) { p.hops-- },
		"unicast":   func(_ *advert, p *packet) { p.to = own },
		"version 3": func(a *advert, _ *packet) { a.version = 3 },
		"password":  func(a *advert, _ *packet) { a.auth = passwordAuth("other") },
		"interval":  func(a *advert, _ *packet) { a.interval *= 2 },
	} {
		t.Run(want, func(t *testing.T) {
			s := newStory(t, 2, vip4)
			s.activate(true, s.now)
			s.hears(higher, 200, change)
			s.expect(true, 100)
			s.warnsOf(notice.VRRPMismatch, want)
			if w := s.warnings(s.now.Add(complaintLasts)); len(w) > 0 {
				t.Errorf("still warns: %v", w)
			}
		})
	}
}

func TestOtherIDsAndEmptyAdvertsAreIgnoredSilently(t *testing.T) {
	s := asMaster(t)
	s.hears(higher, 200, func(a *advert, _ *packet) { a.id++ })
	s.hears(higher, 200, listing())
	s.expect(true)
	if w := s.warnings(s.now); len(w) > 0 {
		t.Error(w)
	}
}

func TestOnlyTheActiveNodeSpeaks(t *testing.T) {
	s := newStory(t, 3, vip4)
	s.pass(time.Minute)
	s.deactivate(true, s.now)
	s.expect(false)
	s.activate(false, s.now) // it has listened long enough
	s.expect(true, 100)
	s.deactivate(false, s.now)
	s.expect(false)
	s.activate(true, s.now)
	s.deactivate(true, s.now)
	s.expect(false, 100, 0)
}

func TestNewSpeakerUsesWhatItOverheard(t *testing.T) {
	for _, inherit := range []bool{false, true} {
		s := newStory(t, 3, vip4)
		s.pass(time.Minute)
		s.hears(lower, 100)
		s.pass(time.Second)
		s.activate(inherit, s.now)
		s.takesOverAfter(downAfter - time.Second)
	}
}

func TestInheritsFromAMemberThatWonATie(t *testing.T) {
	s := newStory(t, 3, vip4)
	s.hears(lower, 100)
	s.hears(higher, 100, fromDrover)
	s.activate(true, s.now)
	s.expect(true, 100)
}

func TestMembersAreNoRivals(t *testing.T) {
	s := asMaster(t)
	s.hears(higher, 100, fromDrover)
	s.hears(higher, 0, fromDrover)
	s.members = []netip.Addr{higher}
	s.hears(higher, 200)
	s.expect(true)
}

func TestLink(t *testing.T) {
	s := asMaster(t)
	s.setLink(false, s.now)
	s.pass(time.Minute)
	s.expect(false)
	s.setLink(true, s.now)
	s.takesOverAfter(downAfter)

	// An inheritance waits for the link, but not for long.
	for wait, master := range map[time.Duration]bool{time.Second: true, time.Minute: false} {
		s = newStory(t, 3, vip4)
		s.setLink(false, s.now)
		s.activate(true, s.now)
		s.pass(wait)
		s.setLink(true, s.now)
		if s.master != master {
			t.Errorf("after %s, master is %v", wait, s.master)
		}
	}
}

func TestPausedBackupListensBeforeItTakesOver(t *testing.T) {
	s := asBackup(t)
	s.now = s.now.Add(time.Minute)
	s.tick(s.now)
	s.takesOverAfter(catchUp)
}

func TestBothIPVersionsMoveTogether(t *testing.T) {
	s := newStory(t, 3, vip4, vip6)
	s.activate(true, s.now)
	s.hears(ip("fe80::1"), 150)
	s.expect(false, 100, 100)
	s.hears(higher, 0)
	s.takesOverAfter(downAfter)
}

func TestPartlyEqualListIsLeftToTheOther(t *testing.T) {
	s := asMaster(t)
	s.hears(lower, 1, listing(vip4, vip4.Next()))
	s.expect(false, 100)
	s.warnsOf(notice.VRRPMismatch, vip4.Next().String())
}

func TestCollisionSilencesTheMaster(t *testing.T) {
	s := asMaster(t)
	s.hears(higher, 200, listing(vip4.Next()))
	s.warnsOf(notice.VRRPCollision, higher.String())
	s.pass(10 * time.Second)
	s.expect(true)

	// A backup of ours takes the silence for a death, and cannot be told better.
	s.hears(lower, 50)
	s.expect(false)
	s.pass(downAfter)
	s.expect(true)

	s.pass(complaintLasts)
	if len(s.take().adverts) == 0 || len(s.warnings(s.now)) > 0 {
		t.Error("the collision outlives the stranger")
	}
}

func TestUnicastSkipsItselfAndACollision(t *testing.T) {
	s := asMaster(t)
	s.Multicast, s.Peers = false, []netip.Addr{lower, own, higher}
	s.hears(higher, 50, listing(vip4.Next()), func(_ *advert, p *packet) { p.to, p.hops = own, 64 })
	s.pass(time.Second)
	s.expect(true, 100)
	if p := s.packets(100); len(p) != 1 || p[0].route != (route{own, lower}) {
		t.Errorf("sends %v", p)
	}
}

func TestForgedSourcesFillNoMemory(t *testing.T) {
	s := asMaster(t)
	for from := range 1000 {
		s.hears(netip.AddrFrom4([4]byte{10, 0, byte(from >> 8), byte(from)}), 200, listing(vip4.Next()))
	}
	if got := len(s.warnings(s.now)); got != maxComplaints {
		t.Errorf("%d warnings", got)
	}
}
