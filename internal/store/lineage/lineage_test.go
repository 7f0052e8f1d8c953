package lineage

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

// log is a copy with all that was ever written to it: one word for each revision.
type log struct {
	History
	writes []string
}

func (l log) write(word string, begins bool) log {
	l.writes, l.Revision = append(slices.Clone(l.writes), word), l.Revision+1
	if begins {
		l.Epochs = With(l.Epochs, Epoch{word, l.Revision})
	}
	return l
}

// A leader may be elected from any earlier state of any copy, as after a rollback.
func TestHistoriesConflictExactlyWhenNeitherContainsTheOther(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		logs, terms := []log{{History: History{Epochs: []Epoch{{}}}}}, 1+random.IntN(2*keptEpochs)
		for term := range terms {
			l := logs[len(logs)-1]
			if random.IntN(5) == 0 {
				l = logs[random.IntN(len(logs))]
			}
			for i := range 1 + random.IntN(3) {
				l = l.write(fmt.Sprint(term, ".", i), i == 0)
				logs = append(logs, l)
			}
		}
		for range 200 {
			a, b := logs[random.IntN(len(logs))], logs[random.IntN(len(logs))]
			shared := min(a.Revision, b.Revision)
			differ := !slices.Equal(a.writes[:shared], b.writes[:shared])
			remembered := a.Epochs[0].From <= shared && b.Epochs[0].From <= shared
			if got := a.Conflicts(b.History); got != differ && (got || remembered) {
				t.Fatalf("seed %d: %v and %v conflict: %t", seed, a.writes, b.writes, got)
			}
			if remembered && a.Within(b.History) != (!differ && a.Revision <= b.Revision) {
				t.Fatalf("seed %d: Within is wrong about %v and %v", seed, a.writes, b.writes)
			}
		}
	}
}

func TestJudge(t *testing.T) {
	base := History{Epochs: []Epoch{{}, {"a", 2}}, Revision: 5}
	old := History{Epochs: base.Epochs, Revision: 20}
	next := History{Epochs: With(base.Epochs, Epoch{"b", 8}), Revision: 9}
	voter := func(instance string, h History, sum string) Member {
		m := Member{Instance: instance, Votes: true, Able: true, History: h}
		if sum != "" {
			m.Digest = Digest{5, sum}
		}
		return m
	}
	leading := func(m Member) Member { m.Leads = true; return m }
	learning := func(m Member) Member { m.Votes = false; return m }
	unable := func(m Member) Member { m.Able = false; return m }
	for name, c := range map[string]struct {
		members        []Member
		outvoted, heir string
	}{
		"one lags":                {[]Member{voter("1", base, "x"), leading(voter("2", next, "x"))}, "[]", "2"},
		"the majority went on":    {[]Member{voter("1", old, ""), voter("2", next, ""), leading(voter("3", next, ""))}, "[1]", "3"},
		"the leader is damaged":   {[]Member{leading(voter("1", base, "y")), voter("2", base, "x"), voter("3", base, "x")}, "[1]", "2"},
		"all three differ":        {[]Member{voter("1", base, "x"), leading(voter("2", base, "y")), voter("3", base, "z")}, "[1 3]", "2"},
		"a laggard does not rule": {[]Member{voter("1", base, ""), voter("2", old, ""), voter("3", next, "")}, "[3]", "2"},
		"a voter beats a learner": {[]Member{learning(voter("1", old, "")), voter("2", next, "")}, "[1]", "2"},
		"a learner breaks a tie":  {[]Member{leading(voter("1", base, "y")), voter("2", base, "x"), learning(voter("3", base, "x"))}, "[1]", "2"},
		"the best has no room":    {[]Member{voter("1", old, ""), unable(leading(voter("2", next, ""))), voter("3", next, "")}, "[1]", "3"},
	} {
		for range 2 {
			if got := Judge(c.members); fmt.Sprint(got.Outvoted) != c.outvoted || got.Heir != c.heir {
				t.Errorf("%s: %+v", name, got)
			}
			slices.Reverse(c.members) // each node lists itself first
		}
	}
}

func TestTheBestStoreSurvives(t *testing.T) {
	working := Store{Token: "z", Generation: 1, Used: true, Quorum: true, Nodes: 3}
	remains := Store{Token: "a", Generation: 9, Used: true, Nodes: 3}
	lone := Store{Token: "b", Generation: 9, Used: true, Quorum: true, Nodes: 1}
	empty := Store{Token: "c", Generation: 1, Quorum: true, Nodes: 5}
	got := slices.SortedFunc(slices.Values([]Store{empty, remains, lone, working}), Compare)
	if !slices.Equal(got, []Store{working, remains, lone, empty}) {
		t.Errorf("the order is %+v", got)
	}
}
