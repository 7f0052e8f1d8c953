// Package loop is an epoll event loop with timers and non-blocking TCP sockets.
// It knows no protocol but TLS. A connection on it costs no goroutine, and holds memory
// for data only while its peer is slow to read.
//
// Apart from Run, Post, Call and Stop, everything in this package must be used
// from the loop's own goroutine: in a Handler, an Expirer or a posted function.
package loop

import (
	"fmt"
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"drover/internal/rawpoll"
	"drover/internal/shortage"
)

const (
	// maxEvents is how many events one turn of the loop takes.
	maxEvents = 256
	// busyWaitMillis is how long after an event the loop counts as busy.
	busyWaitMillis = 5
)

// Events is a set of EPOLL* flags.
type Events uint32

// Handler is told when its descriptor is ready. It must not block.
type Handler interface {
	Ready(Events)
}

// Slot identifies a watched descriptor. The generation tells it from an earlier
// user of the index, whose events may still be in the current batch.
type Slot struct{ index, generation int32 }

type entry struct {
	handler    Handler
	generation int32
	yielded    bool // it is in Loop.again
	retrying   bool // a retry is scheduled
}

// Loop runs handlers, timers and posted functions on one goroutine.
type Loop struct {
	epoll   int
	sleeper *rawpoll.Sleeper
	entries []entry
	free    []int32 // unused indexes of entries
	again   []Slot  // handlers that yielded with work left

	start  time.Time
	now    time.Duration
	timers timerHeap
	// partStart is when this turn began with its events, or with those that yielded.
	partStart time.Duration

	inbox   inbox
	stopped bool
	done    chan struct{}

	scratch     buffer
	sealed      []byte // TLS records on their way to the kernel
	buffers     bufferStock
	pipes       pipeStock
	descriptors descriptorLimit
	ports       shortage.PortFinder
	connector   connector // scratch space of Connect
	onShortage  func(shortage.Kind)
}

// New returns a loop that is ready to Run. It calls onShortage, which must not
// block, whenever the node lacks the means to serve a client.
func New(onShortage func(shortage.Kind)) (*Loop, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	l := &Loop{epoll: epoll, start: time.Now(), done: make(chan struct{}), onShortage: onShortage}
	if l.sleeper, err = rawpoll.New(epoll); err != nil {
		unix.Close(epoll)
		return nil, err
	}
	if err := l.inbox.open(l); err != nil {
		l.sleeper.Close()
		unix.Close(epoll)
		return nil, err
	}
	return l, nil
}

// Run turns the loop until Stop.
func (l *Loop) Run() {
	defer close(l.done)
	events := make([]unix.EpollEvent, maxEvents)
	for n := 0; !l.stopped; {
		n = l.wait(events, n > 0)
		l.now = time.Since(l.start)
		l.partStart = l.now
		yielded := len(l.again)
		for _, event := range events[:n] {
			l.dispatch(Slot{event.Fd, event.Pad}, Events(event.Events))
		}
		if yielded > 0 {
			l.partStart = time.Since(l.start)
		}
		for _, slot := range l.again[:yielded] {
			if e := &l.entries[slot.index]; e.generation == slot.generation {
				e.yielded = false
				e.handler.Ready(0)
			}
		}
		l.again = append(l.again[:0], l.again[yielded:]...)
		// Timers come last, so that after a pause what has arrived meanwhile
		// is seen before it is declared late.
		l.expireTimers()
	}
	l.inbox.close()
	l.pipes.Expire()
	l.sleeper.Close()
	unix.Close(l.epoll)
}

// wait returns how many events it has filled in. A busy loop waits briefly and
// behind the Go scheduler's back, which would otherwise pass its P to another
// thread at every pause. A signal ends that wait when the runtime needs the P.
func (l *Loop) wait(events []unix.EpollEvent, busy bool) int {
	millis := l.millisToNextTimer()
	if len(l.again) > 0 {
		millis = 0
	}
	if busy && (millis < 0 || millis > busyWaitMillis) {
		millis = busyWaitMillis
	}
	if !busy && millis != 0 {
		l.sleep(millis)
		millis = 0
	}
	n, errno := epollWait(l.epoll, events, millis)
	if errno == unix.EINTR {
		return 0
	}
	if errno != 0 {
		panic(fmt.Sprintf("epoll_wait: %v", errno)) // only a bug closes or corrupts the descriptor
	}
	return n
}

// sleep waits for an event at little cost. A negative time is no limit.
func (l *Loop) sleep(millis int) {
	if millis < 0 {
		l.sleeper.Sleep(rawpoll.Forever)
	} else {
		l.sleeper.Sleep(time.Duration(millis) * time.Millisecond)
	}
	// This thread was the runtime's network poller, and may now be busy for good.
	// Yielding makes the runtime start another.
	runtime.Gosched()
}

func (l *Loop) dispatch(slot Slot, events Events) {
	if e := l.entries[slot.index]; e.generation == slot.generation {
		e.handler.Ready(events)
	}
}

// Stop ends Run and waits for it. Watched descriptors stay open.
func (l *Loop) Stop() {
	l.Post(func() { l.stopped = true })
	<-l.done
}

// Now is the time since the loop was made, as of the start of this turn.
func (l *Loop) Now() time.Duration { return l.now }

// Watch sends the events of fd to handler.
func (l *Loop) Watch(fd int, events Events, handler Handler) (Slot, error) {
	if len(l.free) == 0 {
		l.free = append(l.free, int32(len(l.entries)))
		l.entries = append(l.entries, entry{})
	}
	index := l.free[len(l.free)-1]
	slot := Slot{index, l.entries[index].generation}
	event := unix.EpollEvent{Events: uint32(events), Fd: slot.index, Pad: slot.generation}
	if err := unix.EpollCtl(l.epoll, unix.EPOLL_CTL_ADD, fd, &event); err != nil {
		return Slot{}, os.NewSyscallError("epoll_ctl", err)
	}
	l.free = l.free[:len(l.free)-1]
	l.entries[index].handler = handler
	return slot, nil
}

// Unwatch undoes Watch. Closing fd is not enough while it has duplicates.
func (l *Loop) Unwatch(fd int, slot Slot) {
	_ = unix.EpollCtl(l.epoll, unix.EPOLL_CTL_DEL, fd, nil) // fails only if fd is not watched
	l.release(slot)
}

func (l *Loop) release(slot Slot) {
	l.entries[slot.index] = entry{generation: slot.generation + 1}
	l.free = append(l.free, slot.index)
}

// Handlers yields the handler of every watched descriptor. The caller may close
// sockets as it goes.
func (l *Loop) Handlers(yield func(Handler) bool) {
	for i := range len(l.entries) {
		if handler := l.entries[i].handler; handler != nil && !yield(handler) {
			return
		}
	}
}
