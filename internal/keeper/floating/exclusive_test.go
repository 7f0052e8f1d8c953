package floating

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"drover/internal/address"
	"drover/internal/election"
	"drover/internal/lease/majority"
	"drover/internal/notice"
)

const exclusiveAddress = "addresses: {front: {ip: 198.51.100.100, exclusive: true}}\n"

// elapse is eventually while the leases' time passes.
func (c *cluster) elapse(what string, holds func() bool) {
	c.t.Helper()
	c.eventually(what, func() bool {
		if holds() {
			return true
		}
		c.uptime.Add(int64(20 * time.Millisecond))
		for _, n := range c.nodes {
			n.inbox.Poke()
		}
		return false
	})
}

// enrol makes all nodes voters. With disks, they get their ledgers written.
func (c *cluster) enrol(disks bool) {
	roll := majority.Roll{Epoch: 1}
	for _, n := range c.nodes {
		roll.Voters = append(roll.Voters, election.NodeID(n.member.ID))
	}
	for _, n := range c.nodes {
		_, err := n.Census(c.t.Context(), roll)
		c.must(err)
		if disks {
			ledger, err := n.AwaitUnsaved(c.t.Context())
			c.must(err)
			c.must(n.Saved(c.t.Context(), ledger))
		}
	}
}

func (c *cluster) leaseholder() (holder *node) {
	c.t.Helper()
	c.elapse("a lease", func() bool {
		i := slices.IndexFunc(c.nodes, func(n *node) bool { return n.want().Mode == address.Held })
		if i >= 0 {
			holder = c.nodes[i]
		}
		return i >= 0
	})
	return holder
}

func (n *node) awaitReason(text string) {
	n.c.t.Helper()
	n.c.elapse("the reason "+text, func() bool {
		a := n.seen().Addresses[0]
		return a.Holder == "" && strings.Contains(a.Reason, text)
	})
}

func TestAnExclusiveAddressSaysWhyItHasNoHolder(t *testing.T) {
	c := launch(t, 3, exclusiveAddress)
	c.nodes[0].awaitReason("the store has yet to name the voters")
	c.enrol(false)
	c.nodes[0].awaitReason("waits for a lease")
	c.elapse("a warning", func() bool {
		return slices.ContainsFunc(c.nodes, func(n *node) bool {
			return slices.Contains(n.seen().Warnings.Messages(notice.LeaseRefused), "gets no lease for front from n1, n2, n3")
		})
	})
	c.enrol(true)
	holder := c.leaseholder()
	for _, n := range c.except(holder) {
		n.change(func() { n.silent = true })
	}
	holder.awaitReason("no majority of the voters can be reached")
	holder.awaitWarning(notice.NoMajority, "front")
	if want := holder.want(); want.Mode != address.Released {
		t.Errorf("alone, it asks the kernel for %+v", want.Conduct)
	}
}

func TestAnUpgradeCarriesTheLeaseOver(t *testing.T) {
	c := launch(t, 1, exclusiveAddress)
	c.enrol(true)
	n := c.leaseholder()
	before := n.want().Stage
	var from Handoff
	c.must(n.Suspend(t.Context(), func(h *Handoff) error {
		data, err := json.Marshal(h)
		if err != nil {
			return err
		}
		return json.Unmarshal(data, &from)
	}))
	n.stop()
	n.run(c.parse(exclusiveAddress), &from)
	if after := c.holder().want().Stage; after.Fence != before.Fence {
		t.Errorf("the fencing number goes from %d to %d", before.Fence, after.Fence)
	}
}

func TestTurningExclusiveOffKeepsTheAddressAndOnWaitsOutItsHolder(t *testing.T) {
	c := launch(t, 1, exclusiveAddress)
	c.enrol(true)
	n := c.leaseholder()
	before := n.want().Stage
	c.must(n.Configure(t.Context(), c.parse(oneAddress)))
	c.eventually("no lease", func() bool { return n.want().Fence == 0 })
	if after := n.want().Stage; after.Mode != address.Held || after.Term != before.Term {
		t.Errorf("it goes from %+v to %+v", before, after)
	}
	changed := c.uptime.Load()
	c.must(n.Configure(t.Context(), c.parse(exclusiveAddress)))
	c.eventually("the release", func() bool { return n.want().Mode == address.Released })
	c.leaseholder()
	if waited := time.Duration(c.uptime.Load() - changed); waited < leaseOverdue/2 || n.want().Fence <= before.Fence {
		t.Errorf("it is back after %s as %+v", waited, n.want().Stage)
	}
}
