package scheduler

import (
	"slices"
	"time"

	"drover/internal/notice"
	"drover/internal/placement"
)

const (
	absentAfter = time.Second // a shorter silence is not held against a node
	// A returned node waits firstProbation, doubled for each recent absence.
	firstProbation, longestProbation = 5 * time.Second, 5 * time.Minute
	forgiveAfter                     = 10 * time.Minute

	firstBar, longestBar = 2 * time.Minute, time.Hour
	// mostTried is on how many nodes in a row a copy is tried that has no other to compare with.
	mostTried = 3
)

// judgeNodes keeps count of the nodes that come and go.
func (r *round) judgeNodes() {
	for id := range r.next.Absences {
		if r.member(id).ID == "" {
			delete(r.next.Absences, id)
		}
	}
	for _, m := range r.Members {
		a := r.next.Absences[m.ID]
		back := condition{what: "back", node: m.ID, number: int64(a.Count)}
		switch {
		case !r.Quorum:
		case r.down[m.ID]:
			if r.timers.lasted(condition{what: "down", node: m.ID}, absentAfter) && !a.Down {
				r.next.Absences[m.ID] = Absences{Count: a.Count + 1, Down: true}
			}
		case a.Count == 0:
		case r.timers.lasted(back, forgiveAfter):
			delete(r.next.Absences, m.ID)
		default:
			steady := a.Steady || r.timers.lasted(back, backOff(firstProbation, longestProbation, a.Count))
			r.next.Absences[m.ID] = Absences{Count: a.Count, Steady: steady}
		}
	}
}

// liftBars ends the bars that have run out, and forgets those that have been disproved.
// A copy that recovers during a halt clears its version on every node.
func (r *round) liftBars(running map[string][]Assignment, recovered []Assignment) {
	r.next.Bars = slices.DeleteFunc(r.next.Bars, func(b Bar) bool {
		clears := func(a Assignment) bool {
			return b.covers(a) || a.Service == b.Service && a.Version == b.Version && r.onTrial(a.Key) && r.halts[a.Service] != ""
		}
		disproves := func(a Assignment) bool {
			return b.Lifted && r.halts[a.Service] == "" && b.covers(a) && a.Phase == placement.Ready && a.Proof == placement.Proven
		}
		return !r.mayStart(b.Service, b.Version) || r.member(b.Node).ID == "" ||
			slices.ContainsFunc(recovered, clears) || slices.ContainsFunc(running[b.Service], disproves)
	})
	for i, b := range r.next.Bars {
		since := condition{"barred", b.Node, Key{Service: b.Service, Version: b.Version}, int64(b.Count)}
		r.next.Bars[i].Lifted = b.Lifted || r.timers.lasted(since, backOff(firstBar, longestBar, b.Count))
	}
}

// mayStart reports whether a version is one in which new copies are started.
func (r *round) mayStart(service, version string) bool {
	s, configured := r.services[service]
	return configured && (version == s.Version || version == r.good[service].Version)
}

// raiseBars bars the nodes that may be the cause of a copy's failure.
func (r *round) raiseBars(running map[string][]Assignment) {
	for _, a := range r.next.Assignments {
		if a.Failure == "" || !a.Runs() || r.down[a.ID] || !r.suspects(a, running[a.Service]) {
			continue
		}
		i := slices.IndexFunc(r.next.Bars, func(b Bar) bool { return b.covers(a) })
		if i < 0 {
			i, r.next.Bars = len(r.next.Bars), append(r.next.Bars, Bar{Service: a.Service, Version: a.Version, Node: a.ID, Lifted: true})
		}
		if b := &r.next.Bars[i]; b.Lifted {
			b.Reason, b.Count, b.Lifted = a.replica()+" failed there: "+a.Failure, b.Count+1, false
			r.events.Add(notice.NodeBarred, a.Service, "%s gets no new replica of %s for %s: %s",
				a.Name, a.Service, backOff(firstBar, longestBar, b.Count), a.Failure)
		}
	}
}

// suspects reports whether another node is worth trying for a copy that has failed.
// It is not when all copies fail alike, as they do when something that they need is down.
func (r *round) suspects(failed Assignment, copies []Assignment) bool {
	c, _ := r.copyOf(failed)
	switch {
	case !r.mayStart(failed.Service, failed.Version), r.keepsData(failed):
		return false
	case r.onTrial(failed.Key):
		return true
	case r.services[failed.Service].Everywhere, c.State == stateReady:
		return false
	case c.State == stateFailed:
		return true
	}
	alike := 0
	for _, a := range copies {
		if a.Version != failed.Version {
			continue
		}
		if other, _ := r.copyOf(a); other.State == stateReady && a.Failure == "" && a.Lapses == 0 {
			return true
		}
		alike++
	}
	tried := 1
	for _, b := range r.next.Bars {
		if b.Service == failed.Service && b.Version == failed.Version && !b.Lifted {
			tried++
		}
	}
	return alike == 1 && tried < mostTried
}

func (b Bar) covers(a Assignment) bool {
	return b.Service == a.Service && b.Version == a.Version && b.Node == a.ID
}
