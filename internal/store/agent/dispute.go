package agent

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"drover/internal/notice"
	"drover/internal/store/founding"
	"drover/internal/store/lineage"
	"drover/internal/store/member"
	"drover/internal/store/voters"
)

// How long a dispute must have stood before it is settled. The time lets news arrive.
const (
	standFor           = 1500 * time.Millisecond
	standWithoutNodes  = 10 * time.Second // while some node does not answer
	standWithoutDigest = time.Minute      // while a member that could tip the verdict is making its digest
)

// How long a member that has just started, and knows no leader, waits for one with more writes.
const (
	waitForSilent = 1500 * time.Millisecond // which does not answer yet
	waitForAhead  = 6 * time.Second         // which answers: two elections
)

// A dispute is a state that raft cannot get out of. One node, the heir, ends it by
// starting the next generation from its own data.
type dispute struct {
	reason   string
	heir     member.Instance // empty while there is none
	patience time.Duration
	outvoted []string
	absorbed []string
}

// dispute finds what keeps the nodes from having one history. nodes counts all that are known, up or not.
func (v view) dispute(nodes int) dispute {
	everyone := v.answering >= nodes
	d := v.differingData()
	if d.reason == "" && everyone {
		d = v.lostVotes()
	}
	if d.reason == "" {
		d = v.rivalry()
	}
	if !everyone {
		d.patience = max(d.patience, standWithoutNodes)
	}
	if v.closed() {
		d.heir = ""
	}
	return d
}

func (v view) verdict() lineage.Verdict {
	var members []lineage.Member
	for _, c := range v.profiles {
		if c.history().Known() {
			members = append(members, lineage.Member{
				Instance: string(c.Instance), Votes: c.hasVote(), Leads: c.Leads, Able: c.able(), History: c.history(), Digest: c.Digest,
			})
		}
	}
	return lineage.Judge(members)
}

// differingData is the dispute between members of one generation.
func (v view) differingData() dispute {
	verdict := v.verdict()
	if len(verdict.Outvoted) == 0 {
		return dispute{}
	}
	d := dispute{outvoted: verdict.Outvoted, patience: standFor}
	heir, _ := v.profile(member.Instance(verdict.Heir))
	var names []string
	for _, c := range v.profiles {
		if slices.Contains(d.outvoted, string(c.Instance)) {
			names = append(names, c.Name)
		}
		if c.Serving && c.history().Known() && c.Digest.Revision != heir.Digest.Revision && v.digestsDiffer(heir) {
			d.patience = standWithoutDigest
		}
	}
	slices.Sort(names)
	d.reason = fmt.Sprintf("the data of %s differs from the store's", strings.Join(names, ", "))
	// Without most of the voters, the rest may be at work elsewhere.
	all, present := countVoters(heir.Entries, func(e member.Entry) bool {
		return slices.ContainsFunc(v.profiles, func(c profile) bool { return c.ID == e.Instance.Node() })
	})
	if present >= voters.Majority(all) {
		d.heir = member.Instance(verdict.Heir)
	}
	return d
}

// digestsDiffer reports whether only its digest sets some member apart from this one.
func (v view) digestsDiffer(from profile) bool {
	return slices.ContainsFunc(v.profiles, func(c profile) bool { return c.Digest.Conflicts(from.Digest) && !c.history().Conflicts(from.history()) })
}

// lostVotes is the dispute when most voters were rolled back to before they took
// their instances. All nodes answer, so no other copy and no other quorum can exist.
func (v view) lostVotes() dispute {
	if v.leader != nil || len(v.profiles) < v.answering {
		return dispute{}
	}
	var heir profile
	for _, c := range v.profiles {
		switch {
		case !c.HasData:
		case !c.history().Known() || !c.able():
			return dispute{}
		case c.Passing.Revision > heir.Passing.Revision, c.Passing.Revision == heir.Passing.Revision && c.Instance < heir.Instance:
			heir = c
		}
	}
	all, lost := countVoters(heir.Entries, v.hasLostData)
	if all == 0 || all-lost >= voters.Majority(all) {
		return dispute{}
	}
	return dispute{reason: "most voters have lost their data", heir: heir.Instance, patience: standWithoutNodes}
}

// hasLostData reports whether an entry's node answers with another instance.
func (v view) hasLostData(e member.Entry) bool {
	return slices.ContainsFunc(v.profiles, func(c profile) bool { return c.ID == e.Instance.Node() && c.Instance != e.Instance && c.Instance != "" })
}

// rivalry is the dispute between stores that were founded, restored or recovered apart.
func (v view) rivalry() dispute {
	rivals := v.rivals()
	if len(rivals) == 0 {
		return dispute{}
	}
	d := dispute{reason: "another store was founded, restored or recovered beside it", patience: standFor}
	best, starting := v.bestStore(), v.starting() || slices.ContainsFunc(rivals, view.starting)
	if !starting && best.quorum() && best.leader.history().Known() && best.leader.able() {
		d.heir = best.leader.Instance
	}
	for _, rival := range rivals {
		if id := rival.own.Cluster.ID; id != v.own.Cluster.ID {
			d.absorbed = append(d.absorbed, id)
		}
	}
	return d
}

// rivals groups the strangers by their store. It leaves out a store of another ID
// whose nodes are all of a release that would never join this one.
func (v view) rivals() (rivals []view) {
	seen := map[founding.Cluster]bool{}
	for _, stranger := range v.strangers {
		if seen[stranger.Cluster] || (!stranger.Compares && stranger.Cluster.ID != v.own.Cluster.ID) {
			continue
		}
		seen[stranger.Cluster] = true
		rivals = append(rivals, newView(slices.DeleteFunc(slices.Clone(v.strangers), func(c profile) bool { return c.Cluster != stranger.Cluster })))
	}
	return rivals
}

// bestStore returns the store that is to survive, of this node's and its rivals.
func (v view) bestStore() view {
	all := slices.Concat(v.profiles, v.strangers)
	return slices.MinFunc(append(v.rivals(), v), func(a, b view) int { return lineage.Compare(a.claim(all), b.claim(all)) })
}

// starting reports whether a store cannot tell yet what it holds.
func (v view) starting() bool {
	return v.leader == nil && slices.ContainsFunc(v.profiles, func(c profile) bool {
		return c.HasData && c.Faults[notice.StoreUnable] == "" && (c.Entries == nil || (c.Compares && !c.history().Known()))
	})
}

// size counts a store's nodes that answer, and its members that may yet return.
// One whose ID or name is among the profiles of all stores will not.
func (v view) size(all []profile) int {
	size := len(v.profiles)
	if len(v.entries) == 0 {
		return size + 1 // its data is elsewhere, or out of reach
	}
	for _, entry := range v.entries {
		if !slices.ContainsFunc(all, func(c profile) bool { return c.ID == entry.Instance.Node() || c.Name == entry.Name }) {
			size++
		}
	}
	return size
}

func (v view) claim(all []profile) lineage.Store {
	return lineage.Store{
		Token: v.own.Cluster.Token, Generation: v.own.Cluster.Generation, Quorum: v.quorum(), Nodes: v.size(all),
		Used: v.own.Cluster.Generation > 1 || slices.ContainsFunc(v.profiles, func(c profile) bool { return c.Used || !c.Compares }),
	}
}

// closed reports whether some node has begun the next generation, or prepares it.
func (v view) closed() bool {
	return len(v.successors) > 0 || slices.ContainsFunc(v.profiles, func(c profile) bool { return c.Closing })
}

// ending reports whether a write in this node's generation would not reach the next.
func (v view) ending() bool {
	if v.closed() {
		return true
	}
	heir := v.rivalry().heir
	_, ours := v.profile(heir)
	return heir != "" && !ours
}

// admits reports whether this node's etcd, which started age ago, may connect to a
// instance. Raft would overwrite a different history, or mix the two, so they must
// have been compared first.
func (v view) admits(instance member.Instance, age time.Duration) bool {
	peer, answers := v.profile(instance)
	switch {
	case !v.own.HasData:
		return true
	case !answers || !v.own.history().Known():
		return false
	case !peer.Compares || !peer.HasData:
		return true
	case !peer.history().Known() || peer.history().Conflicts(v.own.history()):
		return false
	case v.leader != nil:
		return true
	}
	// Two voters that were rolled back could elect each other, and lose what a third has.
	for _, entry := range v.own.Entries {
		third, answers := v.profile(entry.Instance)
		switch {
		case entry.Learner:
		case (!answers || (third.Compares && !third.history().Known())) && age < waitForSilent:
			return false
		case third.Passing.Revision > max(v.own.Passing.Revision, peer.Passing.Revision) && age < waitForAhead:
			return false
		}
	}
	return true
}
