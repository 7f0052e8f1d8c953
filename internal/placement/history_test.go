package placement

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"path"
	"reflect"
	"slices"
	"strings"
	"testing"

	"drover/internal/config"
)

var histories = flag.Int("histories", 3000, "how many seeded histories to play")

// A world plays a cluster, and judges every step by rules of its own.
type world struct {
	State
	t      *testing.T
	seed   int
	rand   *rand.Rand
	broken string // a version that never becomes ready
	late   string // one that does, and then exits
	steps  []Step
	last   Decision
}

func newWorld(t *testing.T, seed int, nodes, zones int, services ...Service) *world {
	w := &world{t: t, seed: seed, rand: rand.New(rand.NewPCG(uint64(seed), 1)), broken: "broken", late: "late", State: State{Services: services}}
	for i := range nodes {
		w.Nodes = append(w.Nodes, Node{
			Name: fmt.Sprint("n", i+1), Capacity: config.Resources{MilliCPU: 8000},
			Labels: config.Labels{"zone": string(rune('a' + i%zones))},
		})
	}
	return w
}

func (w *world) String() string {
	lines := []string{fmt.Sprint("seed ", w.seed)}
	for _, n := range w.Nodes {
		lines = append(lines, fmt.Sprintf("%+v", n))
	}
	for _, s := range w.Services {
		lines = append(lines, fmt.Sprintf("%+v, good %v", s, s.Good))
	}
	for _, r := range w.Replicas {
		lines = append(lines, fmt.Sprint(r))
	}
	for _, step := range w.steps[max(0, len(w.steps)-6):] {
		lines = append(lines, fmt.Sprint(step))
	}
	return strings.Join(lines, "\n")
}

func (w *world) node(name string) *Node {
	return &w.Nodes[slices.IndexFunc(w.Nodes, func(n Node) bool { return n.Name == name })]
}

func (w *world) service(name string) *Service {
	return &w.Services[slices.IndexFunc(w.Services, func(s Service) bool { return s.Name == name })]
}

func (w *world) group(label, node string) string {
	if label == config.NodeLabel {
		return node
	}
	return w.node(node).Labels[label]
}

func shuns(a, b *Service) bool {
	return a != b && slices.ContainsFunc(a.Conflicts, func(p string) bool { ok, _ := path.Match(p, b.Name); return ok })
}

// broke names the hard rule that r breaks beside the others.
func (w *world) broke(r Replica, others []Replica) string {
	s, n := w.service(r.Service), w.node(r.Node)
	want, cpu, hosts := s.Replicas, r.Resources.MilliCPU, map[string]bool{}
	if s.Everywhere {
		want = len(slices.DeleteFunc(slices.Clone(w.Nodes), func(n Node) bool { return !s.Where.Matches(n.Labels) }))
	}
	beside := func(label string) (count int) {
		for _, o := range others {
			if o.Service == r.Service && w.group(label, o.Node) == w.group(label, r.Node) {
				count++
			}
		}
		return count
	}
	for _, o := range others {
		if (s.Data || s.Exclusive) && o.Name() == r.Name() {
			return "one copy"
		}
		if o.Node != r.Node {
			continue
		}
		cpu, hosts[o.Service] = cpu+o.Resources.MilliCPU, true
		if other := w.service(o.Service); shuns(s, other) || shuns(other, s) {
			return "conflicts"
		} else if len(o.Ports) > 0 && slices.Equal(o.Ports, r.Ports) {
			return "port"
		}
	}
	for label, most := range s.MaxPer {
		if beside(label) >= most {
			return "max_per"
		}
	}
	switch home, has := s.Homes[r.Index]; {
	case n.Down || n.Drained || r.Version == s.Version && n.Unable[s.Name] != "" || r.Version != s.Version && n.UnableGood[s.Name] != "":
		return "closed node"
	case !s.Where.Matches(n.Labels):
		return "where"
	case r.Resources.MilliCPU > 0 && cpu > n.Capacity.MilliCPU:
		return "capacity"
	case s.Majority != "" && beside(s.Majority) >= max(1, (want-1)/2):
		return "majority"
	case slices.ContainsFunc(s.With, func(name string) bool { return !hosts[name] }):
		return "with"
	case has && home != r.Node:
		return "data"
	}
	return ""
}

// tick makes one decision, and then lets each copy get on with some chance.
func (w *world) tick(chance float64) {
	w.t.Helper()
	d := Decide(w.State)
	if len(w.steps)%7 == 0 && !reflect.DeepEqual(d, Decide(w.State)) {
		w.t.Fatal("the same state gave two decisions")
	}
	processes := slices.DeleteFunc(slices.Clone(w.Replicas), func(r Replica) bool { return r.Phase == Reserved || r.Lost })
	for _, step := range d.Steps {
		if step.Reason == "" {
			w.t.Fatalf("no reason for %+v", step)
		}
		if step.Action == Start {
			if rule := w.broke(step.Replica, processes); rule != "" {
				w.t.Fatalf("%+v breaks %q in %s", step, rule, w)
			}
			if fault := w.wrongVersion(step.Replica); fault != "" {
				w.t.Fatalf("%+v %s in %s", step, fault, w)
			}
			processes = append(processes, step.Replica)
		}
		if fault := w.takesDown(step, d); fault != "" {
			w.t.Fatalf("%+v takes %s in %s", step, fault, w)
		}
	}
	w.last, w.steps, w.Replicas = d, append(w.steps, d.Steps...), nil
	for _, r := range d.Replicas {
		if !w.node(r.Node).Down && w.rand.Float64() < chance {
			if r.Phase == Stopping {
				continue
			}
			w.live(&r)
		}
		w.Replicas = append(w.Replicas, r)
	}
}

// live takes a running copy one step further.
func (w *world) live(r *Replica) {
	switch coming := r.Phase == Starting || r.Phase == Unready; {
	case coming && r.Version == w.broken:
		r.Failed = true
	case coming && (r.Version != w.late || !r.Failed):
		if r.Phase == Starting && w.service(r.Service).Good != nil {
			r.Proof = Unproven
		}
		r.Phase, r.Failed = Ready, false
		if w.service(r.Service).Data {
			w.service(r.Service).Homes[r.Index] = r.Node
		}
	case r.Phase != Ready:
	case r.Version == w.late:
		r.Phase, r.Proof, r.Failed = Unready, Unproven, true
	case r.Proof == Unproven:
		r.Proof = Promising
	default:
		r.Proof = Proven
	}
}

// wrongVersion says why a copy should not start in the version that it has.
func (w *world) wrongVersion(r Replica) string {
	s := w.service(r.Service)
	switch {
	case r.Version != s.Version && (s.Good == nil || r.Version != s.Good.Version):
		return "is neither wanted nor good"
	case r.Version == s.Version && s.Good != nil && s.Halted && !s.Data:
		return "spreads a version that has halted"
	}
	return ""
}

// takesDown says what a step takes from its service that no planned step may.
func (w *world) takesDown(step Step, d Decision) string {
	s, n := w.service(step.Service), w.node(step.Node)
	same := func(r Replica) bool {
		return r.Name() == step.Name() && r.Node == step.Node && r.Version == step.Version
	}
	before := w.ready(s.Name)
	if step.Action != Stop && step.Action != Dismiss || !slices.ContainsFunc(before, same) {
		return ""
	}
	// These are asked for: no replicas, a forced drain, and the end of what it must be beside.
	if s.Replicas == 0 && !s.Everywhere || n.Drained && n.Forced || len(s.With) > 0 && !n.Drained {
		return ""
	}
	left, indexes := 0, map[int]bool{}
	for _, r := range d.Replicas {
		if r.Service == s.Name && r.Phase != Stopping && r.Phase != Leaving {
			indexes[r.Index] = true
			if r.Phase == Ready && !w.node(r.Node).Down {
				left++
			}
		}
	}
	onlyCopyChanges := len(indexes) == 1 && indexes[step.Index] && (step.Version != s.Version || s.Exclusive && !s.Data)
	switch {
	case left == 0 && !onlyCopyChanges:
		return "the last ready replica"
	case s.Data && !s.Everywhere && s.Replicas > 2 && left <= s.Replicas/2 && strings.HasSuffix(step.Reason, "is drained"):
		return "the majority"
	}
	return ""
}

// rest plays until nothing changes, and returns the copies that were started.
func (w *world) rest(each ...func()) (started int) {
	w.t.Helper()
	from := len(w.steps)
	for round := 0; ; round++ {
		before := slices.Clone(w.Replicas)
		w.tick([]float64{0.4, 1}[round%2])
		for _, check := range each {
			check()
		}
		if round%2 == 1 && reflect.DeepEqual(before, w.Replicas) && len(w.last.Steps) == 0 {
			return len(slices.DeleteFunc(slices.Clone(w.steps[from:]), func(s Step) bool { return s.Action != Start }))
		} else if round > 600 {
			w.t.Fatalf("it goes in circles in %s", w)
		}
	}
}

func (w *world) setDown(name string, down, lost bool) {
	w.node(name).Down = down
	for i, r := range w.Replicas {
		if r.Node == name {
			w.Replicas[i].Lost = down && lost
		}
	}
}

func (w *world) ready(service string) []Replica {
	return slices.DeleteFunc(slices.Clone(w.Replicas), func(r Replica) bool { return r.Service != service || r.Phase != Ready || w.node(r.Node).Down })
}

// unevenness is the sum of squares at each level of the spread.
func (w *world) unevenness(s *Service, nodes []string) (sums []int) {
	paths := make([]string, len(nodes))
	for _, label := range append(slices.Clone(s.Spread), config.NodeLabel) {
		counts, sum := map[string]int{}, 0
		for i, n := range nodes {
			paths[i] += "/" + w.group(label, n)
			sum += 2*counts[paths[i]] + 1
			counts[paths[i]]++
		}
		sums = append(sums, sum)
	}
	return sums
}

func nodesOf(replicas []Replica) (nodes []string) {
	for _, r := range replicas {
		nodes = append(nodes, r.Node)
	}
	return nodes
}

func (w *world) randomRules(i int) Service {
	one := func(in int) bool { return w.rand.IntN(in) == 0 }
	s := Service{Name: fmt.Sprint("s", i), Replicas: w.rand.IntN(8), Spread: [][]string{nil, {"zone"}, {"zone", "rack"}}[w.rand.IntN(3)]}
	s.Everywhere = one(10)
	if one(5) {
		s.Where = config.Selector{"rack": "0"}
	}
	if one(3) {
		s.MaxPer = map[string]int{[]string{"node", "zone", "rack"}[w.rand.IntN(3)]: 1 + w.rand.IntN(3)}
	}
	if one(5) {
		s.Majority = []string{"node", "zone"}[w.rand.IntN(2)]
	}
	if one(6) {
		s.Conflicts = []string{[]string{"s0", "s[12]", "s*"}[w.rand.IntN(3)]}
	}
	if i > 0 && one(5) {
		s.With = []string{fmt.Sprint("s", w.rand.IntN(i))}
	}
	return s
}

func (w *world) randomShape() Shape {
	shape := Shape{Version: fmt.Sprint("v", w.rand.Uint32()), Resources: config.Resources{MilliCPU: 1000 * w.rand.Int64N(3)}}
	if w.rand.IntN(6) == 0 {
		shape.Ports = []uint16{80}
	}
	return shape
}

func (w *world) disturb() {
	i, n := w.rand.IntN(len(w.Services)), &w.Nodes[w.rand.IntN(len(w.Nodes))]
	s := &w.Services[i]
	switch w.rand.IntN(13) {
	case 0:
		s.Replicas = w.rand.IntN(10)
	case 1, 9:
		if w.rand.IntN(2) == 0 {
			s.Good = new(s.Shape)
		}
		s.Shape, s.Halted = w.randomShape(), false
	case 2:
		rules := w.randomRules(i)
		rules.Shape, rules.Data, rules.Exclusive, rules.Homes, rules.Everywhere = s.Shape, s.Data, s.Exclusive, s.Homes, s.Everywhere
		rules.Good, rules.Halted, rules.Canary = s.Good, s.Halted, s.Canary
		*s = rules
	case 3:
		w.setDown(n.Name, true, w.rand.IntN(3) > 0)
	case 4:
		w.setDown(n.Name, false, false)
		n.Drained, n.Unable, n.Unsteady = false, nil, w.rand.IntN(2) == 0
	case 5:
		n.Drained, n.Forced = true, w.rand.IntN(4) == 0
	case 6:
		n.Unable, n.UnableGood = map[string]string{s.Name: "no such program"}, nil
		if w.rand.IntN(3) == 0 {
			n.Unable, n.UnableGood = nil, n.Unable
		}
	case 7:
		if j := w.rand.IntN(len(w.Replicas) + 1); j < len(w.Replicas) && w.Replicas[j].Phase == Ready {
			w.Replicas[j].Phase = Unready
		}
	case 8:
		w.broken = s.Version
	case 10:
		w.late = s.Version
	case 11:
		s.Halted = s.Good != nil
	case 12:
		if s.Good != nil {
			s.Canary = w.rand.IntN(3)
		}
	}
}

func TestHistoriesBreakNoRuleAndEndEven(t *testing.T) {
	// In the first, a service that could not be updated kept its host from stopping.
	// In the second, an extra copy made way for a replica whose node was down.
	seeds := []int{11939, 3670}
	for seed := range *histories {
		seeds = append(seeds, seed)
	}
	for _, seed := range seeds {
		w := newWorld(t, seed, 2+seed%7, 1+seed%3)
		for i := range w.Nodes {
			w.Nodes[i].Labels["rack"], w.Nodes[i].Capacity.MilliCPU = fmt.Sprint(w.rand.IntN(2)), 2000+1000*w.rand.Int64N(8)
		}
		for i := range 1 + w.rand.IntN(4) {
			s := w.randomRules(i)
			s.Shape, s.Data, s.Exclusive, s.Homes = w.randomShape(), w.rand.IntN(6) == 0, w.rand.IntN(8) == 0, map[int]string{}
			w.Services = append(w.Services, s)
		}
		for range 16 {
			for range w.rand.IntN(5) {
				w.tick(0.6)
			}
			w.disturb()
		}
		if settled := Settle(w.State); len(settled.Steps) > 500 {
			t.Fatalf("settling goes in circles in %s", w)
		}
		w.rest()
		w.broken, w.late = "", ""
		for i := range w.Services {
			w.Services[i].Halted, w.Services[i].Canary = false, 0
		}
		for i := range w.Nodes {
			w.setDown(w.Nodes[i].Name, false, false)
			w.Nodes[i].Unsteady, w.Nodes[i].Unable, w.Nodes[i].UnableGood = false, nil, nil
		}
		w.rest()
		for i := range w.Services {
			if fault := w.judge(&w.Services[i]); fault != "" {
				t.Fatalf("%s: %s in %s\n%+v", w.Services[i].Name, fault, w, w.last.Notes)
			}
		}
	}
}

// judge checks a service at rest: whatever is amiss is explained, no waiting
// replica has a place, and no single move makes it more even.
func (w *world) judge(s *Service) string {
	own, excused := w.ready(s.Name), false
	waiting := slices.DeleteFunc(slices.Clone(w.last.Waiting), func(x Waiting) bool { return x.Service != s.Name })
	noted := func(kind NoteKind) bool {
		return slices.ContainsFunc(w.last.Notes, func(n Note) bool { return n.Service == s.Name && n.Kind == kind })
	}
	// A replica that waits for its guests to leave a drained node is a drain that is refused.
	if slices.ContainsFunc(w.Replicas, func(r Replica) bool { return r.Phase == Leaving && w.node(r.Node).Drained }) {
		return ""
	}
	if !s.Everywhere && len(own)+len(waiting) != s.Replicas {
		return fmt.Sprintf("%d ready and %d waiting", len(own), len(waiting))
	}
	for i, r := range w.Replicas {
		if r.Service != s.Name || r.Phase == Reserved {
			continue
		}
		others := slices.DeleteFunc(slices.Delete(slices.Clone(w.Replicas), i, i+1), func(o Replica) bool { return o.Phase == Reserved })
		rule := w.broke(r, others)
		switch {
		case r.Phase != Ready:
			return r.Name() + " is still " + string(r.Phase)
		case rule != "" && !noted(Misplaced):
			return r.Name() + " breaks " + rule + " without a word"
		case r.Version != s.Version && !noted(Outdated):
			return r.Name() + " is outdated without a word"
		}
		excused = excused || rule != "" || r.Version != s.Version
	}
	reserved := slices.ContainsFunc(w.Replicas, func(r Replica) bool { return r.Phase == Reserved })
	if excused || reserved && len(s.With) > 0 || s.Data || s.Everywhere || s.Majority != "" && len(waiting) > 0 ||
		slices.ContainsFunc(w.Services, func(o Service) bool { return slices.Contains(o.With, s.Name) }) {
		return ""
	}
	for _, n := range w.Nodes {
		extra := Replica{Service: s.Name, Index: -1, Node: n.Name, Shape: s.Shape}
		if len(waiting) > 0 && w.broke(extra, w.Replicas) == "" && !reserved {
			return "a replica waits although it fits on " + n.Name
		}
		for i, r := range own {
			moved := nodesOf(own)
			moved[i] = n.Name
			others := slices.DeleteFunc(slices.Clone(w.Replicas), func(o Replica) bool { return o.Name() == r.Name() })
			if len(waiting) == 0 && w.broke(extra, others) == "" && slices.Compare(w.unevenness(s, moved), w.unevenness(s, nodesOf(own))) < 0 {
				return r.Name() + " would be better on " + n.Name
			}
		}
	}
	return ""
}

// Brute force tries every count of replicas on every node.
func TestSmallCasesMatchBruteForce(t *testing.T) {
	for seed := range 3000 {
		w := newWorld(t, seed, 2+seed%4, 1+seed%3)
		s := Service{Name: "web", Spread: [][]string{nil, {"zone"}, {"zone", "rack"}}[w.rand.IntN(3)]}
		s.Resources.MilliCPU = 1000
		had, room := make([]int, len(w.Nodes)), 0
		for i, n := range w.Nodes {
			size := w.rand.IntN(5)
			n.Labels["rack"], w.Nodes[i].Capacity.MilliCPU, had[i], room = fmt.Sprint(w.rand.IntN(2)), int64(size)*1000, w.rand.IntN(size+1), room+size
			for range had[i] {
				w.Replicas = append(w.Replicas, Replica{Service: "web", Index: len(w.Replicas), Node: n.Name, Phase: Ready, Shape: s.Shape})
			}
		}
		s.Replicas = len(w.Replicas)
		if seed%2 == 0 {
			s.Replicas = w.rand.IntN(room + 1)
		}
		w.Services = []Service{s}
		var best []int // the unevenness, and last the copies to start
		var try func(i int, nodes []string, starts int)
		try = func(i int, nodes []string, starts int) {
			if i == len(w.Nodes) {
				if len(nodes) == s.Replicas {
					if score := append(w.unevenness(&s, nodes), starts); best == nil || slices.Compare(score, best) < 0 {
						best = score
					}
				}
				return
			}
			for count := range int(w.Nodes[i].Capacity.MilliCPU/1000) + 1 {
				try(i+1, slices.Concat(nodes, slices.Repeat([]string{w.Nodes[i].Name}, count)), starts+max(0, count-had[i]))
			}
		}
		try(0, nil, 0)
		started := w.rest()
		if got := append(w.unevenness(&s, nodesOf(w.Replicas)), started); !slices.Equal(got, best) {
			t.Fatalf("seed %d: from %v to %d replicas, unevenness and starts are %v; brute force finds %v\n%+v", seed, had, s.Replicas, got, best, w.State)
		}
	}
}
