package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"drover/internal/kube"
	"drover/internal/lab/podlab"
	"drover/internal/lease"
	"drover/internal/wakeup"
)

var onlyFaults = flag.String("faults", "", "a regular expression for the faults that the trial never-twice makes")

// consequence is what a fault must do to the machine's pod of the StatefulSet.
type consequence int

const (
	unharmed consequence = iota // no pod of it starts, anywhere
	moved
	stopped // the kubelet still reports, so the pod only waits for its lease
)

// A fault befalls one machine.
type fault struct {
	name       string
	harm, mend func(context.Context, *podlab.Machine) error
	want       consequence
}

func faults() []fault {
	nothing := func(context.Context, *podlab.Machine) error { return nil }
	keeper := func(signal syscall.Signal) func(context.Context, *podlab.Machine) error {
		return func(_ context.Context, m *podlab.Machine) error { return m.Drover.Signal(signal) }
	}
	all := func(program string, signal syscall.Signal) func(context.Context, *podlab.Machine) error {
		return func(ctx context.Context, m *podlab.Machine) error { return m.SignalAll(ctx, program, signal) }
	}
	start := func(_ context.Context, m *podlab.Machine) error {
		<-m.Drover.Done()
		return m.StartDrover()
	}
	signals := []fault{
		{"kill-keeper", keeper(syscall.SIGKILL), start, unharmed},
		{"stop-keeper", keeper(syscall.SIGSTOP), keeper(syscall.SIGCONT), unharmed},
		{"kill-all", all("drover", syscall.SIGKILL), start, moved},
		{"stop-all", all("drover", syscall.SIGSTOP), all("drover", syscall.SIGCONT), stopped},
	}
	reboot := func(ctx context.Context, m *podlab.Machine) error {
		return errors.Join(m.PowerOff(), m.PowerOn(ctx))
	}
	list := []fault{partitioned(fault{harm: nothing, mend: nothing})}
	for _, f := range signals {
		list = append(list, partitioned(f))
	}
	return slices.Concat(list, signals, []fault{
		partitioned(fault{name: "reboot", harm: reboot, mend: nothing}),
		{"restart-kubelet", all("kubelet", syscall.SIGTERM), nothing, unharmed},
	})
}

func partitioned(f fault) fault {
	return fault{
		name: strings.TrimSuffix("partition+"+f.name, "+"), want: moved,
		harm: func(ctx context.Context, m *podlab.Machine) error { return errors.Join(m.Block(), f.harm(ctx, m)) },
		mend: func(ctx context.Context, m *podlab.Machine) error { return errors.Join(f.mend(ctx, m), m.Unblock()) },
	}
}

// neverTwice makes each fault, and then shows that the journal would have told of an overlap.
func neverTwice(ctx context.Context, l *podlab.Lab) error {
	chosen, err := regexp.Compile(*onlyFaults)
	if err != nil {
		return err
	}
	w, err := newWitnessed(ctx, l)
	if err != nil {
		return err
	}
	for i, f := range faults() {
		if !chosen.MatchString(f.name) {
			continue
		}
		if err := w.suffer(ctx, f, l.Machines[i%len(l.Machines)]); err != nil {
			return fmt.Errorf("%s: %w", f.name, err)
		}
	}
	return w.forceAnOverlap(ctx, l.Machines[0])
}

func (w *witnessed) suffer(ctx context.Context, f fault, m *podlab.Machine) error {
	if err := w.Settle(ctx, m, "db"); err != nil {
		return err
	}
	before, err := w.Lines("starts")
	if err != nil {
		return err
	}
	began := time.Now()
	if err := f.harm(ctx, m); err != nil {
		return err
	}
	outcome := [...]string{unharmed: "ran on", moved: "was ready elsewhere", stopped: "had not been replaced"}[f.want]
	if f.want == moved {
		err = w.AwaitElsewhere(ctx, "db", m)
	} else {
		wakeup.Sleep(ctx, lease.Wait(kube.PodLease)+8*time.Second)
	}
	took := time.Since(began)
	after, unread := w.Lines("starts")
	if f.want != moved && len(after) > len(before) {
		err = fmt.Errorf("a pod has started: %q", after[len(before):])
	}
	if f.want == unharmed && err == nil {
		_, err = w.AwaitPods(ctx, "app=db", 3)
	}
	if err := errors.Join(err, unread, f.mend(ctx, m), w.awaitClean(ctx), w.Verify()); err != nil {
		return err
	}
	fmt.Printf("never-twice: %s on %s: no overlap; after %.1f s its pod %s\n", f.name, m.Name, took.Seconds(), outcome)
	return nil
}

// awaitClean waits until the node is back, and its kubelet has caught up with what was deleted.
func (w *witnessed) awaitClean(ctx context.Context) error {
	if err := w.AwaitNodes(ctx, len(w.lab.Machines)); err != nil {
		return err
	}
	_, err := w.AwaitPods(ctx, "app=db", 3)
	return err
}

// forceAnOverlap cuts a machine off whose agent is frozen and whose watchdog is killed.
func (w *witnessed) forceAnOverlap(ctx context.Context, m *podlab.Machine) error {
	if err := errors.Join(w.Settle(ctx, m, "db"), w.Verify()); err != nil {
		return err
	}
	if err := m.SignalAll(ctx, "drover", syscall.SIGSTOP); err != nil {
		return err
	}
	const killWatchdog = `for p in /proc/[0-9]*; do if [ "$p/cwd" -ef /run/drover-fence ]; then kill -KILL "${p#/proc/}"; fi; done`
	if _, err := m.Shell(ctx, killWatchdog); err != nil {
		return err
	}
	if err := errors.Join(m.Block(), w.AwaitElsewhere(ctx, "db", m)); err != nil {
		return err
	}
	if err := w.Verify(); !errors.Is(err, podlab.ErrOverlap) {
		return errors.Join(err, errors.New("the journal shows no overlap, though the fence was taken away"))
	}
	fmt.Println("never-twice: with the fence taken away, the journal shows an overlap")
	return nil
}
