package failover

import (
	"testing"
	"time"

	"drover/internal/kube"
)

// span is a part of a story, in seconds. An end of 0 is never.
type span struct{ from, to float64 }

func (s span) has(at float64) bool { return s.from > 0 && at >= s.from && (s.to == 0 || at < s.to) }

// story is what happens to one node of several, as one judge sees it.
type story struct {
	worker             bool
	unreached, noWord  span // no knock is answered; the kubelet does not report
	noAPI, outnumbered span
	drained            span
}

// outcome is when each thing first happened; 0 is never.
type outcome struct{ machine, kubelet, givenUp, lifted float64 }

func (s story) play() (o outcome) {
	start := time.Unix(1_000_000, 0)
	e := evidence{member: !s.worker}
	var api contact
	var report time.Time
	first := func(when *float64, at float64, happens bool) {
		if happens && *when == 0 {
			*when = at
		}
	}
	for step := range 4 * 120 {
		at, now := float64(step)/4, start.Add(time.Duration(step)*knockEvery)
		e.drain(s.drained.has(at), now)
		e.knocked(now, !s.unreached.has(at))
		if step%16 == 0 && !s.noWord.has(at) && !s.noAPI.has(at) {
			report = now
		}
		if step%4 == 0 && !s.noAPI.has(at) {
			e.read(report, 4*time.Second, api, now)
			api = api.after(now, now)
		}
		set := setting{api: api, outnumbered: s.outnumbered.has(at)}
		verdict := e.verdict(set)
		// A judge that is cut off must not even try to write.
		first(&o.machine, at, verdict == kube.DownMachine)
		first(&o.kubelet, at, verdict == kube.DownKubelet)
		first(&o.lifted, at, verdict == kube.NothingDown && e.mark != kube.NothingDown)
		first(&o.givenUp, at, e.givenUp(set))
		if verdict != e.mark && !s.noAPI.has(at) {
			e.marked(verdict, now)
		}
	}
	return o
}

func TestVerdicts(t *testing.T) {
	from21 := span{from: 21}
	for name, c := range map[string]struct {
		story
		want outcome
	}{
		"a member dies":                {story{unreached: from21, noWord: from21}, outcome{machine: 21.25, givenUp: 32}},
		"a worker dies":                {story{worker: true, unreached: from21, noWord: from21}, outcome{machine: 21.75, givenUp: 32}},
		"a few knocks are lost":        {story{worker: true, unreached: span{21, 21.6}}, outcome{}},
		"it is away for a moment":      {story{unreached: span{21, 25}, noWord: span{21, 25}}, outcome{machine: 21.25, lifted: 28}},
		"only the judge cannot reach":  {story{unreached: from21}, outcome{machine: 21.25, lifted: 24}},
		"it dies after that":           {story{unreached: from21, noWord: span{from: 41}}, outcome{machine: 21.25, lifted: 24, givenUp: 70}},
		"its kubelet restarts":         {story{noWord: span{21, 35}}, outcome{}},
		"its kubelet stops":            {story{noWord: from21}, outcome{kubelet: 40}},
		"a drain stops its kubelet":    {story{noWord: span{21, 90}, drained: span{20, 80}}, outcome{}},
		"it reboots while drained":     {story{unreached: span{30, 70}, noWord: span{21, 90}, drained: span{20, 80}}, outcome{machine: 30.25, lifted: 92}},
		"it reboots, and runs nothing": {story{unreached: span{21, 25}, noWord: from21}, outcome{machine: 21.25, givenUp: 52}},
		"the control plane is away":    {story{noAPI: span{21, 90}}, outcome{}},
		"the judge is cut off":         {story{unreached: span{21, 90}, noAPI: span{21, 90}, outnumbered: span{21, 90}}, outcome{}},
		"one of two members dies":      {story{unreached: from21, noWord: from21, outnumbered: from21}, outcome{machine: 22.25, givenUp: 33}},
		"it dies, and then the quorum": {story{unreached: from21, noWord: from21, noAPI: span{25, 60}}, outcome{machine: 21.25, givenUp: 70}},
		"it dies as the store elects":  {story{unreached: from21, noWord: from21, noAPI: span{21, 23}}, outcome{machine: 21.25, givenUp: 33}},
	} {
		if got := c.play(); got != c.want {
			t.Errorf("%s: %+v, want %+v", name, got, c.want)
		}
	}
}

func TestAWorkerThatNeverAnsweredIsJudgedByItsReports(t *testing.T) {
	now := time.Unix(1_000_000, 0)
	e := evidence{report: now, reportedBy: now}
	for range 10 {
		e.knocked(now, false)
	}
	at := func(d time.Duration) setting { return setting{api: contact{since: now, asked: now.Add(d)}} }
	if early, late := e.verdict(at(2*leastGrace-1)), e.verdict(at(2*leastGrace)); early != kube.NothingDown || late != kube.DownMachine {
		t.Errorf("the verdicts are %q and then %q", early, late)
	}
}

func TestNothingIsDoneWhileMostAreSilent(t *testing.T) {
	now := time.Unix(1_000_000, 0)
	api := contact{since: now, asked: now}
	up := evidence{member: true, report: now, reportedBy: now}
	silent := up
	silent.misses, silent.firstMiss = 9, now
	old := silent
	old.mark = kube.DownMachine
	for _, c := range []struct {
		nodes []evidence
		want  bool
	}{
		{[]evidence{silent}, true}, {[]evidence{up, silent}, false}, {[]evidence{up, silent, silent}, true}, {[]evidence{up, old, old, silent}, false},
	} {
		if got := mostAreSilent(c.nodes, api); got != c.want {
			t.Errorf("of %d nodes: %t", len(c.nodes), got)
		}
	}
	wary := setting{api: contact{since: now, asked: now.Add(time.Hour)}, wary: true}
	if silent.verdict(wary) != kube.NothingDown || old.givenUp(wary) {
		t.Error("a wary judge acts")
	}
}
