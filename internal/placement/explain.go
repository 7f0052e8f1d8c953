package placement

import "slices"

func (t *turn) note(n Note) {
	n.Service = t.Name
	t.c.decision.Notes = append(t.c.decision.Notes, n)
}

func (t *turn) explainWait(r *replica, until string) {
	t.note(Note{Kind: Outdated, Node: r.Node, Text: r.Name() + " keeps its old version " + until})
}

func (t *turn) explainOutdated(r *replica, now condition) {
	note := Note{Kind: Outdated, Node: r.Node, Text: r.Name() + " keeps its old version: "}
	nodes := t.c.nodes
	if r.pinned() {
		nodes = []*node{r.node}
	}
	t.without(r, func() { note.Refusals = t.refusals(nodes, r) })
	switch {
	case len(note.Refusals) == len(nodes):
		note.Text += "no node takes the new one"
	case t.keepsMajority(now.ready) && !t.canSpare(r, update, now):
		note.Text, note.Refusals = note.Text+"it would have to stop first, and is the last that is ready", nil
	case !t.keepsMajority(now.ready):
		note.Text, note.Refusals = note.Text+"stopping it would leave no majority ready", nil
	default:
		return // a copy that is stopping is in the way
	}
	t.note(note)
}

// explainSkew names the nodes that would be better for the most crowded replica.
func (t *turn) explainSkew(copies []*replica) {
	r := slices.MaxFunc(copies, func(a, b *replica) int { return t.rank.compare(a.node.id, b.node.id) })
	note := Note{Kind: Uneven, Node: r.Node, Text: r.Name() + " would be better spread on another node than " + r.Node}
	var better []*node
	t.without(r, func() {
		for _, n := range t.c.nodes {
			if t.where.has[n.id] && t.rank.compare(n.id, r.node.id) < 0 {
				better = append(better, n)
			}
		}
		for _, n := range better {
			refusals := t.refusals([]*node{n}, nil)
			if reason := n.Reluctant[t.Name]; reason != "" && refusals == nil {
				refusals = []Refusal{{n.Name, "a replica there would lack a limit: " + reason}}
			}
			note.Refusals = append(note.Refusals, refusals...)
		}
	})
	switch {
	case len(better) == 0:
		return
	case len(note.Refusals) == len(better):
	case r.atHome():
		note.Text += ", but its data is there"
	case r.needed():
		note.Text += ", but another service must be beside it"
	}
	t.note(note)
}
