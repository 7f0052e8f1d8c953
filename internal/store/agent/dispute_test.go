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
func comparing() []profile {
	profiles, _ := threeVoters()
	for i := range profiles {
		c := &profiles[i]
		c.Compares, c.HasData, c.Used = true, true, true
		c.Epochs, c.Passing.Revision, c.Digest = []lineage.Epoch{{}, {ID: "a", From: 2}}, 9, lineage.Digest{Revision: 9, Sum: "x"}
	}
	return profiles
}

func fork(c *profile) { c.Epochs = lineage.With(c.Epochs, lineage.Epoch{ID: "b", From: 5}) }

// apart makes a profile that of a store's only voter.
func apart(c *profile, cluster founding.Cluster) {
	c.Cluster, c.Leads, c.Healthy, c.Entries = cluster, true, []member.Instance{c.Instance}, []member.Entry{{Instance: c.Instance}}
}

func TestRaftConnectsOnlyMembersThatWereCompared(t *testing.T) {
	for name, c := range map[string]struct {
		change func([]profile) []profile
		age    time.Duration
		admits bool
	}{
		"all is well":               {func(c []profile) []profile { return c }, 0, true},
		"it does not answer":        {func(c []profile) []profile { return slices.Delete(c, 1, 2) }, time.Hour, false},
		"it has another history":    {func(c []profile) []profile { fork(&c[1]); return c }, time.Hour, false},
		"it still replays":          {func(c []profile) []profile { c[1].Epochs = nil; return c }, time.Hour, false},
		"it is of the last release": {func(c []profile) []profile { c[1].Epochs, c[1].Compares = nil, false; return c }, 0, true},
		"a third is ahead":          {func(c []profile) []profile { c[0].Leads, c[2].Passing.Revision = false, 12; return c }, 2 * time.Second, false},
		"the third was not elected": {func(c []profile) []profile { c[0].Leads, c[2].Passing.Revision = false, 12; return c }, waitForAhead, true},
		"it is ahead itself":        {func(c []profile) []profile { c[0].Leads, c[1].Passing.Revision = false, 12; return c }, 0, true},
		"a third is dead":           {func(c []profile) []profile { c[0].Leads = false; return c[:2] }, waitForSilent, true},
	} {
		if got := newView(c.change(comparing())).admits("n2.x", c.age); got != c.admits {
			t.Errorf("%s: n1 may connect to n2: %t", name, got)
		}
	}
}

func TestWhoSettlesADispute(t *testing.T) {
	other := founding.Cluster{ID: "other", Generation: 1, Token: "a"}
	for name, c := range map[string]struct {
		change func([]profile) []profile
		heir   member.Instance
	}{
		"all is well":            {func(c []profile) []profile { return c }, ""},
		"the leader is damaged":  {func(c []profile) []profile { c[0].Digest.Sum = "y"; return c }, "n2.x"},
		"a restore is under way": {func(c []profile) []profile { c[0].Digest.Sum, c[2].Closing = "y", true; return c }, ""},
		"most voters are elsewhere": {func(c []profile) []profile {
			fork(&c[1])
			c[0].Entries = append(slices.Clone(c[0].Entries), member.Entry{Instance: "n4.x"}, member.Entry{Instance: "n5.x"})
			return c[:2]
		}, ""},
		"a smaller store": {func(c []profile) []profile { apart(&c[2], other); return c }, "n1.x"},
		"an empty store meets real data": {func(c []profile) []profile {
			apart(&c[2], other)
			c[0].Used, c[1].Used = false, false
			return c
		}, "n3.x"},
		"the real data has no quorum": {func(c []profile) []profile {
			c[0].Used, c[1].Used, c[2].Cluster = false, false, other
			return c
		}, ""},
		"a stray meets a store that has no leader yet": {func(c []profile) []profile {
			apart(&c[2], other)
			c[0].Leads = false
			return c
		}, ""},
		"a stray meets one voter of three": {func(c []profile) []profile { apart(&c[2], other); return c[1:] }, ""},
		"a stray meets a node without data": {func(c []profile) []profile {
			apart(&c[2], other)
			c[1].HasData, c[1].Entries = false, nil
			return c[1:]
		}, ""},
		"a store of two meets a voter that is starting": {func(c []profile) []profile {
			apart(&c[2], other)
			c[1].Cluster, c[0].Leads, c[0].Entries, c[0].Epochs = other, false, nil, nil
			return c
		}, ""},
		"most voters were wiped and have a new store": {func(c []profile) []profile {
			c[1].ID, c[1].Instance, c[2].ID, c[2].Instance = "new2", "new2.x", "new3", "new3.x"
			apart(&c[2], other)
			c[0].Leads, c[1].Cluster = false, other
			return c
		}, "new3.x"},
		"the other store would never follow": {func(c []profile) []profile { apart(&c[2], other); c[2].Compares = false; return c }, ""},
		"the other store is about to follow": {func(c []profile) []profile {
			apart(&c[2], other)
			c[0].Cluster.Generation, c[0].Origin.Absorbed = 2, []string{other.ID}
			c[1].Cluster = c[0].Cluster
			return c
		}, ""},
	} {
		profiles := c.change(comparing())
		if got := newView(profiles).dispute(len(profiles)); got.heir != c.heir {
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
	hear := func(change func(*profile)) {
		a.peers.mu.Lock()
		defer a.peers.mu.Unlock()
		a.peers.byID = map[string]*peer{}
		for _, c := range comparing()[1:] {
			c.Epochs = a.progress.get().fact.Epochs
			change(&c)
			a.peers.byID[c.ID] = &peer{profile: c, answers: true}
		}
	}
	hurry(t, a, "an epoch", func() bool { return len(a.profile().Epochs) > 1 })

	hear(func(c *profile) { c.Closing = true })
	hurry(t, a, "reads only", func() bool { read, write := works(); return read && !write })
	hear(func(*profile) {})
	hurry(t, a, "an open member", func() bool { read, write := works(); return read && write })
	a.digest.set(ofInstance[lineage.Digest]{etcd.Instance, lineage.Digest{Revision: 9, Sum: "y"}})
	hurry(t, a, "a barred member", func() bool { read, write := works(); return !read && !write && !a.profile().Serving })
}
