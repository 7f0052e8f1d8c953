package keeper

import (
	"context"
	"log/slog"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"drover/internal/wakeup"
)

// mainThread runs functions on the process's first thread. The kernel kills a
// child when the thread that started it ends, and an exec ends all threads but
// the caller's, so both must happen on one thread that lasts.
type mainThread chan func()

// serve runs body elsewhere, and does the main thread's work until it returns.
func (m mainThread) serve(body func() error) error {
	done := make(chan error, 1)
	go func() { done <- body() }()
	for {
		select {
		case fn := <-m:
			fn()
		case err := <-done:
			return err
		}
	}
}

func (m mainThread) do(fn func() error) error {
	done := make(chan error, 1)
	m <- func() { done <- fn() }
	return <-done
}

// keeperGC trades a few megabytes for fewer collections, each of which holds up the election.
const keeperGC = 250

// keeperNice puts the election ahead of the load that it must survive.
const keeperNice = -10

// keepPriority raises the priority of the keeper's threads. Children do not
// inherit it, and so neither do new threads, which are therefore looked for.
func keepPriority(ctx context.Context, log *slog.Logger) error {
	raised := map[string]bool{}
	for pause := 100 * time.Millisecond; ctx.Err() == nil; pause = min(2*pause, 5*time.Second) {
		threads, _ := os.ReadDir("/proc/self/task") // without it, nothing is raised
		for _, thread := range threads {
			id, err := strconv.Atoi(thread.Name())
			if err != nil || raised[thread.Name()] {
				continue
			}
			raised[thread.Name()] = true
			attr, err := unix.SchedGetAttr(id, 0)
			if err != nil || attr.Policy != unix.SCHED_NORMAL || attr.Nice <= keeperNice {
				continue
			}
			if err := unix.SchedSetAttr(id, &unix.SchedAttr{Nice: keeperNice, Flags: unix.SCHED_FLAG_RESET_ON_FORK}, 0); err == unix.EPERM {
				log.Debug("the keeper runs at normal priority, as it lacks CAP_SYS_NICE")
				return nil
			}
		}
		wakeup.Sleep(ctx, pause)
	}
	return nil
}
