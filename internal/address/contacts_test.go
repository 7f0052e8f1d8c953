package address

import (
	"net/netip"
	"testing"
	"time"

	"drover/internal/election"
)

// segment is a link on which some hosts answer.
type segment struct {
	contacts
	inquiry          election.Inquiry
	up               map[netip.Addr]bool
	sent, broadcasts int
}

var (
	someGateway = netip.MustParseAddr("198.51.100.1")
	someClient  = netip.MustParseAddr("198.51.100.2")
	otherHost   = netip.MustParseAddr("198.51.100.3")
)

func newSegment(inquiry election.Inquiry) *segment {
	s := &segment{inquiry: inquiry, up: map[netip.Addr]bool{ip4: true, someGateway: true, someClient: true, otherHost: true}}
	s.setGateways([]netip.Addr{someGateway})
	s.meet(time.Time{}, neighbour{someClient, someMAC}, client, false)
	s.meet(time.Time{}, neighbour{otherHost, someMAC}, bystander, false)
	s.pass(5 * time.Second)
	return s
}

func (s *segment) pass(d time.Duration) election.Reach {
	s.sent, s.broadcasts = 0, 0
	for range d / roundEvery {
		if s.inquiry.Holder {
			s.want(ip4, floatingIP)
		}
		if s.inquiry.Seek.IsValid() {
			s.want(s.inquiry.Seek, sought)
		}
		for _, n := range s.round(s.inquiry, func([6]byte) bool { return false }) {
			s.sent++
			if n.mac == broadcast {
				s.broadcasts++
			}
			if s.up[n.ip] {
				s.meet(time.Time{}, neighbour{n.ip, someMAC}, s.find(n.ip).kind, true)
			}
		}
	}
	return s.reach(ip4, s.inquiry)
}

func (s *segment) expect(t *testing.T, after time.Duration, want election.Reach) {
	t.Helper()
	if got := s.pass(after); got != want {
		t.Fatalf("got %+v, want %+v", got, want)
	}
}

func TestHealthyLinkCostsTwoQuestionsASecond(t *testing.T) {
	s := newSegment(election.Inquiry{Holder: true})
	s.expect(t, 10*time.Second, election.Reach{Level: election.Gateway})
	if s.sent != 20 || s.broadcasts != 0 {
		t.Errorf("%d questions in 10 s, %d of them broadcast", s.sent, s.broadcasts)
	}
}

func TestAllHostsOfADeadLinkAreLostAtOnce(t *testing.T) {
	s := newSegment(election.Inquiry{Holder: true})
	up := s.up
	s.up = nil
	s.expect(t, time.Second, election.Reach{Level: election.Gateway})
	s.expect(t, 1750*time.Millisecond, election.Reach{Level: election.Nobody, Apart: true, Missed: someGateway})
	s.pass(time.Minute)
	s.pass(10 * time.Second)
	if s.broadcasts > 20 {
		t.Errorf("%d broadcasts in 10 s", s.broadcasts)
	}
	s.up = up
	s.expect(t, 250*time.Millisecond, election.Reach{Level: election.Gateway})
}

func TestOtherHostsStandInForADeadGateway(t *testing.T) {
	s := newSegment(election.Inquiry{})
	s.up[someGateway] = false
	for range 40 {
		if r := s.pass(roundEvery); r.Level < election.Hosts {
			t.Fatalf("for a moment: %+v", r)
		}
	}
	s.expect(t, 0, election.Reach{Level: election.Clients, Missed: someGateway})
	if s.lostGateway() != someGateway {
		t.Error("the gateway is not reported")
	}
}

func TestLostClientIsKeptOnlyWhileOthersReachIt(t *testing.T) {
	s := newSegment(election.Inquiry{Clients: true, Keep: true})
	s.up[someClient] = false
	s.expect(t, time.Minute, election.Reach{Level: election.Gateway, Missed: someClient})
	s.inquiry.Keep = false
	s.expect(t, time.Second, election.Reach{Level: election.Gateway})
}

func TestOldAnswerDoesNotFindAHost(t *testing.T) {
	s := newSegment(election.Inquiry{})
	s.up[someClient], s.inquiry.Seek = false, someClient
	s.expect(t, roundEvery, election.Reach{Level: election.Gateway})
	s.up[someClient] = true
	s.expect(t, roundEvery, election.Reach{Level: election.Gateway, Found: someClient})
}

func TestCrowdOfClientsIsNotAskedInFull(t *testing.T) {
	s := newSegment(election.Inquiry{Clients: true})
	for ip, i := otherHost.Next(), 0; i < 50; ip, i = ip.Next(), i+1 {
		s.up[ip] = true
		s.meet(time.Time{}, neighbour{ip, someMAC}, client, false)
	}
	s.pass(time.Second)
	s.pass(time.Second)
	if s.sent != 1+maxContacts {
		t.Errorf("%d questions a second", s.sent)
	}
}

func TestHostThatSeldomAnswersIsNotFoundForLong(t *testing.T) {
	s := newSegment(election.Inquiry{Seek: someClient})
	s.up[someClient] = false
	s.pass(3 * time.Second)
	s.up[someClient] = true
	s.expect(t, roundEvery, election.Reach{Level: election.Gateway, Found: someClient})
	s.up[someClient] = false
	s.expect(t, 2*roundEvery, election.Reach{Level: election.Gateway})
}
