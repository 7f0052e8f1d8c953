package heartbeat

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"drover/internal/election"
)

// later is the same heartbeat after some time in which nothing happened.
func later(hb election.Heartbeat, by time.Duration) election.Heartbeat {
	hb.Claims, hb.Heard = slices.Clone(hb.Claims), slices.Clone(hb.Heard)
	for i := range hb.Claims {
		if hb.Claims[i].Role.InCharge() {
			hb.Claims[i].Tenure += by
		}
	}
	for i := range hb.Heard {
		hb.Heard[i].Age = (hb.Heard[i].Age + by) % (400 * time.Millisecond)
	}
	return hb
}

// differs allows for the milliseconds to which times are cut.
func differs(want election.Heartbeat, got *election.Heartbeat) string {
	near := cmp.Comparer(func(a, b time.Duration) bool { return (a - b).Abs() < 2*time.Millisecond })
	return cmp.Diff(&want, got, near, cmpopts.EquateEmpty(), cmpopts.EquateComparable(election.Via{}, election.Reach{}))
}

func TestQuietHeartbeatsDoNotGrowWithAddresses(t *testing.T) {
	size := func(addresses int) int {
		a, b := pair(t)
		hb := largeHeartbeat(30, 10)
		hb.Claims = hb.Claims[:addresses]
		exchange(t, a, b, a.Seal(2, hb))
		exchange(t, b, a, beat(b, a))
		hb = later(hb, time.Hour)
		packet := a.Seal(2, hb)
		m, err := b.Open(packet)
		if diff := differs(hb, m.Heartbeat); err != nil || diff != "" {
			t.Fatalf("%d addresses: %v\n%s", addresses, err, diff)
		}
		return len(packet)
	}
	if one, many := size(1), size(128); many != one || many > 140 {
		t.Errorf("%d bytes for one address and %d for 128, want the same and at most 140", one, many)
	}
}

func TestSenderWithoutEditionsGetsNoBrief(t *testing.T) {
	c := goldenReceiver()
	if _, err := c.Open(goldenPacket()); err != nil {
		t.Fatal(err)
	}
	for range 3 {
		if k := kind(c.Seal(1, sample())[1]); k != kindHeartbeat {
			t.Fatalf("it is sent kind %d", k)
		}
	}
}

// Whatever is lost, changed or restarted, a heartbeat that arrives on a working
// session opens as what was sent.
func TestBriefsOpenAsWhatWasSent(t *testing.T) {
	briefs := 0
	for seed := range uint64(40) {
		rng := rand.New(rand.NewPCG(seed, 0))
		a, b := pair(t)
		hb := sample()
		for step := range 200 {
			hb = later(hb, time.Duration(rng.Int64N(int64(50*time.Millisecond))))
			c := &hb.Claims[rng.IntN(len(hb.Claims))]
			switch rng.IntN(40) {
			case 0:
				c.Fitness++
			case 1:
				hb.Claims[0].Tenure = 0
			case 2:
				hb.Heard[0].Node++
			case 3:
				a = start(1)
			case 4:
				b = start(2)
			}
			packet := a.Seal(2, hb)
			if rng.IntN(4) > 0 {
				m, _ := b.Open(packet)
				if m.Fresh {
					if diff := differs(hb, m.Heartbeat); diff != "" {
						t.Fatalf("seed %d, step %d:\n%s", seed, step, diff)
					}
				}
				if m.Fresh && kind(packet[1]) == kindBrief {
					briefs++
				}
				exchange(t, b, a, m.Reply)
			}
			packet = beat(b, a)
			if rng.IntN(4) > 0 {
				exchange(t, b, a, packet)
			}
		}
	}
	if briefs < 2000 {
		t.Errorf("only %d of 8000 heartbeats arrived as briefs", briefs)
	}
}
