package runner

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"reflect"
	"sync/atomic"
	"time"

	"drover/internal/config"
	"drover/internal/health"
	"drover/internal/runner/guard"
	"drover/internal/wakeup"
)

const (
	// steadyAfter is when a replica with no check counts as ready.
	steadyAfter = time.Second
	// eagerInterval is the most time between checks until the first pass.
	eagerInterval = 250 * time.Millisecond
)

// verdict is what the check says of one run.
type verdict struct {
	ready, wasReady bool
	reason          string
	// untried says that the check cannot be run, which is not the replica's fault.
	untried bool
}

// readiness follows the check of the replica's current run.
type readiness struct {
	run     int
	subject subject
	latest  *atomic.Pointer[verdict] // nil: nothing runs
	cancel  context.CancelFunc
	// next is a changed check that has not passed yet. A check reaches all replicas at
	// once, so a mistake in it must not count.
	next *readiness
}

func (r *readiness) verdict() verdict {
	if r.latest == nil {
		return verdict{}
	}
	return *r.latest.Load()
}

func (r *readiness) readyRun() int {
	if r.verdict().ready {
		return r.run
	}
	return 0
}

// begin starts from a verdict that no earlier check can change any more.
func (r *readiness) begin(run int, v verdict) {
	r.end()
	r.run, r.latest = run, new(atomic.Pointer[verdict])
	r.latest.Store(&v)
}

// inherit goes on from what the last keeper knew.
func (r *readiness) inherit(report guard.Report) {
	ready := report.Ready()
	r.begin(report.Run, verdict{ready: ready, wasReady: ready})
}

func (r *readiness) end() {
	if r.cancel != nil {
		r.cancel()
	}
	r.cancel = nil
	r.dropNext()
}

func (r *readiness) dropNext() {
	if r.next != nil {
		r.next.end()
	}
	r.next = nil
}

// follows reports whether this check is under way.
func (r *readiness) follows(s subject) bool {
	return r != nil && r.cancel != nil && reflect.DeepEqual(s, r.subject)
}

// doubt says why a changed check does not count yet, if it has failed.
func (r *readiness) doubt() string {
	if r.next == nil || r.next.verdict().reason == "" {
		return ""
	}
	return "it keeps its former check, as after the change " + r.next.verdict().reason
}

// watchReadiness keeps the right check going while the replica runs.
func (s *slot) watchReadiness(ctx context.Context) {
	r, launch := &s.ready, s.launch()
	if s.report.Phase != guard.Running || s.report.Run != r.run {
		r.begin(s.report.Run, verdict{})
	}
	if s.report.Phase != guard.Running || launch == nil || s.record.Replica.Workload == nil || s.runner.opts.NoExec {
		return
	}
	launch.Ports = s.report.Ports
	if s.runsAsRoot() {
		launch.Workload.User = "0" // its files are still root's
	}
	switch wanted := subjectOf(launch); {
	case r.follows(wanted):
		r.dropNext()
	case r.cancel == nil || !r.verdict().wasReady || wanted.target.Addr() != r.subject.target.Addr():
		r.watch(ctx, launch, r.verdict(), s.poke)
	case !r.next.follows(wanted):
		r.dropNext()
		r.next = &readiness{run: r.run}
		r.next.watch(ctx, launch, verdict{}, s.poke)
	case r.next.verdict().wasReady:
		r.cancel()
		*r = *r.next
	}
}

// watch starts the launch's check, which goes on from a verdict.
func (r *readiness) watch(ctx context.Context, launch *guard.Launch, from verdict, changed func()) {
	r.begin(r.run, from)
	r.subject = subjectOf(launch)
	ctx, r.cancel = context.WithCancel(ctx)
	check, untried := launch.Workload.Check, new(atomic.Bool)
	if check != nil && check.Kind == config.CheckCommand {
		check = new(*check)
		check.Run = commandOf(launch, r.latest, untried)
	}
	go follow(ctx, check, r.subject.target, r.latest, untried, changed)
}

// commandOf runs a replica's check. A container serves on while its engine is away,
// so one that is ready stays so.
func commandOf(launch *guard.Launch, latest *atomic.Pointer[verdict], untried *atomic.Bool) func(context.Context, []string) (string, error) {
	run := launch.CheckCommand()
	return func(ctx context.Context, env []string) (string, error) {
		output, err := run(ctx, env)
		_, noEngine := errors.AsType[guard.NoEngineError](err)
		untried.Store(noEngine)
		if noEngine && latest.Load().ready {
			return "", nil
		}
		return guard.Conceal(output, launch.Workload.SecretEnv), err
	}
}

// subject is that of which a change starts the check anew.
type subject struct {
	check   *config.Check
	command []string // with its variables filled in
	target  netip.AddrPort
	private guard.Private
}

func subjectOf(l *guard.Launch) subject {
	w := l.Workload
	s := subject{check: w.Check, target: netip.AddrPortFrom(l.Address, l.Ports[w.CheckPort])}
	if w.Check != nil && w.Check.Kind == config.CheckCommand {
		s.command, s.private = l.Expand(w.Check.Command...), l.Private
	}
	return s
}

func follow(ctx context.Context, check *config.Check, target netip.AddrPort, latest *atomic.Pointer[verdict], untried *atomic.Bool, changed func()) {
	record := func(result health.Result) {
		up := result.State == health.Up
		v := verdict{ready: up, wasReady: up || latest.Load().wasReady, untried: untried.Load()}
		if !up {
			v.reason = "its check fails: " + cmp.Or(result.Reason, string(result.State))
		}
		latest.Store(&v)
		changed()
	}
	if check == nil {
		if wakeup.Sleep(ctx, steadyAfter) {
			record(health.Result{State: health.Up})
		}
		return
	}
	if !latest.Load().wasReady {
		eager := *check
		eager.Interval, eager.Rise = min(check.Interval, eagerInterval), 1
		untilUp, up := context.WithCancel(ctx)
		defer up()
		health.Watch(untilUp, eager, target, func(result health.Result) {
			record(result)
			if result.State == health.Up {
				up()
			}
		})
	}
	if latest.Load().ready {
		health.WatchFrom(ctx, *check, target, health.Result{State: health.Up}, record)
	} else {
		health.Watch(ctx, *check, target, record)
	}
}
