package agent

import (
	"slices"
	"testing"
	"time"

	"drover/internal/store/founding"
	"drover/internal/store/lineage"
	"drover/internal/store/member"
)

// comparing is threeVoters, all with one history.
func comparing() []card {
	cards, _ := threeVoters()
	for i := range cards {
		c := &cards[i]
		c.Compares, c.HasData, c.Used = true, true, true
		c.Epochs, c.Passing.Revision, c.Digest = []lineage.Epoch{{}, {ID: "a", From: 2}}, 9, lineage.Digest{Revision: 9, Sum: "x"}
	}
	return cards
}

func fork(c *card) { c.Epochs = lineage.With(c.Epochs, lineage.Epoch{ID: "b", From: 5}) }

// apart makes a card that of a store's only voter.
func apart(c *card, cluster founding.Cluster) {
	c.Cluster, c.Leads, c.Healthy, c.Entries = cluster, true, []member.Seat{c.Seat}, []member.Entry{{Seat: c.Seat}}
}

func TestRaftConnectsOnlyMembersThatWereCompared(t *testing.T) {
	for name, c := range map[string]struct {
		change func([]card) []card
		age    time.Duration
		admits bool
	}{
		"all is well":               {func(c []card) []card { return c }, 0, true},
		"it does not answer":        {func(c []card) []card { return slices.Delete(c, 1, 2) }, time.Hour, false},
		"it has another history":    {func(c []card) []card { fork(&c[1]); return c }, time.Hour, false},
		"it still replays":          {func(c []card) []card { c[1].Epochs = nil; return c }, time.Hour, false},
		"it is of the last release": {func(c []card) []card { c[1].Epochs, c[1].Compares = nil, false; return c }, 0, true},
		"a third is ahead":          {func(c []card) []card { c[0].Leads, c[2].Passing.Revision = false, 12; return c }, 2 * time.Second, false},
		"the third was not elected": {func(c []card) []card { c[0].Leads, c[2].Passing.Revision = false, 12; return c }, waitForAhead, true},
		"it is ahead itself":        {func(c []card) []card { c[0].Leads, c[1].Passing.Revision = false, 12; return c }, 0, true},
		"a third is dead":           {func(c []card) []card { c[0].Leads = false; return c[:2] }, waitForSilent, true},
	} {
		if got := newView(c.change(comparing())).admits("n2.x", c.age); got != c.admits {
			t.Errorf("%s: n1 may connect to n2: %t", name, got)
		}
	}
}

func TestWhoSettlesADispute(t *testing.T) {
	other := founding.Cluster{ID: "other", Generation: 1, Token: "a"}
	for name, c := range map[string]struct {
		change func([]card) []card
		heir   member.Seat
	}{
		"all is well":            {func(c []card) []card { return c }, ""},
		"the leader is damaged":  {func(c []card) []card { c[0].Digest.Sum = "y"; return c }, "n2.x"},
		"a restore is under way": {func(c []card) []card { c[0].Digest.Sum, c[2].Closing = "y", true; return c }, ""},
		"most voters are elsewhere": {func(c []card) []card {
			fork(&c[1])
			c[0].Entries = append(slices.Clone(c[0].Entries), member.Entry{Seat: "n4.x"}, member.Entry{Seat: "n5.x"})
			return c[:2]
		}, ""},
		"a smaller store": {func(c []card) []card { apart(&c[2], other); return c }, "n1.x"},
		"an empty store meets real data": {func(c []card) []card {
			apart(&c[2], other)
			c[0].Used, c[1].Used = false, false
			return c
		}, "n3.x"},
		"the real data has no quorum": {func(c []card) []card {
			c[0].Used, c[1].Used, c[2].Cluster = false, false, other
			return c
		}, ""},
		"a stray meets a store that has no leader yet": {func(c []card) []card {
			apart(&c[2], other)
			c[0].Leads = false
			return c
		}, ""},
		"a stray meets one voter of three": {func(c []card) []card { apart(&c[2], other); return c[1:] }, ""},
		"a stray meets a node without data": {func(c []card) []card {
			apart(&c[2], other)
			c[1].HasData, c[1].Entries = false, nil
			return c[1:]
		}, ""},
		"a store of two meets a voter that is starting": {func(c []card) []card {
			apart(&c[2], other)
			c[1].Cluster, c[0].Leads, c[0].Entries, c[0].Epochs = other, false, nil, nil
			return c
		}, ""},
		"most voters were wiped and have a new store": {func(c []card) []card {
			c[1].ID, c[1].Seat, c[2].ID, c[2].Seat = "new2", "new2.x", "new3", "new3.x"
			apart(&c[2], other)
			c[0].Leads, c[1].Cluster = false, other
			return c
		}, "new3.x"},
		"the other store would never follow": {func(c []card) []card { apart(&c[2], other); c[2].Compares = false; return c }, ""},
		"the other store is about to follow": {func(c []card) []card {
			apart(&c[2], other)
			c[0].Cluster.Generation, c[0].Origin.Absorbed = 2, []string{other.ID}
			c[1].Cluster = c[0].Cluster
			return c
		}, ""},
	} {
		cards := c.change(comparing())
		if got := newView(cards).dispute(len(cards)); got.heir != c.heir {
			t.Errorf("%s: %+v", name, got)
		}
	}
}

func TestAnOutvotedMemberAnswersNothingAndAClosingOneConfirmsNoWrite(t *testing.T) {
	a := leading(t)
	etcd := a.etcd.Load()
	a.track(etcd, "t")
	runLoop(t, a.keepFence)
	must(a.kv.Put(t.Context(), "k", "v"))
	works := func() (read, write bool) {
		_, unread := a.kv.Get(t.Context(), "k")
		_, unwritten := a.kv.Put(t.Context(), "k", "v")
		return unread == nil, unwritten == nil
	}
	hear := func(change func(*card)) {
		a.peers.mu.Lock()
		defer a.peers.mu.Unlock()
		a.peers.byID = map[string]*peer{}
		for _, c := range comparing()[1:] {
			c.Epochs = a.progress.get().fact.Epochs
			change(&c)
			a.peers.byID[c.ID] = &peer{card: c, answers: true}
		}
	}
	hurry(t, a, "an epoch", func() bool { return len(a.card().Epochs) > 1 })

	hear(func(c *card) { c.Closing = true })
	hurry(t, a, "reads only", func() bool { read, write := works(); return read && !write })
	hear(func(*card) {})
	hurry(t, a, "an open member", func() bool { read, write := works(); return read && write })
	a.digest.set(ofSeat[lineage.Digest]{etcd.Seat, lineage.Digest{Revision: 9, Sum: "y"}})
	hurry(t, a, "a barred member", func() bool { read, write := works(); return !read && !write && !a.card().Serving })
}
