package mesh

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"pgregory.net/rapid"

	"drover/internal/config"
	"drover/internal/lab/property"
	"drover/internal/notice"
)

func lan(number byte) netip.Addr { return netip.AddrFrom4([4]byte{198, 51, 100, number}) }

const idA, idB, idC ID = 0xaaaaaa0000000000, 0xbbbbbb0000000000, 0xcccccc0000000000

// scene is the roster of n1, at .11, and its clock.
type scene struct {
	*roster
	t   *testing.T
	now time.Time
}

func newScene(t *testing.T) *scene {
	s := &scene{newRoster(idA, profile{Host: "n1"}, nil), t, time.Unix(1e9, 0)}
	s.self.Addr = lan(11)
	return s
}

func (s *scene) later() time.Time { s.now = s.now.Add(10 * time.Millisecond); return s.now }

func (s *scene) gossips(id ID, number byte, host string) place {
	s.joined(place{id, lan(number)}, &profile{Host: host}, s.later())
	s.settle(s.now)
	return place{id, lan(number)}
}

func (s *scene) expect(want string, codes ...notice.Code) {
	s.t.Helper()
	s.settle(s.now)
	var got []string
	for _, w := range s.warnings(7641, s.now) {
		got = append(got, w.Code.String())
	}
	if members := describe(s.members(nil)); members != want || fmt.Sprint(got) != fmt.Sprint(codes) {
		s.t.Fatalf("%s with warnings %v; want %s with %v", members, got, want, codes)
	}
}

func TestMovedNodeIsNoClone(t *testing.T) {
	s := newScene(t)
	s.answered(s.gossips(idB, 12, "n2"), s.later())
	moved := s.gossips(idB, 22, "n2")
	s.answered(moved, s.later())
	s.expect("n1@11 n2@22")
}

func TestProofBeatsLateHearsay(t *testing.T) {
	s := newScene(t)
	actual := s.gossips(idB, 22, "n2")
	s.gossips(idB, 12, "n2")
	s.gossips(idA, 21, "n1") // this node's own past
	s.answered(actual, s.later())
	s.expect("n1@11 n2@22")
}

func TestWipedMachineKeepsItsName(t *testing.T) {
	s := newScene(t)
	s.gossips(idB, 12, "n2")
	s.gossips(idC, 12, "n2")
	s.expect("n1@11 n2@12")
	if got := s.members(nil)[1].ID; got != idC {
		t.Errorf("n2 is %s", got)
	}
}

func TestReplacementElsewhereGetsTheName(t *testing.T) {
	s := newScene(t)
	old := s.gossips(idB, 12, "n2")
	s.gossips(idC, 22, "n2")
	s.left(old, s.later())
	s.expect("n1@11 n2@22 n2-bbbbbb@12!")
}

func TestTwinKeepsItsNameUntilTheOtherIsForgotten(t *testing.T) {
	s := newScene(t)
	twin := place{idB, lan(12)}
	s.heard(twin, "n1-bbbbbb", s.later())
	s.expect("n1-aaaaaa@11 n1-bbbbbb@12", notice.DuplicateName)
	rules := config.LabelRules{{Pattern: "n1", Labels: config.Labels{"role": "x"}}, {Pattern: "n1-bbbbbb", Labels: config.Labels{"role": "y"}}}
	if m := s.members(rules); m[0].Labels["role"] != "x" || m[1].Labels["role"] != "y" {
		t.Errorf("labels: %v", m)
	}
	s.now = s.now.Add(proofLasts)
	s.expect("n1-aaaaaa@11 n1-bbbbbb@12!")

	s.roster = newRoster(idA, profile{Host: "n1"}, s.records())
	s.expect("n1-aaaaaa@11 n1-bbbbbb@12!")
	s.forget(idB)
	s.expect("n1@11")
}

func TestHeartbeatsWithoutGossipAreReported(t *testing.T) {
	s := newScene(t)
	for end := s.now.Add(filteredAfter); s.now.Before(end); s.now = s.now.Add(time.Second) {
		s.heard(place{idB, lan(12)}, "n2", s.now)
		s.expect("n1@11 n2@12")
	}
	s.heard(place{idB, lan(12)}, "n2", s.later())
	s.expect("n1@11 n2@12", notice.GossipFiltered)
	s.gossips(idB, 12, "n2")
	s.expect("n1@11 n2@12")
}

func TestNamesAndLiveAddressesStayUnique(t *testing.T) {
	property.Check(t, func(r *rapid.T) {
		s := newScene(t)
		for range 40 {
			// Two of the IDs have the same suffix, and a host name looks like a twin's.
			at := place{rapid.SampledFrom([]ID{idA, idB, idB + 1, idC}).Draw(r, "id"), lan(rapid.ByteRange(11, 14).Draw(r, "addr"))}
			host := rapid.SampledFrom([]string{"n1", "n2", "n2-bbbbbb"}).Draw(r, "host")
			s.now = s.now.Add(time.Duration(rapid.IntRange(0, 3).Draw(r, "seconds")) * time.Second)
			rapid.SampledFrom([]func(){
				func() { s.joined(at, &profile{Host: host}, s.now) },
				func() { s.joined(at, &profile{Host: host, Twin: true}, s.now) },
				func() { s.left(at, s.now) },
				func() { s.heard(at, host, s.now) },
				func() { s.answered(at, s.now) },
				func() { s.forget(at.id) },
			}).Draw(r, "step")()
			s.settle(s.now)
			names, live := map[string]bool{}, map[netip.Addr]bool{}
			for _, m := range s.members(nil) {
				if names[m.Name] || m.Alive && live[m.Addr] {
					r.Fatalf("members: %s", describe(s.members(nil)))
				}
				names[m.Name], live[m.Addr] = true, live[m.Addr] || m.Alive
			}
		}
	})
}

func TestStrangersAreBoundedAndExpire(t *testing.T) {
	s, now := strangers{}, time.Unix(1e9, 0)
	for number := range byte(255) {
		s.note(lan(number), errWrongSecret, now)
	}
	if got := len(s.warnings([]Member{{Addr: lan(0), Alive: true}}, now)); got != maxStrangers-1 {
		t.Errorf("%d warnings", got)
	}
	if w := s.warnings(nil, now.Add(2*strangerLasts)); len(w)+len(s) > 0 {
		t.Errorf("still warns: %v", w)
	}
}
