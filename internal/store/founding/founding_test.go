package founding

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

// sim runs nodes that see arbitrarily old news of each other.
type sim struct {
	*rand.Rand
	rule    Rule
	nodes   []Node
	past    [][]Node // of each node
	founded []Cluster
}

func newSim(seed uint64, machines int, rule Rule) *sim {
	s := &sim{Rand: rand.New(rand.NewPCG(seed, 1)), rule: rule, past: make([][]Node, machines)}
	for i := range machines {
		s.nodes = append(s.nodes, Node{ID: fmt.Sprint(s.Uint32()), Seeds: []string{fmt.Sprint("n", i)}, Eligible: true})
		s.past[i] = []Node{s.nodes[i]}
	}
	return s
}

func (s *sim) step(i int, hostile bool) {
	var others []Node
	for j, past := range s.past {
		switch {
		case j == i || (hostile && s.IntN(8) == 0):
		case hostile:
			others = append(others, past[s.IntN(len(past))])
		default:
			others = append(others, s.nodes[j])
		}
	}
	if hostile && s.IntN(10) == 0 { // the configs differ, and change
		s.nodes[i].Eligible = !s.nodes[i].Eligible
	}
	next := Decide(s.nodes[i], others, s.rule, fmt.Sprint(s.Uint64()))
	if next.Found {
		s.founded = append(s.founded, next.Cluster)
	}
	s.nodes[i].Standing = next.Standing
	if len(s.past[i]) < 3 || hostile == (s.IntN(2) == 0) {
		s.past[i] = append(s.past[i], s.nodes[i])
	} else {
		s.past[i] = append(s.past[i][1:], s.nodes[i])
	}
}

func TestExactlyOneClusterIsFounded(t *testing.T) {
	for name, c := range map[string]struct {
		machines int
		rule     Rule
	}{
		"a list":               {3, Rule{Seeds: []string{"n0", "n1", "n2"}}},
		"a list, and unlisted": {5, Rule{Seeds: []string{"n3", "n4"}}},
		"a count":              {5, Rule{Count: 5}},
	} {
		for seed := range uint64(200) {
			s := newSim(seed, c.machines, c.rule)
			for range s.IntN(300) {
				s.step(s.IntN(c.machines), true)
			}
			for i := range 10 * c.machines {
				s.step(i%c.machines, false)
			}
			if len(s.founded) != 1 {
				t.Fatalf("%s, seed %d: founded %v", name, seed, s.founded)
			}
			for _, node := range s.nodes {
				if node.Cluster != s.founded[0] {
					t.Fatalf("%s, seed %d: a node is in %v", name, seed, node.Cluster)
				}
			}
		}
	}
}

// Fewer than twice the count cannot form two sets without a node in common.
func TestOverlappingCountsFoundAtMostOne(t *testing.T) {
	foundings := 0
	for seed := range uint64(200) {
		s := newSim(seed, 4, Rule{Count: 3})
		for range 400 {
			s.step(s.IntN(4), true)
		}
		foundings += len(s.founded)
		if len(s.founded) > 1 {
			t.Fatalf("seed %d: founded %v", seed, s.founded)
		}
	}
	if foundings == 0 {
		t.Fatal("no run founded anything, so none could have founded two")
	}
}

func TestDecide(t *testing.T) {
	in := func(id string, generation int64) Node {
		return Node{ID: "x", Standing: Standing{Cluster: Cluster{ID: id, Generation: generation}}}
	}
	blank := Node{ID: "a", Seeds: []string{"n1"}}
	for name, c := range map[string]struct {
		self   Node
		others []Node
		rule   Rule
		want   Cluster
		reason string
	}{
		"a founder is missing":        {blank, nil, Rule{Seeds: []string{"n1", "n2"}}, Cluster{}, "waits for n2"},
		"more than the count":         {blank, []Node{{ID: "b"}}, Rule{Count: 1}, Cluster{}, "exactly 1"},
		"a silent node may have data": {blank, []Node{{Name: "w", Silent: true}}, Rule{Seeds: []string{"n1"}}, Cluster{}, "whether w has"},
		"blanks join a survivor":      {blank, []Node{{ID: "b"}, in("c", 1)}, Rule{Count: 3}, Cluster{"c", 1, ""}, ""},
		"two clusters":                {blank, []Node{in("c", 1), in("d", 1)}, Rule{Count: 3}, Cluster{}, "two different"},
		"a later generation wins":     {in("c", 1), []Node{in("c", 3), in("c", 2)}, Rule{}, Cluster{"c", 3, ""}, ""},
		"another cluster never wins":  {in("c", 1), []Node{in("d", 9)}, Rule{}, Cluster{"c", 1, ""}, ""},
	} {
		if got := Decide(c.self, c.others, c.rule, "new"); got.Cluster != c.want || got.Found || !strings.Contains(got.Reason, c.reason) {
			t.Errorf("%s: %+v", name, got)
		}
	}
}
