package placement

import (
	"maps"
	"slices"
)

// Settle plays decisions to their end, as if every copy on a node that is up
// became ready or stopped when told to. It has all their steps, and what the
// last one left waiting.
func Settle(state State) Decision {
	all := func(Replica) bool { return true }
	return settle(state, all, all)
}

// settle is Settle in which only the copies that recover become ready. It ends early
// once no copy is left that matters.
func settle(state State, recovers, matters func(Replica) bool) Decision {
	down, homes := map[string]bool{}, map[string]map[int]string{}
	for _, n := range state.Nodes {
		down[n.Name] = n.Down
	}
	state.Services, state.Replicas = slices.Clone(state.Services), slices.Clone(state.Replicas)
	for i, s := range state.Services {
		if s.Data {
			homes[s.Name] = map[int]string{}
			maps.Copy(homes[s.Name], s.Homes)
			state.Services[i].Homes = homes[s.Name]
		}
	}
	var steps []Step
	// Each replica takes a few rounds. The bound keeps a fault in Decide from hanging a command.
	rounds := 10 * (len(state.Replicas) + len(state.Nodes))
	for _, s := range state.Services {
		rounds += 10 * s.Replicas
	}
	for ; ; rounds-- {
		state.Replicas = slices.DeleteFunc(state.Replicas, func(r Replica) bool { return r.Phase == Stopping })
		for i, r := range state.Replicas {
			state.Replicas[i].Lost = down[r.Node]
			if !down[r.Node] && (r.Phase == Ready || (r.Phase == Starting || r.Phase == Unready) && recovers(r)) {
				state.Replicas[i].Phase, state.Replicas[i].Proof = Ready, Proven
				if homes[r.Service] != nil {
					homes[r.Service][r.Index] = r.Node
				}
			}
		}
		d := Decide(state)
		if len(d.Steps) == 0 || rounds == 0 || !slices.ContainsFunc(d.Replicas, matters) {
			d.Steps = append(steps, d.Steps...)
			return d
		}
		state.Replicas, steps = d.Replicas, append(steps, d.Steps...)
	}
}
