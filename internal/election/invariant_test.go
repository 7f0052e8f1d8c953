package election_test

import (
	"fmt"
	"maps"
	"slices"

	"drover/internal/election"
)

// holders lists the running nodes whose kernel answers for an address.
func (w *world) holders(key election.Key) (holders []*node) {
	for _, n := range w.nodes {
		if n.running() && n.answers(key) {
			holders = append(holders, n)
		}
	}
	return holders
}

func (n *node) String() string {
	if n == nil {
		return "nobody"
	}
	return n.name
}

// heldByOne checks that an address has one holder, which the clients know.
func (w *world) heldByOne(key election.Key) error {
	holders := w.holders(key)
	if len(holders) != 1 {
		return fmt.Errorf("%s has %d holders: %v", w.name(key), len(holders), holders)
	}
	for _, cache := range w.caches {
		if cache[key] != holders[0] {
			return fmt.Errorf("%v holds %s, but clients point at %v", holders[0], w.name(key), cache[key])
		}
	}
	return nil
}

// settled checks that each address that can be held is held by one.
func (w *world) settled() error {
	for _, key := range w.keys {
		if slices.ContainsFunc(w.nodes, func(n *node) bool { return n.running() && n.local[key].Fitness != election.Ineligible }) {
			if err := w.heldByOne(key); err != nil {
				return err
			}
		} else if holders := w.holders(key); len(holders) > 0 {
			return fmt.Errorf("%s is held by the ineligible %v", w.name(key), holders)
		}
	}
	return nil
}

func (w *world) neverTwo() error {
	for _, key := range w.keys {
		if holders := w.holders(key); len(holders) > 1 {
			return fmt.Errorf("%s has two holders: %v", w.name(key), holders)
		}
	}
	return nil
}

// served checks that clients point at a node that has the address and can be
// reached: its holder, or a former one that passes their packets on.
func (w *world) served() error {
	for _, key := range w.keys {
		n := w.caches[0][key]
		inCharge := slices.ContainsFunc(w.nodes, func(n *node) bool { return n.kernel[key].InCharge() })
		if n == nil || n.kernel[key] == election.Standby || n.deaf || n.mute || n.firewalled || !inCharge {
			return fmt.Errorf("%s is not served: clients point at %v", w.name(key), n)
		}
	}
	return nil
}

// unmoved returns a check that clients point where they do now.
func (w *world) unmoved() func() error {
	before := maps.Clone(w.caches[0])
	return func() error {
		for _, key := range w.keys {
			if n := w.caches[0][key]; n != before[key] || !n.answers(key) {
				return fmt.Errorf("%s has moved from %v; clients point at %v", w.name(key), before[key], n)
			}
		}
		return nil
	}
}

// loads is how many addresses each running node holds, most first.
func (w *world) loads() (loads []int) {
	for _, n := range w.nodes {
		if n.running() {
			loads = append(loads, len(slices.DeleteFunc(slices.Clone(w.keys), func(k election.Key) bool { return !n.answers(k) })))
		}
	}
	slices.Sort(loads)
	slices.Reverse(loads)
	return loads
}

func (w *world) even() error {
	most := 1
	if len(w.nodes) >= 8 { // a dead node's addresses go to its neighbours
		most = 2 + 2*(len(w.keys)/len(w.nodes))
	}
	if loads := w.loads(); loads[0]-loads[len(loads)-1] > most {
		return fmt.Errorf("addresses are spread unevenly: %v", loads)
	}
	return nil
}

// fittest checks that no node is fitter for an address than its holder.
func (w *world) fittest() error {
	for _, key := range w.keys {
		for _, holder := range w.holders(key) {
			for _, n := range w.nodes {
				if n.running() && n.local[key].Fitness > holder.local[key].Fitness {
					return fmt.Errorf("%v holds %s, though %v is fitter", holder, w.name(key), n)
				}
			}
		}
	}
	return nil
}

func all(checks ...func() error) func() error {
	return func() error {
		for _, check := range checks {
			if err := check(); err != nil {
				return err
			}
		}
		return nil
	}
}
