package runner

import (
	"cmp"
	"fmt"
	"time"

	"drover/internal/config"
	"drover/internal/runner/guard"
	"drover/internal/runner/proc"
)

const (
	// curedAfter is how long a replica must stay ready for its restarts to be forgotten.
	curedAfter = 10 * time.Minute
	// recoveryRate is the disk traffic, in bytes a second, of a replica that is at work on its data.
	recoveryRate = 64 << 10
)

// reviver decides when a replica that fails its check is restarted. Each restart
// doubles its patience, so a start of any length gets through in the end.
type reviver struct {
	restarts int
	stretch  stretch
	since    time.Time // of the stretch, or of the last sign of work in it
	traffic  int64     // at that time
}

// stretch is a part of one run in which the verdict stays the same.
type stretch struct {
	run             int // 0: nothing is judged
	ready, wasReady bool
}

// due returns for how long the replica has been failing, if it is to be restarted now,
// or else when to ask again. traffic reads its count of bytes to and from disks.
func (r *reviver) due(now time.Time, p stretch, patience config.Patience, traffic func() int64) (failed, again time.Duration) {
	if r.stretch.ready && now.Sub(r.since) >= curedAfter {
		r.restarts = 0
	}
	limit := patience.Starting
	if p.wasReady {
		limit = patience.NotReady
	}
	limit <<= min(r.restarts, 12)
	failing := p.run != 0 && !p.ready
	if p != r.stretch {
		r.stretch, r.since = p, now
		if failing {
			r.traffic = traffic()
		}
	}
	waited := now.Sub(r.since)
	switch {
	case !failing || limit == 0:
		return 0, 0
	case waited < limit:
		return 0, limit - waited
	}
	before := r.traffic
	r.since, r.traffic = now, traffic()
	if float64(r.traffic-before) >= recoveryRate*waited.Seconds() {
		return 0, limit
	}
	r.restarts++
	return limit, 0
}

// revive adds to an order the end of a run that has failed its check for too long.
func (s *slot) revive(order *guard.Order) (again time.Duration) {
	order.End = s.ordered.End
	v := s.ready.verdict()
	p := stretch{s.report.Run, v.ready, v.wasReady}
	if s.report.Phase != guard.Running || s.workload().Check == nil || v.untried || order.End.Run == p.run {
		p = stretch{}
	}
	traffic := func() int64 { return proc.DiskTraffic(s.report.PID, s.report.Guard) }
	failed, again := s.reviver.due(time.Now(), p, s.workload().Patience, traffic)
	if failed > 0 {
		order.End = guard.End{Run: p.run, Reason: fmt.Sprintf("it has not been ready for %s: %s", failed, s.printable(cmp.Or(v.reason, "its check does not end")))}
		order.Stop = s.report.Protocol < guard.EndsRunsFrom // the next guard starts it
	}
	return again
}

// reviving reports whether the current run is being ended by revive.
func (s *slot) reviving() bool {
	runs := s.report.Phase == guard.Running || s.report.Phase == guard.Ending
	return runs && s.ordered.End.Run != 0 && s.ordered.End.Run == s.report.Run && s.leaving.IsZero()
}
