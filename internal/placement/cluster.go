package placement

import (
	"cmp"
	"fmt"
	"slices"

	"drover/internal/config"
)

// cluster is a State while it is being decided.
type cluster struct {
	nodes      []*node
	byName     map[string]*node
	services   []*service // each after those that it must be beside
	replicas   []*replica
	groupings  map[string]*grouping
	selections map[string]*selection
	rankings   map[string]*ranking
	decision   Decision
}

type node struct {
	*Node
	id     int32
	copies []*replica
	load   int64 // orders nodes that a service's spread finds equal
}

type service struct {
	*Service
	want       int
	where      *selection
	copies     []*replica
	with       []*service
	changing   bool // a copy is on its way to another place
	tried      bool // a copy has proved the wanted version
	paused     bool // see pauses
	hasGuests  bool // another service must be beside it
	removed    bool
	stranded   []*replica // must leave their node, and have nowhere to go
	comparedTo *service   // the last that rivals was asked about
	rival      bool
}

type replica struct {
	Replica
	service   *service
	node      *node
	successor *replica // the copy that replaces it
	twin      *replica // an extra copy of the wanted version and the one that it runs beside name each other
	canceled  bool
	parked    bool // reserved where its data is, and kept from starting by a rule
}

// A grouping divides the nodes by the value of one label.
type grouping struct {
	of     []int32 // by node
	values []string
}

// A selection is the nodes that a `where` allows.
type selection struct {
	has  []bool
	size int
}

func newCluster(state State) *cluster {
	c := &cluster{
		byName: make(map[string]*node, len(state.Nodes)), groupings: map[string]*grouping{},
		selections: map[string]*selection{}, rankings: map[string]*ranking{},
	}
	for i := range state.Nodes {
		n := &node{Node: &state.Nodes[i], id: int32(i)}
		c.nodes, c.byName[n.Name] = append(c.nodes, n), n
	}
	services, all := map[string]*service{}, []*service{}
	named := func(name string, rules *Service) *service {
		if services[name] == nil {
			s := &service{Service: cmp.Or(rules, &Service{Name: name}), removed: rules == nil}
			s.where, s.want = c.selection(s.Where), s.Replicas
			if s.Everywhere {
				s.want = s.where.size
			}
			services[name], all = s, append(all, s)
		}
		return services[name]
	}
	for i := range state.Services {
		named(state.Services[i].Name, &state.Services[i])
	}
	for _, s := range all {
		for _, name := range s.With {
			host := named(name, nil)
			s.with, host.hasGuests = append(s.with, host), true
		}
	}
	for _, r := range state.Replicas {
		c.add(r, named(r.Service, nil), c.byName[r.Node])
	}
	for _, s := range all {
		s.tried = slices.ContainsFunc(s.copies, (*replica).vouches)
		s.paused = s.pauses()
		s.pair()
	}
	for _, n := range c.nodes {
		n.weigh()
	}
	c.order(all)
	return c
}

// order lets the services with the least choice choose first.
func (c *cluster) order(all []*service) {
	choice := func(s *service) int {
		if s.removed || s.Everywhere {
			return 0
		}
		return s.where.size
	}
	slices.SortStableFunc(all, func(a, b *service) int { return cmp.Compare(choice(a), choice(b)) })
	seen := map[*service]bool{}
	var visit func(*service)
	visit = func(s *service) {
		if !seen[s] {
			seen[s] = true
			for _, host := range s.with {
				visit(host)
			}
			c.services = append(c.services, s)
		}
	}
	for _, s := range all {
		visit(s)
	}
}

func (c *cluster) add(from Replica, s *service, n *node) *replica {
	r := &replica{Replica: from, service: s, node: n}
	c.replicas, s.copies, n.copies = append(c.replicas, r), append(s.copies, r), append(n.copies, r)
	return r
}

// pair finds the moves under way: the newer of two copies replaces the older. While
// there is a good version to fall back on, the wanted one is paired last, and replaces
// another only if the service is not paused.
func (s *service) pair() {
	latest, wanted := map[int]*replica{}, map[int]*replica{}
	for _, r := range s.copies {
		chain := latest
		if s.Good != nil && r.current() {
			chain = wanted
		}
		if r.live() {
			if older := chain[r.Index]; older != nil {
				older.successor = r
			}
			chain[r.Index] = r
		}
	}
	for index, r := range wanted {
		switch other := latest[index]; {
		case other == nil:
		case s.paused:
			r.twin, other.twin = other, r
		default:
			other.successor = r
		}
	}
}

func (c *cluster) grouping(label string) *grouping {
	if c.groupings[label] == nil {
		g, ids := &grouping{of: make([]int32, len(c.nodes))}, map[string]int32{}
		for i, n := range c.nodes {
			value := n.Labels[label]
			if label == config.NodeLabel {
				value = n.Name
			}
			if _, known := ids[value]; !known {
				ids[value], g.values = int32(len(g.values)), append(g.values, value)
			}
			g.of[i] = ids[value]
		}
		c.groupings[label] = g
	}
	return c.groupings[label]
}

func (c *cluster) selection(where config.Selector) *selection {
	key := fmt.Sprintf("%q", where) // in the order of its keys
	if c.selections[key] == nil {
		s := &selection{has: make([]bool, len(c.nodes))}
		for i, n := range c.nodes {
			if s.has[i] = where.Matches(n.Labels); s.has[i] {
				s.size++
			}
		}
		c.selections[key] = s
	}
	return c.selections[key]
}

// weigh sets load: the fuller of cpu and memory, and then the number of copies.
func (n *node) weigh() {
	var used config.Resources
	var count int64
	for _, r := range n.copies {
		if r.planned() {
			used.MilliCPU, used.Memory, count = used.MilliCPU+r.Resources.MilliCPU, used.Memory+r.Resources.Memory, count+1
		}
	}
	share := func(part, whole int64) int64 { return min(1000, part*1000/max(1, whole)) }
	n.load = max(share(used.MilliCPU, n.Capacity.MilliCPU), share(used.Memory, n.Capacity.Memory))<<32 | count
}

// live is a copy that has not been told to go.
func (r *replica) live() bool { return !r.canceled && r.Phase != Leaving && r.Phase != Stopping }

// pinned is a copy that no other node can stand in for.
func (r *replica) pinned() bool { return r.service.Everywhere || r.atHome() }

func (r *replica) atHome() bool { return r.service.Data && r.service.Homes[r.Index] == r.Node }

// planned is a copy whose room on its node is spoken for.
func (r *replica) planned() bool { return r.live() && (!r.Lost || r.pinned()) }

// staying is a copy that counts towards its service's spread.
func (r *replica) staying() bool { return r.planned() && r.successor == nil && !r.extra() }

// extra is a copy of the wanted version that runs beside its replica, and does not stand for it.
func (r *replica) extra() bool { return r.twin != nil && r.current() }

// hosts is a copy that other services can rely on being beside.
func (r *replica) hosts() bool { return r.staying() && !r.parked }

// running is a copy that has, or may have, a process.
func (r *replica) running() bool {
	return !r.canceled && r.Phase != Reserved && (!r.Lost || r.planned())
}

func (r *replica) serving() bool { return r.Phase == Ready && !r.node.Down }
