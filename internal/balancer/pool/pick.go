package pool

import (
	"encoding/binary"
	"math"
	"net/netip"
	"slices"
	"time"

	"drover/internal/config"
	"drover/internal/health"
)

// tier orders backends. One of a later tier gets a connection only when all of
// the earlier tiers have been tried for it. One that is vetoed never does.
type tier int

const (
	tierPrimary tier = iota
	tierBackup
	tierFailing  // the check says up, but clients meet errors
	tierNotReady // the check connects, and gets no answer
	tierUnreachable
)

func (b *Backend) tier() tier {
	switch {
	case b.result.State == health.Unreachable:
		return tierUnreachable
	case b.result.State == health.NotReady, b.result.State == health.OtherRole:
		return tierNotReady
	case b.trouble == failing, b.ejected != "":
		return tierFailing
	case b.member.Backup:
		return tierBackup
	default:
		return tierPrimary
	}
}

// rank orders backends by tier, and within one by trouble, then backups last,
// then those without a result last. Lower is better.
func (b *Backend) rank() int {
	rank := int(b.tier())<<4 | int(b.trouble)<<2
	if b.member.Backup {
		rank |= 2
	}
	if b.result.State == "" {
		rank |= 1
	}
	return rank
}

// Pick chooses a backend for a client, or returns nil. It never returns one of
// tried. If the client is still waiting for some backends, it returns none of a
// later tier than theirs: one lost packet must not send a client to a backup.
func (p *Pool) Pick(client netip.Addr, tried, waiting []*Backend) *Backend {
	p.mu.Lock()
	defer p.mu.Unlock()
	chosen, _ := p.pick(client, tried, waiting)
	return chosen
}

// pick reports full if the backends that should take the client are all at their
// limits. That is no reason to turn to a later tier. The caller holds p.mu.
func (p *Pool) pick(client netip.Addr, tried, waiting []*Backend) (chosen *Backend, full bool) {
	worst := tierUnreachable
	for _, b := range waiting {
		worst = min(worst, b.tier())
	}
	best, bestRank := p.candidates[:0], math.MaxInt
	for _, b := range p.backends {
		rank := b.rank()
		if rank > bestRank || !b.wanted() || b.vetoed() || b.tier() > worst || slices.Contains(tried, b) {
			continue
		}
		if b.awaited() {
			// In a pool that is starting, a backup must not win by being checked first.
			if !b.newcomer {
				worst = b.tier()
			}
			continue
		}
		if p.policy.CutWhenDown && b.result.State != health.Up {
			continue // what would be cut is no last resort
		}
		if b.full() {
			full, worst = true, b.tier()
			continue
		}
		if rank < bestRank {
			best, bestRank = best[:0], rank
		}
		best = append(best, b)
	}
	p.candidates = best
	if len(best) == 0 || best[0].tier() > worst {
		return nil, full
	}
	chosen = p.choose(best, client)
	chosen.take()
	return chosen, false
}

func (p *Pool) choose(candidates []*Backend, client netip.Addr) *Backend {
	switch {
	case p.balance == config.Source && p.policy.Affinity > 0:
		return p.affinity.choose(candidates, client, p.policy.Affinity, time.Now())
	case p.balance == config.Source:
		return bySource(candidates, client)
	case p.hasCanary:
		return p.chooseWithCanaries(candidates)
	}
	return p.byLoad(candidates)
}

// byLoad may reorder and overwrite the candidates.
func (p *Pool) byLoad(candidates []*Backend) *Backend {
	for _, b := range candidates {
		b.share = b.weight() * b.throttle()
	}
	if p.balance == config.LeastConnections {
		candidates = leastLoaded(candidates)
	}
	return inTurn(candidates)
}

// inTurn is smooth weighted round-robin: weights 2 and 1 give a b a, not a a b.
func inTurn(candidates []*Backend) *Backend {
	chosen, total := candidates[0], 0
	for _, b := range candidates {
		b.credit += b.share
		total += b.share
		if b.credit > chosen.credit {
			chosen = b
		}
	}
	chosen.credit -= total
	return chosen
}

// restartRound forgets credit that was earned under other weights or among other
// backends, which would be paid out in one burst. The caller holds p.mu.
func (p *Pool) restartRound() {
	for _, b := range p.backends {
		b.credit = 0
	}
}

// leastLoaded keeps, in place, those with the fewest connections for their weight.
func leastLoaded(candidates []*Backend) []*Backend {
	least := candidates[:1]
	for _, b := range candidates[1:] {
		switch load, lowest := int64(b.active)*int64(least[0].share), int64(least[0].active)*int64(b.share); {
		case load < lowest:
			least = append(least[:0], b)
		case load == lowest:
			least = append(least, b)
		}
	}
	return least
}

// bySource is weighted rendezvous hashing. It depends on nothing but addresses
// and weights, so all nodes agree, and a backend that leaves moves only its own
// clients. Nodes of different versions must agree too: never change the hash.
func bySource(candidates []*Backend, client netip.Addr) *Backend {
	key := hashAddr(client)
	var chosen *Backend
	highest := math.Inf(-1)
	for _, b := range candidates {
		uniform := (float64(mix(key^b.seed)>>12) + 0.5) / (1 << 52) // within (0, 1)
		weight := float64(b.weight())
		if b.member.Canary > 0 {
			weight = SourceWeight(b, candidates, (*Backend).roleAndWeight)
		}
		if score := math.Log(uniform) / weight; score > highest {
			chosen, highest = b, score
		}
	}
	return chosen
}

func hashAddr(ip netip.Addr) uint64 {
	bytes := ip.As16()
	return mix(mix(binary.BigEndian.Uint64(bytes[:8])) ^ binary.BigEndian.Uint64(bytes[8:]))
}

// mix is the output function of SplitMix64.
func mix(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}
