package placement

import "slices"

// A new version goes out in two stages. First the service is paused: it stays in its
// last good version, and the new one runs in extra copies beside it, or in place of
// a few good ones where no extra copy is legal. Once a copy has proved itself the rest
// follow, one at a time. A halt or a canary pauses the service again.

// pauses reports whether whatever the service needs is to start in the good version.
func (s *service) pauses() bool {
	if s.Good == nil {
		return false
	}
	old := map[int]bool{}
	for _, r := range s.copies {
		if r.live() && !r.current() && !r.node.Down {
			old[r.Index] = true
		}
	}
	fallsBack := func(r *replica) bool { return r.live() && r.current() && old[r.Index] && (r.Failed || r.node.Drained) }
	return s.Halted || s.Canary > 0 || !s.tried && len(old) > 0 || slices.ContainsFunc(s.copies, fallsBack)
}

// vouches reports whether the copy shows that the wanted version works.
func (r *replica) vouches() bool {
	return r.current() && r.Proof == Proven && !r.Failed && !r.Lost && (r.Phase == Ready || r.Phase == Unready)
}

// accepted reports whether a new copy has been ready for long enough that a rollout may go on.
func (r *replica) accepted() bool {
	return r.serving() && (r.Proof == Proven || r.Proof == Promising && r.service.tried)
}

func (r *replica) current() bool { return r.Version == r.service.Version }

func (r *replica) good() bool { return r.service.Good != nil && r.Version == r.service.Good.Version }

// unable says why a node cannot start a version of the service.
func (s *service) unable(n *node, version string) string {
	switch {
	case version == s.Version:
		return n.Unable[s.Name]
	case s.Good != nil && version == s.Good.Version:
		return n.UnableGood[s.Name]
	}
	return ""
}

func (r *replica) unable() string { return r.service.unable(r.node, r.Version) }

// choices lists the versions in which a replica may start, the best first.
func (s *service) choices() []Shape {
	switch {
	case s.paused:
		return []Shape{*s.Good}
	case s.Good == nil || s.Data:
		return []Shape{s.Shape}
	}
	return []Shape{s.Shape, *s.Good}
}

// choiceFor is the version of the next copy of r's replica on r's node. Data that a
// newer program may have changed is never given back to an older one.
func (s *service) choiceFor(r *replica) Shape {
	if s.Good == nil || r.atHome() && !r.good() {
		return s.Shape
	}
	onTrial := r.current() && !s.Halted
	if s.paused && !onTrial || s.unable(r.node, s.Version) != "" {
		return *s.Good
	}
	return s.Shape
}

// as runs do with another version for the copies that it places.
func (t *turn) as(shape Shape, do func()) {
	was := t.aim
	t.aimAt(shape)
	do()
	t.aimAt(was)
}

func (t *turn) aimAt(shape Shape) {
	// A node that has dropped out for one version may take another.
	t.rank.played = t.rank.played && shape.Version == t.aim.Version
	t.aim = shape
}

// tendExtras stops the extra copies that have no use, or are in the way.
func (t *turn) tendExtras() {
	room := max(1, t.Canary)
	for _, r := range t.copies {
		if !r.extra() || !r.live() {
			continue
		}
		reason := t.unwanted(r)
		if reason == "" && room == 0 {
			reason = "the service has enough copies of its new version"
		}
		ready := t.readyReplicas()
		switch {
		case reason == "":
			room--
		case !r.serving(), r.node.forced(), ready > 0 && (r.twin.Phase != Starting || r.twin.Failed):
			t.stop(r, reason)
		}
	}
}

func (t *turn) unwanted(extra *replica) string {
	if extra.Lost {
		return extra.Node + " is down"
	}
	if why := t.misplaced(extra); why != nil {
		return why()
	}
	// During a halt it stays, to show whether the version recovers.
	if why := extra.unable(); why != "" && !t.Halted {
		return why
	}
	blocked := func(r *replica) bool {
		return r.live() && r.Phase == Reserved && !r.node.Down && !r.node.Drained && t.blocked(r) != nil
	}
	if slices.ContainsFunc(t.copies, blocked) {
		return "a replica needs its room"
	}
	return ""
}

// rescue gives a new copy to a replica that fails where it is, or in the version that it has.
func (t *turn) rescue(r *replica) (moved bool) {
	reason := t.trouble(r)
	if reason == "" || t.succeeds(r) {
		return false
	}
	for _, shape := range t.choices() {
		t.as(shape, func() {
			p := update
			if shape.Version == r.Version {
				p = evict
			}
			m, found := t.findMove(r, p)
			if found && (!r.serving() || m.surge) {
				t.carryOut(m, reason)
				moved = true
			}
		})
		if moved {
			break
		}
	}
	return moved
}

func (t *turn) trouble(r *replica) string {
	switch why := r.unable(); {
	case r.atHome():
	case t.paused && t.Halted && r.current() && r.Failed:
		return "the new version fails, and this is the last good one"
	case why != "" && !r.serving():
		return r.Node + " cannot run it: " + why
	case t.paused && !r.current() && !r.good() && !r.serving():
		return "it replaces a version that is not ready, and no longer wanted"
	}
	return ""
}

// try starts another copy of the new version of a service that is paused, if one is
// due. It reports whether there are enough.
func (t *turn) try(outdated []*replica, now condition) (enough bool) {
	need, waits := max(1, min(t.Canary, t.want)), now.sick
	for _, r := range t.copies {
		// One with data counts even while it is away, so that no other's data is put at risk.
		if r.live() && r.current() && (r.atHome() || !r.Lost && (r.Phase != Reserved || !r.node.Drained)) {
			need, waits = need-1, waits || !r.serving()
		}
	}
	if need <= 0 || waits {
		return need <= 0
	}
	t.renewInWanted(outdated, now)
	return false
}

// mends reports whether only the wanted version serves, so that waiting for its proof
// would protect nothing. It would still protect data.
func (s *service) mends() bool {
	serves := func(r *replica) bool { return r.live() && r.serving() }
	return !s.Halted && s.Canary == 0 && !s.Data && slices.ContainsFunc(s.copies, serves) &&
		!slices.ContainsFunc(s.copies, func(r *replica) bool { return serves(r) && (!r.current() || r.Failed) })
}

// renewInWanted is renew for a service that may be paused.
func (t *turn) renewInWanted(outdated []*replica, now condition) {
	outdated = slices.DeleteFunc(slices.Clone(outdated), func(r *replica) bool { return r.twin != nil })
	t.as(t.Shape, func() { t.renew(outdated, now) })
}

// renew begins to replace an outdated copy, or explains why it cannot.
func (t *turn) renew(outdated []*replica, now condition) {
	if m, ok := t.bestMove(outdated, update, now); ok {
		t.carryOut(m, "the service has a new version")
	} else if len(outdated) > 0 {
		t.explainOutdated(outdated[0], now)
	}
}
