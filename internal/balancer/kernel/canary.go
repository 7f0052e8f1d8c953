package kernel

import (
	"math"
	"slices"

	"drover/internal/balancer/pool"
	"drover/internal/config"
)

func isCanary(o pool.Offer) bool { return o.Canary > 0 }

// turnsWithCanaries is turns, of which canaries get their percentage.
func turnsWithCanaries(balance config.Balance, offers []pool.Offer, round int) []pool.Offer {
	rest := slices.DeleteFunc(slices.Clone(offers), func(o pool.Offer) bool {
		return slices.ContainsFunc(offers, func(other pool.Offer) bool { return o.Tests(other.Role) })
	})
	order, lot := turns(balance, rest, round), uint64(round)*lookAhead
	if balance != config.LeastConnections {
		order, lot = slices.Repeat(order, maxSlots/len(order)), 0 // a short round has no room for a percentage
	}
	canaries, taken := map[pool.Role][]pool.Offer{}, map[pool.Role]int{}
	for _, o := range rest {
		if _, known := canaries[o.Role]; !known {
			testing := slices.DeleteFunc(slices.Clone(offers), func(other pool.Offer) bool { return !other.Tests(o.Role) })
			canaries[o.Role] = turns(balance, testing, round)
		}
	}
	for i, o := range order {
		next := canaries[o.Role]
		if len(next) == 0 {
			continue
		}
		lot++
		if pool.Diverts(lot, next[0].Canary) {
			order[i] = next[taken[o.Role]%len(next)]
			taken[o.Role]++
		}
	}
	return order
}

// weighCanaries gives the offers the pool's weights for sources, as finely as a slot allows.
func weighCanaries(offers []pool.Offer) []pool.Offer {
	weights := make([]float64, len(offers))
	for i, o := range offers {
		weights[i] = pool.SourceWeight(o, offers, func(o pool.Offer) (pool.Role, int) { return o.Role, o.Weight })
	}
	weighed, scale := slices.Clone(offers), math.MaxUint16/slices.Max(weights)
	for i, weight := range weights {
		weighed[i].Weight = max(1, int(math.Round(weight*scale)))
	}
	return weighed
}
