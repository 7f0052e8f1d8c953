package health

// threshold turns single results into a verdict that one odd result does not
// change.
type threshold struct {
	rise, fall int
	current    Result // zero before the first result
	last       Result

	// How many results in a row were of each sort.
	up, notUp, reached, unreached, silent, identical int
}

// add takes the next result and reports whether the verdict changed.
func (t *threshold) add(r Result) bool {
	extend(&t.up, r.State == Up)
	extend(&t.notUp, r.State != Up)
	extend(&t.reached, r.State != Unreachable)
	extend(&t.unreached, r.State == Unreachable)
	extend(&t.silent, r.Silent)
	if r != t.last {
		t.last, t.identical = r, 0
	}
	t.identical++

	if t.current.State != "" {
		// Silence costs the target its connections, so it needs a full count
		// of its own.
		r.Silent = r.Silent && (t.silent >= t.fall || t.current.Silent)
		if r == t.current || !t.convinced(r) {
			return false
		}
	}
	t.current = r
	return true
}

func (t *threshold) convinced(r Result) bool {
	switch was := t.current; {
	case r.State == was.State:
		return (r.Silent && !was.Silent) || t.identical >= t.fall
	case r.State == Up:
		return t.up >= t.rise
	case was.State == Up:
		return t.notUp >= t.fall
	case r.State == Unreachable:
		return t.unreached >= t.fall
	default:
		return t.reached >= t.rise
	}
}

func extend(run *int, continues bool) {
	if continues {
		*run++
	} else {
		*run = 0
	}
}
