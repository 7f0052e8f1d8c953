package placement

// held says why an index gets no copy for now: it might start without its data.
func (t *turn) held(index int) []Refusal {
	if _, housed := t.Homes[index]; !housed {
		return t.Unheard
	}
	return t.Held[index]
}

// disputed gives each node the index, if any, for which both it and another node have data.
func (t *turn) disputed() map[string]int {
	indexes := map[string]int{}
	for index, refusals := range t.Held {
		for _, refusal := range refusals {
			if t.Homes[index] == "" {
				indexes[refusal.Node] = max(index, indexes[refusal.Node])
			}
		}
	}
	return indexes
}
