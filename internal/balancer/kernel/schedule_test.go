package kernel

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"drover/internal/balancer/pool"
	"drover/internal/lab/property"
)

func offersOf(shares ...int) (offers []pool.Offer) {
	for _, share := range shares {
		offers = append(offers, pool.Offer{Share: share})
	}
	return offers
}

func TestRoundIsInterleaved(t *testing.T) {
	if got := interleave(turnsOf(offersOf(200, 100))); !slices.Equal(got, []int{0, 1, 0}) {
		t.Errorf("weights 2 and 1 give %v", got)
	}
}

func TestEveryBackendHasItsShareOfTheRound(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		shares, sum := rapid.SliceOfN(rapid.IntRange(1, 25600), 1, maxSlots).Draw(t, "shares"), 0
		for _, share := range shares {
			sum += share
		}
		round, turns := interleave(turnsOf(offersOf(shares...))), make([]int, len(shares))
		if len(round) > maxSlots {
			t.Fatalf("the round has %d turns", len(round))
		}
		for _, backend := range round {
			turns[backend]++
		}
		for i, share := range shares {
			due := float64(share) / float64(sum)
			if off := float64(turns[i])/float64(len(round)) - due; turns[i] == 0 || max(off, -off) > float64(len(shares))/maxSlots {
				t.Fatalf("backend %d has %d of %d turns, for a share of %.4f", i, turns[i], len(round), due)
			}
		}
	})
}

func TestLeastLoadedCatchUpFirst(t *testing.T) {
	offers := []pool.Offer{{Share: 100, Connections: 3}, {Share: 100}, {Share: 200, Connections: 6}}
	if got := leastLoadedFirst(offers, 0)[:3]; !slices.Equal(got, []int{1, 1, 1}) {
		t.Errorf("the first choices are %v", got)
	}
	for round := range 3 {
		if got := leastLoadedFirst(offersOf(1, 1, 1), round)[0]; got != round {
			t.Errorf("among equals, round %d begins with %d", round, got)
		}
	}
}
