package netfilter

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"drover/internal/config"
)

// Barrier is the place at which the host's firewall drops or rejects a packet.
type Barrier struct {
	Family, Table, Chain string
	Number               int // of the rule, from 1; 0 is the chain's policy
}

func (b Barrier) String() string {
	place := "the policy"
	if b.Number > 0 {
		place = fmt.Sprint("the rule ", b.Number)
	}
	return fmt.Sprintf("%s of the chain %s in the table %s %s", place, b.Chain, b.Family, b.Table)
}

// Closed reports whether the firewall stops the first packet of every client that comes
// in on an interface, which may be left to the routes. In any doubt it does not.
func (h *HostRules) Closed(e config.Endpoint, linkName string) (Barrier, bool) {
	early := h.chainsFor(e, nftables.ChainTypeFilter, nftables.ChainHookPrerouting)
	chains := slices.Concat(early, h.chainsFor(e, nftables.ChainTypeFilter, nftables.ChainHookInput))
	if len(chains) == 0 {
		return Barrier{}, false
	}
	if _, reach := h.Lookup(e); reach != None {
		return Barrier{}, false // the firewall may see another port
	}
	p := newPacket(e, linkName)
	for i, c := range chains {
		s := sieve{host: h, packet: p, fates: map[chainName]fate{}}
		f := s.follow(chainName{*c.Table, c.Name}, 0)
		if s.marked && i < len(early) && *c.Priority < *nftables.ChainPriorityConntrack {
			break // it may be untracked from here on, which the library does not show
		}
		if f.returns && c.Policy != nil && *c.Policy == nftables.ChainPolicyDrop {
			f.returns, f.barrier = false, Barrier{FamilyName(c.Table.Family), c.Table.Name, c.Name, 0}
		}
		if !f.passes && !f.returns {
			return f.barrier, true
		}
	}
	return Barrier{}, false
}

// fate is all that may become of clients' packets in a chain.
type fate struct {
	passes, returns bool
	barrier         Barrier // the last that stops any
}

// sieve follows the packets through one hook's chain and those that it calls.
type sieve struct {
	host   *HostRules
	packet packet
	fates  map[chainName]fate
	marked bool // they may have met a rule that only acts on them
}

func (s *sieve) follow(chain chainName, depth int) (f fate) {
	if known, ok := s.fates[chain]; ok {
		return known
	}
	defer func() { s.fates[chain] = f }()
	rules, err := s.host.rulesOf(chain)
	if err != nil || depth > maxJumps {
		return fate{passes: true}
	}
	for i, rule := range rules {
		r := s.packet.run(rule)
		ends := true // for the packets that match
		switch {
		case r.random, r.reach != None && (r.diverts || r.verdictUnknown):
			return fate{passes: true}
		case r.reach == None:
			continue
		case r.rejects, r.verdict != nil && r.verdict.Kind == expr.VerdictDrop:
			f.barrier = Barrier{FamilyName(chain.table.Family), chain.table.Name, chain.name, i + 1}
		case r.verdict == nil || r.verdict.Kind == expr.VerdictContinue:
			s.marked, ends = true, false
		case r.verdict.Kind == expr.VerdictReturn:
			f.returns = true
		case r.verdict.Chain != "":
			called := s.follow(chainName{chain.table, r.verdict.Chain}, depth+1)
			if called.passes {
				return called
			}
			isGoto := r.verdict.Kind == expr.VerdictGoto
			f.barrier, f.returns, ends = cmp.Or(called.barrier, f.barrier), f.returns || isGoto && called.returns, isGoto || !called.returns
		default:
			return fate{passes: true}
		}
		if ends && r.reach == All {
			return f
		}
	}
	f.returns = true
	return f
}
