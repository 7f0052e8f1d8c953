package scheduler

import (
	"cmp"
	"fmt"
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
	crashLoop            = 3 // restarts without ever having been ready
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

// failure says why a copy that has never been ready is not expected to become so.
func (r *round) failure(a Assignment) string {
	if a.Phase != placement.Starting || r.down[a.ID] {
		return ""
	}
	c, _ := r.copyOf(a)
	timeout := r.services[a.Service].ReadyTimeout
	switch late := r.timers.lasted(condition{"starting", a.ID, a.Key, a.Serial}, timeout); {
	case c.State == stateFailed:
		return cmp.Or(c.Reason, "it cannot be started")
	case c.Restarts >= crashLoop:
		return "it keeps exiting"
	case late:
		return fmt.Sprintf("it was not ready within %s", timeout)
	}
	return ""
}

// judgeFailures bars the nodes that fail at what is not the service's own fault.
func (r *round) judgeFailures() {
	proven, rolling := map[string]bool{}, map[string]bool{}
	for _, a := range r.next.Assignments {
		current := a.Version == r.services[a.Service].Version
		proven[a.Service] = proven[a.Service] || current && a.Phase == placement.Ready
		rolling[a.Service] = rolling[a.Service] || !current && a.Runs()
	}
	r.next.Bars = slices.DeleteFunc(r.next.Bars, func(b Bar) bool {
		return b.Version != r.services[b.Service].Version || r.member(b.Node).ID == "" ||
			b.Lifted && slices.ContainsFunc(r.next.Assignments, func(a Assignment) bool { return b.covers(a) && a.Phase == placement.Ready })
	})
	for i, b := range r.next.Bars {
		since := condition{"barred", b.Node, Key{Service: b.Service}, int64(b.Count)}
		r.next.Bars[i].Lifted = b.Lifted || r.timers.lasted(since, backOff(firstBar, longestBar, b.Count))
	}
	for _, a := range r.next.Assignments {
		c, _ := r.copyOf(a)
		why := r.failure(a)
		// A new version that is ready nowhere halts its rollout instead of trying every node.
		if why == "" || a.Version != r.services[a.Service].Version || !proven[a.Service] && (rolling[a.Service] || c.State != stateFailed) {
			continue
		}
		i := slices.IndexFunc(r.next.Bars, func(b Bar) bool { return b.covers(a) })
		if i < 0 {
			i, r.next.Bars = len(r.next.Bars), append(r.next.Bars, Bar{Service: a.Service, Version: a.Version, Node: a.ID, Lifted: true})
		}
		if b := &r.next.Bars[i]; b.Lifted {
			b.Reason, b.Count, b.Lifted = a.replica()+" failed there: "+why, b.Count+1, false
			r.events.Add(notice.NodeBarred, a.Service, "%s gets no new replica of %s for %s: %s", a.Name, a.Service, backOff(firstBar, longestBar, b.Count), why)
		}
	}
}

func (b Bar) covers(a Assignment) bool {
	return b.Service == a.Service && b.Version == a.Version && b.Node == a.ID
}
