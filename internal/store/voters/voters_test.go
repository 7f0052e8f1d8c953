package voters

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
)

const grace = time.Minute

// cluster applies steps as etcd would.
type cluster struct {
	members []Member
	spares  []Spare
	nextID  uint64
}

// parse reads nodes as NAME[@ZONE]:FLAGS. L leads, v votes, l learns, s is spare;
// d is down, D for longer than the grace; x is not eligible, g gone, u never started;
// a answers although it does not serve; m is drained for maintenance.
func parse(text string) *cluster {
	c := &cluster{}
	for _, word := range strings.Fields(text) {
		node, flags, _ := strings.Cut(word, ":")
		name, zone, _ := strings.Cut(node, "@")
		has := func(letters string) bool { return strings.ContainsAny(flags, letters) }
		if has("s") {
			c.spares = append(c.spares, Spare{name, name, zone})
			continue
		}
		c.nextID++
		m := Member{ID: c.nextID, Node: name, Name: name, Zone: zone, Learner: has("l"), Leader: has("L"),
			Answers: has("a"), Drained: has("m"), Started: !has("u"), Eligible: !has("x"), Healthy: !has("dD")}
		if has("D") {
			m.DownFor = grace
		}
		if has("g") {
			m.Gone = "gone"
		}
		c.members = append(c.members, m)
	}
	return c
}

func (c *cluster) survives() int {
	return count(c.members, func(m Member) bool { return !m.Learner && m.Healthy }) - Majority(len(c.names(false)))
}

func (c *cluster) names(learners bool) (names []string) {
	for _, m := range c.members {
		if m.Learner == learners {
			names = append(names, m.Name)
		}
	}
	slices.Sort(names)
	return names
}

// settle takes steps until there is none, and checks each.
func (c *cluster) settle(t *testing.T, story string) {
	t.Helper()
	for range 60 {
		step := Next(slices.Clone(c.members), c.spares, grace)
		m := step.Member
		i := slices.IndexFunc(c.members, func(o Member) bool { return o.ID == m.ID })
		switch step.Action {
		case Rest:
			return
		case AddLearner:
			c.nextID++
			m.ID, m.Started, m.Healthy, m.Eligible = c.nextID, true, true, true
			c.members = append(c.members, m)
			c.spares = slices.DeleteFunc(c.spares, func(s Spare) bool { return s.Node == m.Node })
		case Promote:
			if !m.Healthy || !m.Eligible {
				t.Fatalf("%s: promotes %+v", story, m)
			}
			c.members[i].Learner = false
		case Remove:
			if m.Leader {
				t.Fatalf("%s: the leader removes itself", story)
			}
			c.members = slices.Delete(c.members, i, i+1)
			if m.Healthy && m.Eligible && m.Gone == "" {
				c.spares = append(c.spares, Spare{m.Node, m.Name, m.Zone})
			}
		case HandOver:
			for j := range c.members {
				c.members[j].Leader = j == i
			}
		}
		if c.survives() < 0 {
			t.Fatalf("%s: %+v costs the quorum", story, step)
		}
	}
	t.Fatalf("%s: never comes to rest", story)
}

func TestStories(t *testing.T) {
	for story, c := range map[string]struct{ before, voters, learners string }{
		"a second node waits":                   {"a:L b:s", "a", "b"},
		"three vote":                            {"a:L b:s c:s", "a b c", ""},
		"not before both have caught up":        {"a:L b:l c:lud", "a", "b c"},
		"a long copy is not cut short":          {"a:L b:l c:lDa d:s", "a b d", "c"},
		"a fourth node waits":                   {"a:L b:v c:v d:s", "a b c", "d"},
		"five is the most":                      {"a:L b:s c:s d:s e:s f:s g:s", "a b c d e", ""},
		"an abandoned join is cleared":          {"a:L b:luD c:s d:s", "a c d", ""},
		"a reboot changes nothing":              {"a:L b:v c:vd d:l", "a b c", "d"},
		"a spare replaces the dead":             {"a:L b:v c:vD d:l", "a b d", ""},
		"without a spare the dead stay":         {"a:L b:v c:vD", "a b c", ""},
		"the dead do not count towards five":    {"a:L b:v c:vd d:l e:s", "a b c", "d"},
		"five with two dead stay five":          {"a:L b:v c:v d:vD e:vD", "a b c d e", ""},
		"forgetting one of five leaves three":   {"a:L b:v c:v d:v e:vgd", "a b c", "d"},
		"the leader can be forgotten":           {"a:Lg b:l", "b", ""},
		"a drain moves the only vote":           {"a@1:Lm b@2:l", "b", "a"},
		"also after a break midway":             {"a:vm b:L", "b", "a"},
		"or a resume midway":                    {"a:L b:v", "a", "b"},
		"not to a learner that is down":         {"a:Lm b:ld", "a", "b"},
		"nor to one that is drained":            {"a:Lm b:lm", "a", "b"},
		"a drain leaves one of three its vote":  {"a:Lm b:v c:v d:l", "a b c", "d"},
		"a wiped node returns":                  {"a:L b:v c:vgd c:s", "a b c", ""},
		"a death between promotions is undone":  {"a:L b:v c:ld", "a", "b c"},
		"where moves everything":                {"a:Lx b:vx c:vx d:s e:s f:s", "d e f", ""},
		"where that selects nothing":            {"a:Lx b:vx c:vx", "a b c", ""},
		"a third zone gets a vote":              {"a@1:L b@1:v c@2:v d@3:s", "a c d", "b"},
		"the dead go first, to keep the quorum": {"a:L b:vg c:vd", "a", ""},
	} {
		cluster := parse(c.before)
		cluster.settle(t, story)
		voters, learners := strings.Join(cluster.names(false), " "), strings.Join(cluster.names(true), " ")
		if voters != c.voters || learners != c.learners {
			t.Errorf("%s: voters %q and learners %q, want %q and %q", story, voters, learners, c.voters, c.learners)
		}
	}
}

func TestAnyClusterComesToRestWithAQuorum(t *testing.T) {
	kinds := []string{"v", "v", "v", "vd", "vD", "vx", "vg", "vgd", "l", "ld", "lD", "lx", "luD", "s", "s", "s"}
	for seed := range uint64(5000) {
		random := rand.New(rand.NewPCG(seed, 0))
		story := "a@0:" + []string{"L", "L", "Lx", "Lg"}[random.IntN(4)]
		for i := range random.IntN(8) {
			story += fmt.Sprintf(" %c@%d:%s", 'b'+i, random.IntN(3), kinds[random.IntN(len(kinds))])
		}
		c := parse(story)
		if c.survives() < 0 {
			continue
		}
		c.settle(t, story)
		fit := count(c.members, func(m Member) bool { return !m.Learner && m.Healthy && m.Eligible && m.Gone == "" })
		if voters := len(c.names(false)); fit == voters && voters != 1 && voters != 3 && voters != 5 {
			t.Fatalf("%s: rests at %d voters", story, voters)
		}
	}
}
