package guard

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"drover/internal/lease"
	"drover/internal/runner/logs"
	"drover/internal/runner/proc"
	"drover/internal/wakeup"
)

// The back-off between starts doubles, and is forgotten after a steady run.
const (
	firstPause   = 250 * time.Millisecond
	longestPause = 30 * time.Second
	steadyRun    = 30 * time.Second
)

// tick is how often the clock is read while a deadline stands. Timers would not
// count the time that the machine was suspended.
const tick = 50 * time.Millisecond

// instance is one run of a replica. Only Wait blocks.
type instance interface {
	PID() int
	Terminate()
	Kill()
	// Wait says how it ended, once nothing of it runs.
	Wait() string
	// Status is that with which it has exited, after Wait. It is nil if there is none.
	Status() *int
}

// life is the one goroutine that decides when the replica runs. It touches
// neither disk nor engine while the replica runs, so nothing can make it late.
type life struct {
	*guard
	log   *logs.Writer
	notes chan string
}

func (g *guard) live() {
	first := g.orders().launch
	l := life{g, logs.NewWriter(first.Folders.Logs, first.Workload.Logs), make(chan string, 16)}
	noted := make(chan struct{})
	go func() {
		defer close(noted)
		for note := range l.notes {
			l.log.SetLimits(g.orders().launch.Workload.Logs)
			l.log.Write(logs.Drover, []byte(strings.ReplaceAll(note, "\n", " ")))
		}
	}()
	first.sweep() // a guard before this one may have been killed
	if first.Once != nil {
		l.liveOnce()
	}
	for pause := firstPause; l.awaitLease(); {
		began, o := time.Now(), g.orders()
		ordered := l.run(o)
		if ordered || time.Since(began) > steadyRun {
			pause = firstPause
		}
		if !ordered {
			l.backOff(pause, o.launch)
			pause = min(2*pause, longestPause)
		}
	}
	first.removeContainer()
	close(l.notes)
	<-noted
}

func (l life) note(format string, args ...any) {
	wakeup.Offer(l.notes, fmt.Sprintf(format, args...))
}

func (l life) enter(phase Phase, reason string) {
	l.tell(func(r *Report) { r.Phase, r.Reason = phase, reason })
}

func (o orders) leased() bool {
	return !o.launch.Workload.Exclusive || o.lease.StageAt(Now()) == lease.Held
}

// awaitLease returns false once the guard is to stop.
func (l life) awaitLease() bool {
	for told := false; ; told = true {
		if o := l.orders(); o.stop || o.leased() {
			return !o.stop
		}
		if !told {
			l.enter(Waiting, "it is exclusive, and its node has no lease")
		}
		<-l.wake
	}
}

// backOff waits, unless new orders give a better chance.
func (l life) backOff(pause time.Duration, tried *Launch) {
	for over := time.After(pause); ; {
		if o := l.orders(); o.stop || o.launch != tried {
			return
		}
		select {
		case <-l.wake:
		case <-over:
			return
		}
	}
}

// term is the right of one run to go on.
type term struct {
	launch *Launch
	lease  lease.End
	began  lease.Instant
	run    int           // its number, once it has started
	ended  string        // why it must end; empty: it need not
	killAt lease.Instant // once ended
}

func (t *term) update(o orders) {
	if o.launch.Fence == t.launch.Fence {
		t.lease = max(t.lease, o.lease)
	}
	switch over := o.launch.Once.end(o, t.began); {
	case t.ended != "":
		return
	case over != "":
		t.ended = over
	case o.stop:
		t.ended = "it is no longer wanted here"
	case t.run != 0 && o.end.Run == t.run:
		t.ended = o.end.Reason
	case o.launch.Fence != t.launch.Fence:
		t.ended = "it has a new fencing number"
	case !orders{launch: t.launch, lease: t.lease}.leased():
		t.ended = "its lease was not renewed"
	default:
		return
	}
	t.killAt = Now().Add(o.launch.Workload.StopTimeout)
}

func (t *term) overdue() bool {
	return t.ended != "" && (Now() >= t.killAt || t.launch.Workload.Exclusive && t.lease.StageAt(Now()) == lease.Kill)
}

// ticks is nil while no deadline stands.
func (t *term) ticks() <-chan time.Time {
	if t.ended == "" && !t.launch.Workload.Exclusive {
		return nil
	}
	return time.After(tick)
}

// run starts the replica once. It returns when nothing of it runs, and reports
// whether that was by order.
func (l life) run(o orders) (ordered bool) {
	t := &term{launch: o.launch, lease: o.lease, began: Now()}
	l.tell(func(r *Report) {
		r.Phase, r.Fence, r.Ports, r.Taken = Starting, o.launch.Fence, o.launch.Ports, 0
	})
	var backstop *backstop
	if w := o.launch.Workload; w.Exclusive && w.Image == "" {
		backstop = newBackstop()
		defer backstop.close()
	}
	replica, err := l.start(t, backstop)
	if t.ended != "" && err != nil {
		l.enter(Ending, t.ended)
		return true
	} else if err != nil {
		l.note("cannot start: %v", err)
		taken, _ := errors.AsType[takenPort](err)
		l.tell(func(r *Report) { r.Phase, r.Reason, r.Taken = Failed, err.Error(), uint16(taken) })
		return false
	}
	if w := o.launch.Workload; w.Exclusive && w.Image != "" {
		// With no tether, killing a frozen guard would only lose its last chance.
		if release, err := tether(replica.PID()); err == nil {
			defer release()
			backstop = newBackstop()
			defer backstop.close()
		} else {
			l.note("it would outlive its lease if this guard were killed too: %v", err)
		}
	}
	l.tell(func(r *Report) {
		r.Phase, r.Reason, r.PID, r.Run = Running, "", replica.PID(), r.Run+1
		t.run = r.Run
	})
	exit := l.watch(t, replica, backstop)
	l.note("%s", exit)
	if last := l.log.Last(); last != "" && t.ended == "" {
		exit += "; its last line: " + Conceal(last, o.launch.Workload.SecretEnv)
	}
	l.tell(func(r *Report) {
		r.PID, r.Status = 0, replica.Status()
		if t.ended == "" {
			r.Phase, r.Reason = Exited, exit
		}
	})
	return t.ended != ""
}

// start gives up on a slow start, such as a pull, once the term has ended.
func (l life) start(t *term, backstop *backstop) (replica instance, err error) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	done := make(chan struct{})
	backstop.set(t.lease.Backstop())
	go func() {
		defer close(done)
		replica, err = l.launchOnce(ctx, t.launch)
	}()
	for {
		select {
		case <-done:
			return replica, err
		case <-l.wake:
		case <-t.ticks():
		}
		t.update(l.orders())
		if t.ended != "" {
			cancel()
		}
		if t.overdue() {
			proc.KillMarked(t.launch.mark()) // an engine may stall with the container running
		}
		backstop.set(t.lease.Backstop())
	}
}

func (l life) watch(t *term, replica instance, backstop *backstop) (exit string) {
	ended := make(chan string, 1)
	go func() { ended <- replica.Wait() }()
	for terminated := false; ; {
		t.update(l.orders())
		backstop.set(t.lease.Backstop())
		if t.ended != "" && !terminated {
			terminated = true
			l.note("stopping, as %s", t.ended)
			l.enter(Ending, t.ended)
			replica.Terminate()
		}
		if t.overdue() {
			replica.Kill()
		}
		select {
		case exit := <-ended:
			return exit
		case <-l.wake:
		case <-t.ticks():
		}
	}
}
