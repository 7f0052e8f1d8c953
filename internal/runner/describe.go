package runner

import (
	"cmp"
	"fmt"
	"reflect"
	"strings"
	"time"
	"unicode"

	"drover/internal/notice"
	"drover/internal/runner/guard"
)

// describe is the replica's state, by its guard's report.
func (s *slot) describe() Replica {
	report, v := s.report, s.ready.verdict()
	d := Replica{
		Key: s.key, Fence: report.Fence, Reason: report.Reason, Warning: report.Warning,
		Ports: report.Ports, PID: report.PID, Restarts: max(report.Run-1, 0), Outcome: report.Outcome,
	}
	s.describeImage(&d)
	if s.runsAsRoot() {
		d.Warning = fmt.Sprintf("it runs as root until its next start, as an older drover started it; `kill %d` on its node restarts it", report.Guard)
	}
	switch phase := report.Phase; {
	case s.guardConn == nil && s.spawned.IsZero() && s.record.Wanted:
		d.State, d.Reason = Waiting, "it was not running when the node started"
	case s.guardConn == nil && s.record.Wanted:
		d.State, d.Reason = Restarting, "its guard has ended"
	case s.reviving():
		d.State, d.Reason = Restarting, s.ordered.End.Reason
	case s.guardConn == nil, s.ordered.Stop, report.Stop, phase == guard.Done:
		d.State, d.Reason = Stopping, ""
	case phase == guard.Ending:
		d.State = Stopping
	case !s.leaving.IsZero():
		d.State, d.Reason = Draining, ""
	case phase == guard.Waiting:
		d.State = Waiting
	case phase == guard.Exited:
		d.State = Restarting
	case phase == guard.Failed, phase == guard.Starting && s.shown.State == Failed:
		d.State = Failed // until a try succeeds
	case phase != guard.Running:
		d.State = Starting
	case v.ready:
		d.State, d.Reason = Ready, s.ready.doubt()
	case v.wasReady:
		d.State, d.Reason = NotReady, v.reason
	default:
		d.State, d.Reason = Starting, v.reason
	}
	return d
}

// show publishes a state.
func (s *slot) show(next Replica) {
	was, opts := s.shown, s.runner.opts
	next.Key, next.Since, next.Reason, next.Warning = s.key, was.Since, s.printable(next.Reason), s.printable(next.Warning)
	if next.Outcome != nil { // the job's record keeps many
		next.Outcome = new(*next.Outcome)
		next.Outcome.Reason = s.printable(next.Outcome.Reason)
	}
	next.Fence = cmp.Or(next.Fence, s.record.Replica.Fence)
	if next.State != was.State {
		next.Since = time.Now()
	}
	if reflect.DeepEqual(was, next) {
		return
	}
	s.shared(func() { s.shown = next })
	opts.Changed()
	event := func(kind notice.Kind, format string) {
		opts.Event(kind, s.key.Service, s.key.Name()+" "+strings.Replace(format, "%s", next.Reason, 1))
	}
	switch {
	case next.State == was.State:
	case next.State == Ready:
		event(notice.ReplicaReady, "is ready")
	case next.State == NotReady:
		event(notice.ReplicaNotReady, "is not ready: %s")
	case next.State == Restarting && s.reviving():
		event(notice.ReplicaStopping, "is restarted, as %s")
	case next.State == Restarting && s.guardConn != nil:
		event(notice.ReplicaExited, "%s")
	case next.State == Failed:
		event(notice.ReplicaFailed, "cannot start: %s")
	case next.State == Stopping && next.Reason != "":
		event(notice.ReplicaStopping, "is stopping, as %s")
	}
}

// printable is oneLine for text that may quote the replica.
func (s *slot) printable(text string) string {
	return oneLine(guard.Conceal(text, s.workload().SecretEnv))
}

// oneLine makes text from a program fit for a status line.
func oneLine(text string) string {
	const longest = 400
	runes := []rune(strings.Join(strings.FieldsFunc(text, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }), " "))
	if len(runes) > longest {
		return string(runes[:longest]) + "..."
	}
	return string(runes)
}
