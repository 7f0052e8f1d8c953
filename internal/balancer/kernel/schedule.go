package kernel

import (
	"math/rand/v2"
	"slices"

	"drover/internal/balancer/pool"
	"drover/internal/config"
)

// lookAhead is how many choices of least-connections are made in advance. The next
// ones are made as soon as the worker has heard of these.
const lookAhead = 64

// schedule tells the programs which backends get a balancer's next clients.
func (p *Path) schedule(a *account) error {
	if len(a.listeners) == 0 {
		return nil
	}
	all := a.Pool.Offers()
	for _, l := range a.listeners {
		offers := slices.DeleteFunc(slices.Clone(all), func(o pool.Offer) bool { return !sameFamily(l, o.Addr) })
		s := service{Idle: a.Config.Timeouts.Idle, BySource: a.Config.Balance == config.Source}
		s.Count = uint16(copy(s.Slots[:], slotsFor(a.Config.Balance, offers, a.rounds)))
		key := endpointOf(l, a.Config.Protocol())
		// A round that began anew with each change would favour its first backends.
		old := p.program.services.written[key]
		switch a.Config.Balance {
		case config.RoundRobin:
			s.Turn = old.Turn
			if s != old {
				s.Turn = rand.Uint32N(maxSlots)
			}
		case config.LeastConnections:
			s.Turn = uint32(a.rounds) * lookAhead // the first slot, and a change that is written
		}
		if err := p.program.services.put(key, s); err != nil {
			return err
		}
	}
	return nil
}

// slotsFor lists backends in the order of their turns, or each once for source.
func slotsFor(balance config.Balance, offers []pool.Offer, round int) []slot {
	if len(offers) == 0 || len(offers) > maxSlots {
		return nil
	}
	canaries := slices.ContainsFunc(offers, isCanary)
	switch {
	case balance == config.Source && canaries:
		offers = weighCanaries(offers)
	case balance == config.Source:
	case canaries:
		offers = turnsWithCanaries(balance, offers, round)
	default:
		offers = turns(balance, offers, round)
	}
	slots := make([]slot, len(offers))
	for i, o := range offers {
		slots[i] = slot{IP: o.Addr.Addr().As16(), Port: portOf(o.Addr.Port()), Weight: uint16(o.Weight)}
	}
	return slots
}

// turns lists backends in the order in which they get clients.
func turns(balance config.Balance, offers []pool.Offer, round int) []pool.Offer {
	var order []int
	switch {
	case len(offers) == 0:
	case balance == config.LeastConnections:
		order = leastLoadedFirst(offers, round)
	default:
		order = interleave(turnsOf(offers))
	}
	chosen := make([]pool.Offer, len(order))
	for i, index := range order {
		chosen[i] = offers[index]
	}
	return chosen
}

// turnsOf gives each backend its number of slots: in exact proportion if that fits,
// and at least one.
func turnsOf(offers []pool.Offer) []int {
	divisor, sum := 0, 0
	for _, o := range offers {
		for rest := o.Share; rest != 0; {
			divisor, rest = rest, divisor%rest
		}
		sum += o.Share
	}
	turns := make([]int, len(offers))
	for i, o := range offers {
		turns[i] = o.Share / divisor
		if sum/divisor > maxSlots {
			turns[i] = 1 + o.Share*(maxSlots-len(offers))/sum
		}
	}
	return turns
}

// interleave spreads each backend's turns evenly over the round.
func interleave(turns []int) []int {
	type turn struct{ backend, nth int }
	var round []turn
	for backend, count := range turns {
		for nth := range count {
			round = append(round, turn{backend, nth})
		}
	}
	// The nth of k turns is due at (2n+1)/2k of the round.
	slices.SortStableFunc(round, func(a, b turn) int {
		return (2*a.nth+1)*turns[b.backend] - (2*b.nth+1)*turns[a.backend]
	})
	order := make([]int, len(round))
	for i, t := range round {
		order[i] = t.backend
	}
	return order
}

func leastLoadedFirst(offers []pool.Offer, round int) []int {
	order, added := make([]int, lookAhead), make([]int, len(offers))
	for n := range order {
		least := (round + n) % len(offers)
		for i, o := range offers {
			if (o.Connections+added[i])*offers[least].Share < (offers[least].Connections+added[least])*o.Share {
				least = i
			}
		}
		order[n] = least
		added[least]++
	}
	return order
}
