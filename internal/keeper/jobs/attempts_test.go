package jobs

import (
	"testing"
	"time"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/jobs"
	"drover/internal/lease"
	"drover/internal/runner"
	"drover/internal/runner/guard"
)

func TestAnAttemptStaysUntilItsOutcomeIsRecorded(t *testing.T) {
	run := jobs.Run{JobRun: api.JobRun{Number: 4, Attempt: 1, State: api.RunRunning}, Claim: jobs.Claim{Fence: 9}}
	v := jobs.View{Name: "dump", Job: &config.Job{Timeout: time.Minute}, Era: "a", Record: jobs.Record{Format: 1, Era: "a", Current: run}}
	held := attempts{}
	held.take(v, jobs.Grant{Run: run, Until: time.Hour})
	v.Job = &config.Job{Timeout: time.Second}
	held.take(v, jobs.Grant{Run: run, Until: 2 * time.Hour})
	if w := held[9]; w.Once.Timeout != time.Minute || w.Lease != lease.End(2*time.Hour) || fenceOf(w.Key) != 9 || held.due(v) {
		t.Fatalf("a renewal under another config gives %+v", w)
	}

	run.State = api.RunLost
	v.Record.Current, v.Record.History = jobs.Run{}, []jobs.Run{run}
	held.follow(v)
	if !held[9].Once.Cancelled {
		t.Fatal("an attempt that was given up goes on")
	}
	v.Held = held.outcomes([]runner.Replica{{Key: held[9].Key, Outcome: &guard.Outcome{Reason: "ended"}}})
	held.follow(v)
	if len(held) != 1 {
		t.Fatal("it was dropped before the record had its outcome")
	}
	v.Record.History[0].Claim = jobs.Claim{}
	held.follow(v)
	if len(held) != 0 {
		t.Fatal("it stays")
	}
}

func TestAStartingNodeDoesNotTrustItsOwnClock(t *testing.T) {
	var c clock
	c.add(map[string]jobs.Reading{}, false)
	if _, known := c.now(); known {
		t.Error("the time is known before any other clock has been read")
	}
	truth := jobs.Reading{Shown: time.Now().AddDate(1, 0, 0), Uptime: uptime()}
	c.add(map[string]jobs.Reading{"n2": truth, "n3": truth}, false)
	c.add(map[string]jobs.Reading{"n2": truth}, false) // n3 is down
	if now, known := c.now(); !known || now.Before(truth.Shown) {
		t.Errorf("the time is %s, and the others have %s", now, truth.Shown)
	}
}
