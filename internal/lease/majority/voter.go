package majority

import (
	"maps"
	"slices"

	"drover/internal/election"
	"drover/internal/lease"
)

// promise keeps a voter from granting an IP to any other process. A node that has
// restarted is another, as its kernel may still have what the last process put there.
type promise struct {
	To    election.NodeID `json:"to"`
	Run   uint64          `json:"run"`
	Asked lease.Instant   `json:"asked"` // of its latest question
	Until lease.Instant   `json:"until"`
}

// vote answers a question.
func (n *Node) vote(now lease.Instant, from election.NodeID, question Message) Message {
	theirs := func(p promise) bool { return p.To == from && p.Run == question.Run }
	maps.DeleteFunc(n.m.Promises, func(key election.Key, p promise) bool {
		freed := theirs(p) && question.Asked > p.Asked && !slices.Contains(question.Keys, key)
		return freed || now >= p.Until
	})
	answer := Message{
		Answer:  true,
		Roll:    n.m.Roll,
		Fence:   n.m.Fence,
		Run:     question.Run,
		Asked:   question.Asked,
		Sealed:  n.m.Saved.Roll.Compare(n.m.Roll) == 0,
		Ceiling: n.m.Saved.Ceiling,
	}
	if now < n.m.VotesFrom || question.Roll.Compare(n.m.Roll) != 0 {
		return answer
	}
	for _, key := range question.Keys {
		p, bound := n.m.Promises[key]
		if bound && !theirs(p) {
			continue
		}
		n.m.Promises[key] = promise{To: from, Run: question.Run, Asked: max(p.Asked, question.Asked), Until: now.Add(promised)}
		answer.Keys = append(answer.Keys, key)
	}
	return answer
}
