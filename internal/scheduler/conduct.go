package scheduler

import (
	"cmp"
	"fmt"
	"time"

	"drover/internal/placement"
)

const (
	crashLoop = 3 // exits, with no spell of health between them
	// promiseShare is the part of min_ready that is asked of a copy whose version has been tried.
	promiseShare = 6
	// mostLapses bounds how often the time that a copy must stay ready doubles.
	mostLapses = 4
	// hiccup is how long a copy that has been ready may fail its check, or to start, before that counts.
	hiccup = 10 * time.Second
)

// Conduct is how a copy has behaved. The zero value is a copy that is trusted.
type Conduct struct {
	Proof placement.Proof `json:"proof,omitempty"`
	// Exits is its node's last count, and Lapses those of them that came after it had been ready.
	Exits  int `json:"exits,omitempty"`
	Lapses int `json:"lapses,omitempty"`
	// Failure says why it is given up on. Only staying ready undoes that.
	Failure string `json:"failure,omitempty"`
}

// judgeCopies brings each copy's Conduct up to date, and returns those that have recovered from a failure.
func (r *round) judgeCopies() (recovered []Assignment) {
	for i := range r.next.Assignments {
		a := &r.next.Assignments[i]
		if !a.Runs() || r.down[a.ID] || !r.Quorum {
			continue
		}
		c, reported := r.copyOf(*a)
		failed := a.Failure != ""
		if reported {
			r.countExits(a, c)
		}
		if c.State == stateReady {
			r.credit(a, c)
		}
		if failed && a.Failure == "" {
			recovered = append(recovered, *a)
		}
		a.Failure = cmp.Or(a.Failure, r.failure(*a, c))
		if a.Failure != "" {
			a.Proof = placement.Unproven
		}
	}
	return recovered
}

func (r *round) countExits(a *Assignment, c Copy) {
	exits := c.Restarts
	if c.State == stateRestarting {
		exits++
	}
	switch {
	case a.Phase == placement.Starting && c.State != stateReady:
		return
	case a.Phase == placement.Starting:
		a.Phase = placement.Ready
		if !r.onTrial(a.Key) {
			a.Failure = ""
		}
	case exits > a.Exits:
		a.Proof, a.Lapses = placement.Unproven, min(a.Lapses+1, mostLapses)
	case c.State == stateNotReady && r.onTrial(a.Key):
		a.Proof = placement.Unproven
	}
	a.Exits = exits
}

// credit raises the proof of a ready copy by how long it has been so without a break.
func (r *round) credit(a *Assignment, c Copy) {
	if a.Proof == placement.Proven {
		return
	}
	spell := condition{fmt.Sprint("ready after ", c.Restarts), a.ID, a.Key, c.Since.UnixNano()}
	switch {
	case r.timers.lasted(spell, r.probation(*a)):
		a.Proof, a.Failure = placement.Proven, ""
		if a.Version == r.good[a.Service].Version {
			a.Lapses = 0
		}
	case r.onTrial(a.Key) && a.Lapses == 0 && a.Failure == "":
		if r.timers.lasted(spell, r.services[a.Service].MinReady/promiseShare) {
			a.Proof = placement.Promising
		}
	}
}

// probation is how long a copy must stay ready. Each lapse of a version that is not
// known to be good doubles it, so that it comes to outlast a crash that recurs.
func (r *round) probation(a Assignment) time.Duration {
	minReady := r.services[a.Service].MinReady
	switch {
	case a.Version != r.good[a.Service].Version:
		return minReady << a.Lapses
	case a.Lapses == 0:
		return minReady / promiseShare
	}
	return minReady
}

// failure says why a copy is not expected to become ready, or to stay so.
func (r *round) failure(a Assignment, c Copy) string {
	timeout, trial := r.services[a.Service].ReadyTimeout, r.onTrial(a.Key)
	lasted := func(what string, d time.Duration, holds bool) bool {
		return r.lasted(condition{what, a.ID, a.Key, a.Serial}, d, holds)
	}
	starting, doubted := a.Phase == placement.Starting, a.Proof != placement.Proven
	late := lasted("not ready", timeout, starting || c.State != stateReady && (c.State != stateWaiting || r.missesData(a)))
	unsteady := lasted("unproven", timeout+r.probation(a), trial && doubted && !starting && c.State != stateWaiting)
	switch {
	case c.State == stateFailed && (starting || lasted("failed", hiccup, true)):
		return cmp.Or(c.Reason, "it cannot be started")
	case starting && c.Restarts >= crashLoop, doubted && a.Lapses >= crashLoop:
		return sayWith("it keeps exiting", c)
	case trial && doubted && a.Lapses > 0:
		return sayWith("it exited after it had been ready", c)
	case lasted("failing its check", hiccup, trial && c.State == stateNotReady):
		return sayWith("it did not stay ready", c)
	case late:
		return sayWith(fmt.Sprintf("it was not ready within %s", timeout), c)
	case unsteady:
		return "it does not stay ready"
	}
	return ""
}

func sayWith(failure string, c Copy) string {
	if c.Reason == "" {
		return failure
	}
	return failure + " (" + c.Reason + ")"
}
