package agent

import (
	"slices"

	"drover/internal/store/member"
	"drover/internal/store/voters"
)

// view is the store as the cards of the nodes that answer show it.
type view struct {
	own        card
	cards      []card // of this node's cluster and generation, its own first
	strangers  []card // of another store, or of another generation with the same number
	successors []card // of a generation that takes the place of this node's
	answering  int    // all cards
	leader     *card  // nil while none is known
	entries    []member.Entry
}

func (a *Agent) view() view { return newView(a.cards()) }

// cards returns this node's card, and then those of the nodes that answer.
func (a *Agent) cards() []card {
	peers := a.peers.answering()
	cards := append(make([]card, 0, 1+len(peers)), a.card())
	for _, peer := range peers {
		cards = append(cards, peer.card)
	}
	return cards
}

// newView sorts cards, of which the first is this node's.
func newView(cards []card) view {
	v := view{own: cards[0], cards: make([]card, 0, len(cards)), answering: len(cards)}
	for _, c := range cards {
		switch own := v.own.Cluster; {
		case c.Cluster == own:
			v.cards = append(v.cards, c)
		case own.Blank() || c.Cluster.Blank() || v.own.founder().Supersedes(c.Cluster):
		case c.founder().Supersedes(own):
			v.successors = append(v.successors, c)
		default:
			v.strangers = append(v.strangers, c)
		}
	}
	var term uint64
	for i, c := range v.cards {
		if c.Leads && (v.leader == nil || c.Term > v.leader.Term) {
			v.leader = &v.cards[i]
		}
		if c.Term > term {
			term, v.entries = c.Term, c.Entries
		}
	}
	if v.leader != nil {
		v.entries = v.leader.Entries
	}
	return v
}

// voters counts the votes, and those that the leader hears.
func (v view) voters() (all, healthy int) {
	for _, entry := range v.entries {
		if entry.Learner {
			continue
		}
		all++
		if v.leader != nil && slices.Contains(v.leader.Healthy, entry.Seat) {
			healthy++
		}
	}
	return all, healthy
}

func (v view) quorum() bool {
	all, healthy := v.voters()
	return healthy >= voters.Majority(all)
}

// quorumWithout reports whether the others could replace a seat.
func (v view) quorumWithout(seat member.Seat) bool {
	if v.leader == nil {
		return false
	}
	leader := *v.leader
	leader.Healthy = slices.DeleteFunc(slices.Clone(leader.Healthy), func(s member.Seat) bool { return s == seat })
	v.leader = &leader
	return v.quorum()
}

// card returns the card of the node in a seat, if it answers.
func (v view) card(seat member.Seat) (card, bool) {
	if i := slices.IndexFunc(v.cards, func(c card) bool { return c.Seat == seat }); i >= 0 {
		return v.cards[i], true
	}
	return card{}, false
}
