package agent

import (
	"slices"

	"drover/internal/store/member"
	"drover/internal/store/voters"
)

// view is the store as the profiles of the nodes that answer show it.
type view struct {
	own        profile
	profiles   []profile // of this node's cluster and generation, its own first
	strangers  []profile // of another store, or of another generation with the same number
	successors []profile // of a generation that takes the place of this node's
	answering  int       // all profiles
	leader     *profile  // nil while none is known
	entries    []member.Entry
}

func (a *Agent) view() view { return newView(a.profiles()) }

// profiles returns this node's profile, and then those of the nodes that answer.
func (a *Agent) profiles() []profile {
	peers := a.peers.answering()
	profiles := append(make([]profile, 0, 1+len(peers)), a.profile())
	for _, peer := range peers {
		profiles = append(profiles, peer.profile)
	}
	return profiles
}

// newView sorts profiles, of which the first is this node's.
func newView(profiles []profile) view {
	v := view{own: profiles[0], profiles: make([]profile, 0, len(profiles)), answering: len(profiles)}
	for _, c := range profiles {
		switch own := v.own.Cluster; {
		case c.Cluster == own:
			v.profiles = append(v.profiles, c)
		case own.Blank() || c.Cluster.Blank() || v.own.founder().Supersedes(c.Cluster):
		case c.founder().Supersedes(own):
			v.successors = append(v.successors, c)
		default:
			v.strangers = append(v.strangers, c)
		}
	}
	var term uint64
	for i, c := range v.profiles {
		if c.Leads && (v.leader == nil || c.Term > v.leader.Term) {
			v.leader = &v.profiles[i]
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
	return countVoters(v.entries, func(e member.Entry) bool { return v.leader != nil && slices.Contains(v.leader.Healthy, e.Instance) })
}

// countVoters counts the entries that have a vote, and those of them that pass a test.
func countVoters(entries []member.Entry, test func(member.Entry) bool) (all, passing int) {
	for _, entry := range entries {
		if entry.Learner {
			continue
		}
		all++
		if test(entry) {
			passing++
		}
	}
	return all, passing
}

func (v view) quorum() bool {
	all, healthy := v.voters()
	return healthy >= voters.Majority(all)
}

// heir is the leader that takes the only vote from a drained node, or nil. That node may not yet know that it has lost it.
func (v view) heir() *profile {
	all, _ := v.voters()
	leaving := slices.ContainsFunc(v.profiles, func(c profile) bool { return c.Drained && c.hasVote() })
	if all > 2 || !leaving || v.leader == nil || v.leader.Drained {
		return nil
	}
	return v.leader
}

// quorumWithout reports whether the others could replace an instance.
func (v view) quorumWithout(instance member.Instance) bool {
	if v.leader == nil {
		return false
	}
	leader := *v.leader
	leader.Healthy = slices.DeleteFunc(slices.Clone(leader.Healthy), func(s member.Instance) bool { return s == instance })
	v.leader = &leader
	return v.quorum()
}

// profile returns the profile of the node in an instance, if it answers.
func (v view) profile(instance member.Instance) (profile, bool) {
	if i := slices.IndexFunc(v.profiles, func(c profile) bool { return c.Instance == instance }); i >= 0 {
		return v.profiles[i], true
	}
	return profile{}, false
}
