// Package jobs decides when the runs of a job start and what has become of them. It does
// no I/O and reads no clock.
//
// A job has one Record in the store, and no leader. The node that is to run an attempt
// claims it with a conditional write, and starts it only after that has succeeded. It keeps
// its claim by writing again; each write gives it a lease. Another node that sees no such
// write for a whole lease knows that the attempt has ended.
package jobs

import (
	"maps"
	"slices"
	"time"

	"drover/internal/api"
)

// Format is the version of Record. A node leaves a newer one alone.
const Format = 1

// Record is all that the cluster knows of a job.
type Record struct {
	Format int    `json:"format"`
	Era    string `json:"era"`    // of the store; another one means that the record was restored
	Serial int64  `json:"serial"` // rises with every change, also across a restore

	// Schedule is the one of which every time up to Through has been started or missed.
	Schedule string    `json:"schedule,omitempty"`
	Through  time.Time `json:"through"`
	// Leap is the latest long span in which all was missed, as when the clocks jump ahead.
	Leap Span `json:"leap,omitzero"`
	// Spent are the spans that the schedule had gone through when the clocks came back from a leap.
	Spent []Span `json:"spent,omitempty"`

	Runs      int                     `json:"runs,omitempty"` // the latest number
	Current   Run                     `json:"current,omitzero"`
	Asked     Run                     `json:"asked,omitzero"`    // by command; it follows Current
	History   []Run                   `json:"history,omitempty"` // oldest first
	Succeeded time.Time               `json:"succeeded,omitzero"`
	Totals    map[api.RunState]uint64 `json:"totals,omitempty"`
}

// Span is the time after From, up to To.
type Span struct {
	From time.Time `json:"from"`
	To   time.Time `json:"to"`
}

func (s Span) has(t time.Time) bool { return t.After(s.From) && !t.After(s.To) }

// Run is a run as it is stored. The zero Run stands for none.
type Run struct {
	api.JobRun
	Claim     Claim  `json:"claim,omitzero"`    // of its latest attempt
	Era       string `json:"era,omitempty"`     // in which it was last claimed or asked for
	Request   string `json:"request,omitempty"` // of the command that asked for it
	Passed    int    `json:"passed,omitempty"`  // how often a node could not start it, and passed it on
	Cancelled bool   `json:"cancelled,omitempty"`
}

// Claim is a node's right to one attempt.
type Claim struct {
	Fence  int64         `json:"fence"`  // the Serial that made it; it names the attempt
	Keeper string        `json:"keeper"` // the one process that may start it
	Lease  time.Duration `json:"lease"`
	Beat   int           `json:"beat,omitempty"` // counts the renewals
}

// Outcome is what a node knows of an attempt that has ended.
type Outcome struct {
	Unknown   bool // it may have started, and nobody saw it end
	Unstarted bool // it has surely not run
	Status    *int // that with which it exited, unless it was told to end
	Reason    string
	Took      time.Duration
}

// all lists the history, and then the runs that are not over.
func (r Record) all() []Run {
	return slices.DeleteFunc(append(slices.Clone(r.History), r.Current, r.Asked), func(run Run) bool { return run.State == "" })
}

// Has reports whether a run is in the history, or not yet over.
func (r Record) Has(number int) bool {
	return slices.ContainsFunc(r.all(), func(run Run) bool { return run.Number == number })
}

func (run Run) runs(fence int64) bool { return run.State == api.RunRunning && run.Claim.Fence == fence }

// lost finds the run in the history of whose last attempt nothing has been heard.
func (r Record) lost(fence int64) int {
	return slices.IndexFunc(r.History, func(run Run) bool { return run.Claim.Fence == fence })
}

func (r Record) clone() Record {
	totals := map[api.RunState]uint64{}
	maps.Copy(totals, r.Totals)
	r.History, r.Totals = slices.Clone(r.History), totals
	return r
}

// Numbered returns the record as it is to be written. index is the store's own, which a restore raises.
func (r Record) Numbered(index int64) Record {
	r.Format, r.Serial = Format, max(index, r.Serial+1)
	return r
}

// trim keeps the latest runs that succeeded and as many others, so that a job which
// is due often does not push its failures out.
func (r *Record) trim(keep int) {
	var kept []Run
	counts := map[bool]int{}
	for _, run := range slices.Backward(r.History) {
		succeeded := run.State == api.RunSucceeded
		counts[succeeded]++
		if counts[succeeded] <= keep {
			kept = append(kept, run)
		}
	}
	slices.Reverse(kept)
	r.History = kept
}
