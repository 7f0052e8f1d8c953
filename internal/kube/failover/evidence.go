package failover

import (
	"time"

	"drover/internal/kube"
)

const (
	// A member is down after so many unanswered knocks, as its heartbeats have stopped as well.
	memberMisses, workerMisses = 2, 4
	// leastGrace is how long a machine is down before its pods are replaced.
	leastGrace = 10 * time.Second
	// underWay is how late a report may land that a machine sent before it died.
	underWay = time.Second
	// apiGap is the longest pause in the API's answers that counts as none. An election fits into it.
	apiGap = 6 * time.Second
)

// contact is how this process has fared with reads from a quorum. Silence counts only
// while a kubelet could have been heard.
type contact struct {
	since           time.Time // the start of the present run without a gap
	asked, answered time.Time // the last read
}

func (c contact) after(asked, answered time.Time) contact {
	if answered.Sub(c.answered) > apiGap {
		c.since = answered
	}
	c.asked, c.answered = asked, answered
	return c
}

// lasted is how long something is known to have been so, with the API there all the while.
func (c contact) lasted(since time.Time) time.Duration {
	return min(c.asked.Sub(since), c.asked.Sub(c.since))
}

// evidence is what this process knows of one node. All times are by its own clock.
type evidence struct {
	member bool

	misses                int // knocks in a row
	firstMiss, latestMiss time.Time
	everAnswered          bool

	report      time.Time     // as the kubelet wrote it into its Lease; zero if it has none
	reportEvery time.Duration // how often it does
	// The last report was made between these two. The first is zero for one found at the start.
	reportedAfter, reportedBy time.Time

	mark     kube.Down
	markedBy time.Time
	drained  bool      // so its kubelet may be stopped
	resumed  time.Time // when it was last seen drained
}

func (e *evidence) knocked(at time.Time, answered bool) {
	if answered {
		e.misses, e.everAnswered = 0, true
		return
	}
	if e.misses == 0 {
		e.firstMiss = at
	}
	e.misses, e.latestMiss = e.misses+1, at
}

// read takes a kubelet's Lease. before is the contact up to the read that has found it.
func (e *evidence) read(report time.Time, every time.Duration, before contact, now time.Time) {
	if !report.Equal(e.report) {
		if !e.report.IsZero() {
			e.reportedAfter = before.asked
		}
		e.report, e.reportedBy = report, now
	}
	e.reportEvery = every
}

// marked takes a new mark. Whoever has lifted one has seen a report, perhaps before this judge.
func (e *evidence) marked(mark kube.Down, now time.Time) {
	e.mark, e.markedBy = mark, now
	if mark == kube.NothingDown {
		e.reportedAfter, e.reportedBy = now, now
	}
}

// grace outlasts two reports.
func (e evidence) grace() time.Duration { return max(leastGrace, e.reportEvery*5/2) }

func (e evidence) unreached() bool {
	return e.misses >= workerMisses || e.member && e.misses >= memberMisses
}

// doubted reports whether the knocks speak against the machine. They do not if it never
// answered, or if its kubelet has reported since: then only the way from here is closed.
func (e evidence) doubted() bool {
	return e.misses > 0 && (e.member || e.everAnswered) && !e.reportedAfter.After(e.firstMiss.Add(underWay))
}

func (e evidence) mute(api contact) bool {
	return e.inServiceFor(api, e.reportedBy) >= 2*e.grace()
}

// inServiceFor is contact.lasted, for a node that was not drained meanwhile.
func (e evidence) inServiceFor(api contact, since time.Time) time.Duration {
	return min(api.lasted(since), api.lasted(e.resumed))
}

func (e *evidence) drain(drained bool, now time.Time) {
	if e.drained = drained; drained {
		e.resumed = now
	}
}

// setting is what holds for all nodes.
type setting struct {
	api contact
	// outnumbered: this node hears no majority of the members, and may be the one that is cut off.
	outnumbered bool
	// wary: most nodes are silent, or just were. That is more likely the network, and there is nowhere to go.
	wary bool
}

// mostAreSilent leaves out the nodes that were given up earlier.
func mostAreSilent(nodes []evidence, api contact) bool {
	var counted, silent int
	for _, e := range nodes {
		if e.mark != kube.NothingDown || e.report.IsZero() || e.drained {
			continue
		}
		counted++
		if e.doubted() || e.mute(api) {
			silent++
		}
	}
	return 2*silent > counted
}

// verdict is the mark that the node should have. Only its kubelet's report takes one away,
// since a machine that answers again may have been rebooted, and run nothing.
func (e evidence) verdict(s setting) kube.Down {
	silent, mute := e.doubted() && e.unreached(), e.mute(s.api)
	// This node is not the one cut off if it has reached a quorum in the midst of the silence.
	proven := !s.outnumbered || s.api.asked.After(e.firstMiss) && e.latestMiss.After(s.api.answered)
	switch {
	case e.reportedAfter.After(e.markedBy) && !silent && !mute:
		return kube.NothingDown
	case s.wary, e.report.IsZero():
		return e.mark
	case silent && proven, mute && e.unreached():
		return kube.DownMachine
	case mute && e.mark == kube.NothingDown:
		return kube.DownKubelet
	}
	return e.mark
}

// givenUp reports whether the node's pods are to be replaced. A machine that answers again
// has longer for its kubelet to report.
func (e evidence) givenUp(s setting) bool {
	wait := e.grace()
	if !e.unreached() {
		wait *= 3
	}
	return e.mark == kube.DownMachine && e.verdict(s) == e.mark && !s.wary && e.inServiceFor(s.api, e.markedBy) >= wait
}
