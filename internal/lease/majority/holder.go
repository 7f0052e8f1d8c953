package majority

import (
	"slices"
	"time"

	"drover/internal/election"
	"drover/internal/lease"
)

const (
	renewEvery = 100 * time.Millisecond
	// beginEvery is the pace of a node that has yet to get a lease.
	beginEvery = 25 * time.Millisecond
	// farewells is how often a holder says that it has left. If all are lost, the promises run out.
	farewells = 5
)

// A tenure begins in two rounds. With a first majority the holder has the lease, and has heard
// of every fencing number in use, so it takes a higher one. A second majority confirms that
// it will remember this one. The tenure lasts for as long as the lease is renewed in time.

// claim is the wish for one address, and its tenure.
type claim struct {
	Keys      []election.Key `json:"keys"`
	Since     lease.Instant  `json:"since"` // earlier questions were not for this claim
	End       lease.End      `json:"end"`
	Fence     uint64         `json:"fence"`
	Numbered  lease.Instant  `json:"numbered"` // later questions tell of Fence
	Confirmed bool           `json:"confirmed"`

	grants map[election.NodeID]Message // each voter's latest, under the present roll
}

// Tenure is an unbroken hold on an address. The zero Tenure is none.
type Tenure struct {
	Fence uint64
	End   lease.End
}

// Claim names the addresses that this node wants, each by the keys of its IPs. One that it
// no longer names stays promised to it until Vacated.
func (n *Node) Claim(addresses [][]election.Key) {
	old := n.m.Claims
	n.m.Claims = nil
	for _, keys := range addresses {
		c := claim{Keys: keys, Since: n.m.Asked + 1}
		if i := slices.IndexFunc(old, c.isFor); i >= 0 {
			c = old[i]
			old = slices.Delete(old, i, i+1)
		} else {
			n.due = 0
		}
		n.m.Claims = append(n.m.Claims, c)
	}
	for _, c := range old {
		n.m.Leaving = distinct(n.m.Leaving, c.Keys)
	}
}

func (c claim) isFor(other claim) bool { return slices.Equal(c.Keys, other.Keys) }

func distinct[T election.Key | election.NodeID](a, b []T) []T {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

// Vacated reports that the kernel has nothing but what is claimed, so successors need not wait.
func (n *Node) Vacated() {
	if len(n.m.Leaving) > 0 {
		n.m.Leaving = nil
		n.farewells = farewells
		n.due = 0
	}
}

func (n *Node) find(keys []election.Key) claim {
	if i := slices.IndexFunc(n.m.Claims, claim{Keys: keys}.isFor); i >= 0 {
		return n.m.Claims[i]
	}
	return claim{}
}

// Tenure returns that of a claimed address.
func (n *Node) Tenure(now lease.Instant, keys []election.Key) Tenure {
	if c := n.find(keys); c.Confirmed && c.End.Serves(now) {
		return Tenure{Fence: c.Fence, End: c.End}
	}
	return Tenure{}
}

// Dissenters lists the voters that do not now help a claim to its tenure.
func (n *Node) Dissenters(now lease.Instant, keys []election.Key) []election.NodeID {
	c := n.find(keys)
	return slices.DeleteFunc(n.m.Roll.All(), func(id election.NodeID) bool {
		grant, granted := c.grants[id]
		return granted && leaseOf(grant).Serves(now) && grant.Ceiling >= c.Fence
	})
}

// Idle reports whether Step has nothing to do, however much time passes.
func (n *Node) Idle() bool {
	asks := len(n.m.Claims) > 0 || len(n.m.Leaving) > 0 || n.farewells > 0 || n.m.Roll.changing()
	return !asks || n.m.Roll.Epoch == 0
}

// Due is when to call Step, unless the node is Idle.
func (n *Node) Due() lease.Instant { return n.due }

// Step asks the voters, if that is due.
func (n *Node) Step(now lease.Instant) (sends []Send) {
	if n.Idle() || now < n.due {
		return nil
	}
	n.m.Asked = max(now, n.m.Asked+1)
	question := Message{Roll: n.m.Roll, Fence: n.m.Fence, Run: n.m.Run, Asked: n.m.Asked, Keys: n.m.Leaving}
	pace := renewEvery
	for _, c := range n.m.Claims {
		question.Keys = distinct(question.Keys, c.Keys)
		if !c.Confirmed {
			pace = beginEvery
		}
	}
	n.due = now.Add(pace)
	n.farewells = max(n.farewells-1, 0)
	for _, id := range n.m.Roll.All() {
		if id == n.m.Self {
			n.Receive(now, id, n.vote(now, id, question))
		} else {
			sends = append(sends, Send{To: id, Message: question})
		}
	}
	return sends
}

func leaseOf(grant Message) lease.End { return lease.Grant(grant.Asked, lease.AddressLength) }

// count takes a voter's answer.
func (n *Node) count(now lease.Instant, voter election.NodeID, answer Message) {
	refused := func(key election.Key) bool { return !slices.Contains(answer.Keys, key) }
	for i := range n.m.Claims {
		c := &n.m.Claims[i]
		if c.Fence != 0 && !c.End.Serves(now) {
			*c = claim{Keys: c.Keys, Since: n.m.Asked + 1}
		}
		if answer.Asked < max(c.Since, c.grants[voter].Asked) || slices.ContainsFunc(c.Keys, refused) {
			continue
		}
		if c.grants == nil {
			c.grants = map[election.NodeID]Message{}
		}
		c.grants[voter] = answer
		n.advance(now, c, answer.Asked)
	}
}

// advance takes a claim as far as the grants allow that are no older than asked.
func (n *Node) advance(now lease.Instant, c *claim, asked lease.Instant) {
	granted := func(id election.NodeID) bool { return c.grants[id].Asked >= asked }
	remembers := func(id election.NodeID) bool { return granted(id) && c.grants[id].Ceiling >= c.Fence }
	end := lease.Grant(asked, lease.AddressLength)
	switch {
	case !n.m.Roll.Carried(granted) || !end.Serves(now):
	case c.Fence != 0:
		c.End = max(c.End, end)
		c.Confirmed = c.Confirmed || asked > c.Numbered && n.m.Roll.Carried(remembers)
	case asked >= n.m.BeginsFrom:
		n.m.Fence++
		c.End = end
		c.Fence = n.m.Fence
		c.Numbered = n.m.Asked
		n.due = 0
	}
}
